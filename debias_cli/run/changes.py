"""Noticing, in a later stage, that DATA isn't what was embedded."""

import hashlib

from debias_cli.data.identity import identify
from debias_cli.data.listing import Listing
from debias_cli.data.manifest import TRAIN, VAL
from debias_cli.errors import DebiasError
from debias_cli.run.workspace import Workspace
from debias_cli.runtime import Progress


def rows_digest(listing: Listing) -> str:
    """Of the paths, labels and splits. Their order, other columns and test rows may change."""
    rows = listing.rows
    lines = (rows["path"] + "\t" + rows["label"] + "\t" + rows["split"]).sort_values()
    digest = hashlib.sha256()
    for line in lines:
        digest.update(f"{line}\n".encode(errors="replace"))
    return digest.hexdigest()


def check(workspace: Workspace, progress: Progress) -> None:
    if workspace.is_checked:
        return
    data, inputs = workspace.folder.data, workspace.manifest.inputs
    if identify(inputs, data.identity, progress)["digest"] != data.identity["digest"]:
        raise _changed(f"An image under {workspace.images or data.images}")
    if workspace.images is None and _rows_now(workspace) not in (None, data.rows):
        raise _changed(f"A training or validation row of {data.path}")
    workspace.is_checked = True


def _rows_now(workspace: Workspace) -> str | None:
    """Nothing if DATA can't be read: samples.csv holds all that a later stage needs of it."""
    try:
        return rows_digest(workspace.source.listing((TRAIN, VAL)))
    except DebiasError:
        return None


def _changed(what: str) -> DebiasError:
    return DebiasError(f"{what} has changed since it was embedded. Run debias embed again.")

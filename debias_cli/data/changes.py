"""Detecting, in a later stage, that DATA has changed since it was embedded."""

import hashlib

from debias_cli.base.errors import DebiasError
from debias_cli.base.runtime import Progress
from debias_cli.data.file_kinds import IMAGE_NAME
from debias_cli.data.identity import identify
from debias_cli.data.listing import Listing
from debias_cli.data.manifest import TRAIN, VAL
from debias_cli.data.rows import Rows


def rows_digest(listing: Listing) -> str:
    """Hash the rows' paths, labels and splits. Order, other columns and test rows may change."""
    rows = listing.rows
    lines = (rows["path"] + "\t" + rows["label"] + "\t" + rows["split"]).sort_values()
    digest = hashlib.sha256()
    for line in lines:
        digest.update(f"{line}\n".encode(errors="replace"))
    return digest.hexdigest()


def check(rows: Rows, progress: Progress) -> None:
    """Raise an error if an image, or a training or validation row, has changed since `embed`."""
    data = rows.data
    if identify(rows.manifest, data.identity, progress)["digest"] != data.identity["digest"]:
        raise _changed(f"An example under {rows.images or data.images}")
    if rows.images is None and (now := _rows_now(rows)) and data.rows not in now:
        raise _changed(f"A training or validation row of {data.path}")


def _rows_now(rows: Rows) -> list[str]:
    """Return the digests that DATA's rows now have, or none if DATA can't be read.

    Unreadable DATA isn't an error, because samples.csv holds all that a later stage needs. A second
    digest leaves out DICOM and HEIC files, which a run may have been started without.
    """
    try:
        listing = rows.source.listing((TRAIN, VAL))
    except DebiasError:
        return []
    usual = listing.rows["path"].map(lambda path: bool(IMAGE_NAME.fullmatch(path)))
    return [rows_digest(listing), *([] if usual.all() else [rows_digest(listing.where(usual))])]


def _changed(what: str) -> DebiasError:
    return DebiasError(f"{what} has changed since it was embedded. Run debias embed again.")

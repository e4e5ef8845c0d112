"""Recognising the inputs that trained or chose a model, from the run folder that exported it."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from debias_cli.base.errors import DebiasError
from debias_cli.recipe.store.folder import RunFolder
from debias_cli.recipe.store.names import DEPLOY, MODEL
from debias_cli.recipe.store.workspace import Workspace


def run_folder_of(model: Path | None) -> Path | None:
    """Return the run folder that a model is the export of, if it still lies in that."""
    places = [model.resolve(), model.resolve().parent] if model else []
    for folder in (*places[:1], *(each.parent for each in places if each.name in (MODEL, DEPLOY))):
        with suppress(DebiasError):  # it may be no run folder
            return RunFolder.open(folder).path
    return None


def digests_seen(model: Path | None, run: Path | None = None) -> np.ndarray:
    """Return the digests of the inputs that are known to be no fair test of a model.

    For a model in a run folder, those are all of the run's rows, since the validation rows chose
    the export and set its last layer. Of any other `run`, they are the checkpoint's training rows.
    """
    found = [np.empty(0, dtype=np.int64)]
    if folder := run_folder_of(model):
        with suppress(DebiasError):  # its data may have gone
            found.append(Workspace(RunFolder.open(folder)).rows.digests)
    if run:
        with suppress(DebiasError):
            rows = Workspace(RunFolder.open(run)).rows
            found.append(rows.digests[~rows.unseen])
    return np.concatenate(found)

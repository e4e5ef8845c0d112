"""The rule by which a run's models are judged, and their answers on the validation rows."""

import numpy as np
import pandas as pd

from debias_cli import files
from debias_cli.data.manifest import VAL
from debias_cli.errors import DebiasError, listed
from debias_cli.evaluation.grouping import UNKNOWN
from debias_cli.evaluation.selection import ORIGINAL, Selector
from debias_cli.evaluation.validation import Validation
from debias_cli.groups.signals import Signals, by_truth, cells_of
from debias_cli.options.settings import Settings
from debias_cli.run import columns as attributes
from debias_cli.run.folder import HITS
from debias_cli.run.workspace import Workspace


def rule(workspace: Workspace, settings: Settings) -> Selector:
    columns = settings.select_group
    validation = _true_groups(workspace, columns) if columns else workspace.validation()
    return Selector(validation, correct(workspace, ORIGINAL), settings.max_accuracy_drop)


def correct(workspace: Workspace, name: str) -> np.ndarray:
    """Whether the checkpoint, or that trained candidate, gets each validation row right."""
    if name == ORIGINAL:
        rows = workspace.rows(VAL)
        return workspace.embedded("predictions", rows) == workspace.labels[rows]
    return files.read_csv(workspace.folder.file(HITS, name))["right"].to_numpy(bool)


def as_file(workspace: Workspace, right: np.ndarray) -> bytes:
    return files.as_csv(pd.DataFrame({"row": workspace.rows(VAL), "right": right.astype(int)}))


def _true_groups(workspace: Workspace, columns: list[str]) -> Validation:
    rows, values = workspace.rows(VAL), attributes.values(workspace, columns, VAL, "--select-group")
    labels, known = workspace.labels[rows], values != UNKNOWN
    if len(lost := np.setdiff1d(labels, labels[known])):
        raise DebiasError(
            f"No validation row of {listed(workspace.classes[label] for label in lost)} has a "
            f"{listed(columns)}, so --select-group would ignore it. Fill some in."
        )
    groups, hard = np.full(len(rows), UNKNOWN), np.zeros(len(rows), dtype=bool)
    groups[known] = cells_of(labels[known], values[known])
    found = Signals(rows[known], labels[known], values[known], values[known], values=values[known])
    hard[known] = by_truth(found).hard
    return Validation(labels, groups, hard, columns)

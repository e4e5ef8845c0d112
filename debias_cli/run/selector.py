"""The selector that a run's models are judged by."""

from dataclasses import replace

import numpy as np

from debias_cli.data.manifest import VAL
from debias_cli.errors import DebiasError, listed
from debias_cli.evaluation.selection import Selector
from debias_cli.evaluation.validation import Validation
from debias_cli.groups.columns import from_columns
from debias_cli.groups.groups import UNKNOWN, Groups
from debias_cli.options.settings import Settings
from debias_cli.run.candidate import Candidate
from debias_cli.run.columns import column_values
from debias_cli.run.workspace import Workspace


def selector_for(workspace: Workspace, settings: Settings) -> Selector:
    columns = settings.select_group
    groups = _true_groups(workspace, columns) if columns else workspace.groups(VAL)
    return Selector(Validation(groups), Candidate(workspace).correct(), settings.max_accuracy_drop)


def _true_groups(workspace: Workspace, columns: list[str]) -> Groups:
    signals, values = (
        workspace.signals(VAL),
        column_values(workspace, columns, VAL, "--select-group"),
    )
    if len(lost := np.setdiff1d(signals.labels, signals.labels[values != UNKNOWN])):
        raise DebiasError(
            f"No validation row of {listed(workspace.classes[label] for label in lost)} has a "
            f"{listed(columns)}, so --select-group would ignore it. Fill some in."
        )
    return from_columns(replace(signals, values=values, columns=columns))

"""The selector that a run's models are judged by."""

import logging
from dataclasses import replace

import numpy as np

from debias_cli.auditing.encoding import Encoding
from debias_cli.auditing.named import named_groups
from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.runtime import Runtime
from debias_cli.data.manifest import VAL
from debias_cli.groups.groups import UNKNOWN, Groups
from debias_cli.groups.registry import groups_from
from debias_cli.options.settings import Settings, columns_among
from debias_cli.selection.choice import Selector
from debias_cli.selection.score import Validation
from debias_cli.store.candidate import Candidate
from debias_cli.store.columns import column_values
from debias_cli.store.workspace import Workspace

log = logging.getLogger(__name__)


def selector_for(
    workspace: Workspace, settings: Settings, runtime: Runtime, by_class: bool = False
) -> Selector:
    """On the groups of --select-group, or else of --shortcut, or else on the inferred ones.

    With `by_class`, the classes take the place of those last if the audit found no shortcut.
    """
    groups, known = workspace.groups(VAL), settings.select_group or settings.shortcut
    if settings.select_group:
        groups = _true_groups(workspace, settings.select_group)
    elif settings.shortcut:
        named = named_groups(Encoding(workspace, runtime), settings.shortcut).where(groups.rows)
        if len(np.setdiff1d(named.labels, named.labels[named.values != UNKNOWN])):
            log.warning(
                "Some class has no validation row with a %s, so inferred groups select the model.",
                listed(columns_among(settings.shortcut)),
            )
        else:
            groups = named
    elif by_class and not workspace.shortcuts:
        groups = groups.as_classes()
    is_fair = not workspace.folder.data.held_out
    thorough = bool(known or (workspace.shortcuts and is_fair))
    original, bound = Candidate(workspace).correct(), settings.max_accuracy_drop
    validation = Validation(groups, workspace.subject_of_rows[groups.rows])
    return Selector(validation, original, bound, thorough, is_fair)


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
    return groups_from("true", replace(signals, values=values, columns=columns))

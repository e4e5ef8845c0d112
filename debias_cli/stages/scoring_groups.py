"""The groups of the validation rows, by which a run's models are scored."""

import logging
from dataclasses import replace

import numpy as np

from debias_cli.auditing.encoding import Encoding
from debias_cli.auditing.named import named_groups
from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.runtime import Runtime
from debias_cli.data.attribute import UNKNOWN
from debias_cli.data.manifest import VAL
from debias_cli.groups.groups import Groups
from debias_cli.groups.registry import groups_from
from debias_cli.options.settings import Settings, columns_among
from debias_cli.store.columns import column_values
from debias_cli.store.workspace import Workspace

log = logging.getLogger(__name__)


def scoring_groups(
    workspace: Workspace, settings: Settings, runtime: Runtime, only_findings: bool = False
) -> Groups:
    """Return the groups of --select-group, or else of --shortcut, or else the inferred ones.

    With `only_findings`, the classes replace the inferred groups if the audit found no shortcut.
    """
    groups = workspace.groups(VAL)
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
    elif only_findings and not workspace.shortcuts:
        groups = groups.as_classes()
    return groups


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

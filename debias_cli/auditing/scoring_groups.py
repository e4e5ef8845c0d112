"""The groups of the validation rows, by which a run's models are scored."""

import logging
from dataclasses import replace

import numpy as np

from debias_cli.base.errors import DebiasError, listed
from debias_cli.data.attribute import UNKNOWN
from debias_cli.data.groups.groups import Groups
from debias_cli.data.groups.registry import groups_from
from debias_cli.data.groups.signals import Signals
from debias_cli.data.manifest import VAL
from debias_cli.data.rows import Rows
from debias_cli.evaluation.columns import column_values

log = logging.getLogger(__name__)


def of_shortcuts(rows: Rows, every: Groups) -> Groups | None:
    """Return the groups of the named shortcuts, or None if they leave out a whole class."""
    named = every.where(rows.of(VAL))
    if not len(np.setdiff1d(named.labels, named.labels[named.values != UNKNOWN])):
        return named
    log.warning(
        "Some class has no validation row with a %s, so inferred groups select the model.",
        listed(every.columns) or "value of the shortcut",
    )
    return None


def of_columns(rows: Rows, signals: Signals, columns: list[str]) -> Groups:
    """Return the true groups of --select-group."""
    signals = signals.where(rows.of(VAL))
    values = column_values(rows, columns, VAL, "--select-group")
    if len(lost := np.setdiff1d(signals.labels, signals.labels[values != UNKNOWN])):
        raise DebiasError(
            f"No validation row of {listed(rows.classes[label] for label in lost)} has a "
            f"{listed(columns)}, so --select-group would ignore it. Fill some in."
        )
    return groups_from("true", replace(signals, values=values, columns=columns))

"""True groups, from columns that the user named."""

import numpy as np

from debias_cli.groups.groups import UNKNOWN, Groups, cells_of
from debias_cli.groups.signals import Signals


def from_columns(signals: Signals) -> Groups:
    """A row is bias-conflicting when its class is rarer in the rows of its value than overall."""
    assert signals.values is not None, "a source of true groups is refused without them"
    known = signals.values != UNKNOWN
    labels, values, conflicting = signals.labels[known], signals.values[known], known.copy()
    cells = cells_of(labels, values)
    together = np.bincount(cells)[cells] * len(labels)
    conflicting[known] = together < np.bincount(labels)[labels] * np.bincount(values)[values]
    description = "each class's rows by their true values"
    return Groups(
        signals.rows, signals.labels, signals.values, conflicting, description, signals.columns
    )

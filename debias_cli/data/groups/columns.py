"""True groups, from the table's columns."""

import numpy as np
import pandas as pd

from debias_cli.base.spelling import loosely, naturally
from debias_cli.data.attribute import UNKNOWN, Attribute
from debias_cli.data.cells import MAJORITY, NO_VALUE, majorities
from debias_cli.data.groups.groups import Groups, cells_of
from debias_cli.data.groups.signals import Signals

MOST_VALUES = 30
MOSTLY = 0.9
"""The share of a column's filled cells that must be numbers, for it to count as numeric."""


def from_columns(signals: Signals) -> Groups:
    """Return groups in which a row conflicts if its class is rarer with its value than overall."""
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


def column_attribute(name: str, cells: np.ndarray) -> Attribute | None:
    """Return a column as an attribute, or None if it has too many different texts, such as ids.

    A numeric column with over `MOST_VALUES` values is split at its median.
    """
    codes, values = coded(cells)
    if len(values) > MOST_VALUES:
        numbers = pd.to_numeric(pd.Series(cells), errors="coerce").to_numpy(float)
        if np.isfinite(numbers).sum() < MOSTLY * (codes != UNKNOWN).sum():
            return None
        middle = np.median(numbers[np.isfinite(numbers)])
        codes = np.where(np.isfinite(numbers), numbers > middle, UNKNOWN)
        values = [f"up to {middle:g}", f"over {middle:g}"]
    rows = np.arange(len(cells))
    return Attribute(name, "column", values, rows, codes, np.ones(len(rows)), external=True)


def coded(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return a code for each value, ignoring letter case, and the first spelling of each code.

    Shares, such as those of annotators who said yes, are divided at one half.
    """
    codes, written = pd.factorize(values)
    if len({*(yes := majorities(written)).values()}) == 2:
        sides = np.array([yes.get(value, UNKNOWN) for value in written], dtype=np.int64)
        return sides[codes], [f"under {MAJORITY}", f"{MAJORITY} or more"]
    known = [value for value in written.tolist() if loosely(value) not in NO_VALUE]
    spellings = {loosely(value): value for value in reversed(known)}
    numbers = {key: number for number, key in enumerate(sorted(spellings, key=naturally))}
    renumbered = np.array([numbers.get(loosely(value), UNKNOWN) for value in written])
    return renumbered[codes], [spellings[key] for key in numbers]

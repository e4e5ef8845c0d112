"""Rows as groups: every class with every value of some attributes, whether or not it occurs."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from debias_cli.errors import DebiasError, listed
from debias_cli.groups.columns import coded
from debias_cli.groups.groups import UNKNOWN

MOST_GROUPS = 100_000


class Rows(NamedTuple):
    labels: np.ndarray
    attributes: Mapping[str, np.ndarray]
    """Text, in which an empty value is unknown."""


@dataclass(frozen=True)
class Grouping:
    columns: list[str]
    names: list[tuple[str, dict[str, str]]]
    """Each group's class and attributes."""
    groups: np.ndarray
    """Each scored row's group, or UNKNOWN."""
    values: np.ndarray
    """Each scored row's combination of attribute values, or UNKNOWN."""
    train_counts: np.ndarray | None

    def count(self, among: np.ndarray | bool = True) -> np.ndarray:
        """For each group, its rows among those."""
        return np.bincount(self.groups[(self.groups != UNKNOWN) & among], minlength=len(self.names))


def group_by(
    columns: Sequence[str], scored: Rows, train: Rows | None, classes: Sequence[str]
) -> Grouping:
    """With no columns, the groups are the model's classes."""
    both = [scored] if train is None or not {*columns} <= {*train.attributes} else [scored, train]
    labels = np.concatenate([rows.labels for rows in both])
    present = np.unique(labels) if columns else np.arange(len(classes))
    numbered = [coded(np.concatenate([rows.attributes[name] for rows in both])) for name in columns]
    combinations = math.prod(len(spellings) for _, spellings in numbered)
    if len(present) * combinations > MOST_GROUPS:
        raise DebiasError(
            f"{listed(columns)} would make {len(present) * combinations:,} groups, and the limit "
            f"is {MOST_GROUPS:,}. Give --group a column with fewer values."
        )
    values, known = np.zeros(len(labels), dtype=np.int64), np.ones(len(labels), dtype=bool)
    for codes, spellings in numbered:
        values, known = values * len(spellings) + codes, known & (codes != UNKNOWN)
    groups = np.where(known, np.searchsorted(present, labels) * combinations + values, UNKNOWN)
    names = [
        (classes[label], dict(zip(columns, spelt, strict=True)))
        for label in present.tolist()
        for spelt in itertools.product(*(spellings for _, spellings in numbered))
    ]
    size = len(scored.labels)
    if not known[:size].any():
        raise DebiasError(
            f"No row that is scored has a value for {listed(columns)}. Give another --group."
        )
    trained = groups[size:][known[size:]]
    counts = np.bincount(trained, minlength=len(names)) if len(trained) else None
    return Grouping(
        list(columns), names, groups[:size], np.where(known, values, UNKNOWN)[:size], counts
    )

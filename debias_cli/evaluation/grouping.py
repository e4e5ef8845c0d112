"""Dividing rows into groups: each class with each value of some attributes, even if empty."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from debias_cli.base.errors import DebiasError, listed
from debias_cli.data.attribute import UNKNOWN
from debias_cli.data.groups.columns import coded
from debias_cli.evaluation.intervals import effective_sizes

MOST_GROUPS = 100_000


class Labelled(NamedTuple):
    labels: np.ndarray
    attributes: Mapping[str, np.ndarray]
    """Each attribute's values as text. An empty value is unknown."""
    subjects: np.ndarray | None = None
    """A number for each row's subject. Without them, the rows are taken to be independent."""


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
    subjects: np.ndarray | None = None
    weights: np.ndarray | None = None
    """If the rows are a sample, how many rows each one stands for."""

    @classmethod
    def whole(cls, size: int, subjects: np.ndarray | None) -> "Grouping":
        """Return one group that holds all of `size` rows."""
        zeros = np.zeros(size, dtype=np.int64)
        return cls([], [("", {})], zeros, zeros, None, subjects)

    def among(self, kept: np.ndarray) -> "Grouping":
        """Return the same groups, with only the `kept` rows in them."""
        return replace(self, groups=np.where(kept, self.groups, UNKNOWN))

    def effective_sizes(self) -> np.ndarray:
        """For each group, the number of independent observations that its rows are worth."""
        known = self.groups != UNKNOWN
        subjects, weights = (e if e is None else e[known] for e in (self.subjects, self.weights))
        return effective_sizes(self.groups[known], subjects, len(self.names), weights)

    def count(self, among: np.ndarray | bool = True) -> np.ndarray:
        """Count each group's rows, among those for which `among` is True."""
        return np.bincount(self.groups[(self.groups != UNKNOWN) & among], minlength=len(self.names))

    def share(self, among: np.ndarray) -> np.ndarray:
        """Return the share of each group for which `among` is True, or 0 for an empty group."""
        known = self.groups != UNKNOWN
        weights = np.ones(known.sum()) if self.weights is None else self.weights[known]
        whole = np.bincount(self.groups[known], weights, len(self.names))
        part = np.bincount(self.groups[known], weights * among[known], len(self.names))
        return part / whole.clip(min=1e-12)


def group_by(
    columns: Sequence[str], scored: Labelled, train: Labelled | None, classes: Sequence[str]
) -> Grouping:
    """Group the rows by class and by these columns. With no columns, the groups are the classes."""
    both = [scored] if train is None or not {*columns} <= {*train.attributes} else [scored, train]
    labels = np.concatenate([rows.labels for rows in both])
    present = np.unique(labels) if columns else np.arange(len(classes))
    numbered = [coded(np.concatenate([rows.attributes[name] for rows in both])) for name in columns]
    combinations = math.prod(len(spellings) for _, spellings in numbered)
    if len(present) * combinations > MOST_GROUPS:
        raise DebiasError(
            f"Grouping by {listed(columns)} would make {len(present) * combinations:,} groups, "
            f"and the limit is {MOST_GROUPS:,}. Give --group a column with fewer values."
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
            f"None of the rows being scored has a value for {listed(columns)}. Give --group "
            "another column."
        )
    trained = groups[size:][known[size:]]
    counts = np.bincount(trained, minlength=len(names)) if len(trained) else None
    values = np.where(known, values, UNKNOWN)
    return Grouping(list(columns), names, groups[:size], values[:size], counts, scored.subjects)

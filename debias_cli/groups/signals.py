"""What is known about some rows, and the ways to divide them into groups."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from debias_cli.groups.clusters import hard_cases

LEAST_SURE = 0.02
"""The share of rows that count as errors even if the checkpoint has memorised them."""


class Fit(NamedTuple):
    """How well the checkpoint fits each row."""

    right: np.ndarray
    probability: np.ndarray
    """That of the row's own class."""


@dataclass(frozen=True)
class Signals:
    rows: np.ndarray
    labels: np.ndarray
    clusters: np.ndarray
    probe: np.ndarray
    fit: Fit | None = None
    values: np.ndarray | None = None
    """A number for each row's true attribute values, where the user gave them."""
    confidence: np.ndarray | None = None
    """The probability that the probe gives its answer."""


class Division(NamedTuple):
    clusters: np.ndarray
    hard: np.ndarray
    """Whether the row is thought to break the shortcut."""


def by_clusters(found: Signals) -> Division:
    return Division(found.clusters, hard_cases(found.clusters, found.labels))


def by_probe(found: Signals) -> Division:
    """A row's cluster is the class that the probe gives it."""
    return Division(found.probe, found.probe != found.labels)


def by_errors(found: Signals) -> Division:
    """The rows that the checkpoint gets wrong or is least sure of, and the rest."""
    assert found.fit, "the taskset stage always gives it"
    right, probability = found.fit
    hard = ~right | (probability < np.quantile(probability, LEAST_SURE))
    return Division(hard.astype(np.int64), hard)


def by_truth(found: Signals) -> Division:
    """A row is hard when its class is rarer among the rows of its value than among all."""
    labels, values = found.labels, found.values
    assert values is not None, "a source of true groups is refused without them"
    cells = cells_of(labels, values)
    together = np.bincount(cells)[cells] * len(labels)
    return Division(values, together < np.bincount(labels)[labels] * np.bincount(values)[values])


SOURCES = {"clusters": by_clusters, "probe": by_probe, "errors": by_errors, "true": by_truth}


def cells_of(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A number for each class × value that occurs, from 0 with no gap."""
    return np.unique(labels * (int(values.max()) + 1) + values, return_inverse=True)[1]

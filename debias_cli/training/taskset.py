"""Task sets: the rows that a repair learns from, and how often each is drawn."""

import math
from dataclasses import dataclass, replace

import numpy as np

from debias_cli.data.manifest import rank_within
from debias_cli.groups.signals import Division, Signals, by_clusters, by_probe, cells_of

TASK_SHARE = 0.1
FEWEST_PER_CLASS = 32
MARGIN = 0.5


@dataclass(frozen=True)
class TaskSet:
    rows: np.ndarray
    clusters: np.ndarray
    """Each row's cluster in the contrastive loss."""
    hard: np.ndarray
    """Whether the row is thought to break the shortcut."""
    weights: np.ndarray
    """Each row's chance of being drawn."""
    margins: np.ndarray
    """How far the row's own logit must lead before the row counts as learned."""
    environments: np.ndarray
    """What an objective compares, numbered from 0 with no gap."""
    odds: np.ndarray
    """In logits, how far the probe's answer leads. Only a steered method reads it."""

    @classmethod
    def of(cls, found: Signals, division: Division, weights: np.ndarray) -> "TaskSet":
        """Every row, in one environment and with no margin."""
        zeros = np.zeros(len(weights))
        chances, environments = weights / weights.sum(), zeros.astype(np.int64)
        return cls(found.rows, *division, chances, zeros, environments, zeros)

    @property
    def environment_count(self) -> int:
        return int(self.environments.max()) + 1

    def where(self, kept: np.ndarray) -> "TaskSet":
        return TaskSet(**{name: column[kept] for name, column in vars(self).items()})

    def among(self, environments: np.ndarray) -> "TaskSet":
        """With each environment drawn as often as any other."""
        numbers = np.unique(environments, return_inverse=True)[1]
        return replace(self, weights=balanced(numbers, self.weights), environments=numbers)


def as_it_is(found: Signals) -> TaskSet:
    """Every row, each as often as any other."""
    return TaskSet.of(found, by_probe(found), np.ones(len(found.rows)))


def from_clusters(
    found: Signals, rng: np.random.Generator, division: Division | None = None
) -> TaskSet:
    """PruSC's set: for each class, all hard cases, then equal draws from its other clusters.

    It holds a tenth of the data, or more where the hard cases or small classes need that. What a
    cluster is too small to give comes from the class's other clusters. Where a `division` stands
    in for k-means, a class's clusters are drawn evenly too.
    """
    labels, (clusters, hard) = found.labels, division or by_clusters(found)
    per_class = max(
        math.ceil(TASK_SHARE * len(labels) / len(np.unique(labels))),
        np.bincount(labels[hard]).max(initial=0) * (2 if division else 1),
        FEWEST_PER_CLASS,
    )
    cells = cells_of(labels, clusters)
    turn = np.where(hard, -1, rank_within(cells, rng))
    chosen = rank_within(labels, rng, priority=turn) < per_class
    task = TaskSet.of(found, Division(clusters, hard), np.ones(len(labels))).where(chosen)
    return replace(task, weights=evenly(labels[chosen], (cells if division else labels)[chosen]))


def spread(task: TaskSet, found: Signals, division: Division) -> TaskSet:
    """Every row, in the task set's proportions of class and cluster.

    A tenth of a small data set is soon memorised, and the mask then prunes what the rest needs.
    """
    cells = cells_of(found.labels, division.clusters)
    sizes = np.bincount(cells)
    shares = np.bincount(cells[np.searchsorted(found.rows, task.rows)], task.weights, len(sizes))
    return TaskSet.of(found, division, (shares / sizes)[cells]).where(shares[cells] > 0)


def from_probe(
    found: Signals, rng: np.random.Generator, division: Division | None = None
) -> TaskSet:
    """Every row, drawn evenly over class × (probe right, probe wrong), or over another division.

    The rarer of a class's two cells gets a margin: its few rows are drawn so often that they are
    soon fitted, and then teach nothing.
    """
    labels, division = found.labels, division or by_probe(found)
    cells = cells_of(labels, division.hard)
    sizes = np.bincount(cells)[cells]
    other_sizes = np.bincount(labels)[labels] - sizes
    margins = MARGIN * np.log(np.maximum(other_sizes / sizes, 1))
    weights = evenly(labels, cells)
    return replace(TaskSet.of(found, division, weights), weights=weights, margins=margins)


def evenly(labels: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Chances that are equal between classes, and between the cells of one class."""
    return balanced(labels, 1 / np.bincount(cells)[cells])


def balanced(groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """These weights as chances, with the same total for each group."""
    weights = weights / np.bincount(groups, weights)[groups]
    return weights / weights.sum()

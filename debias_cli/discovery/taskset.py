"""Task sets: the rows that a repair learns from, and how often each is drawn."""

import math
from dataclasses import dataclass

import numpy as np

from debias_cli.data.manifest import rank_within
from debias_cli.discovery.clusters import hard_cases
from debias_cli.discovery.probe import probe_cells

TASK_SHARE = 0.1
FEWEST_PER_CLASS = 32
MARGIN = 0.5


@dataclass(frozen=True)
class Findings:
    """What the cluster stage knows about the training rows."""

    rows: np.ndarray
    labels: np.ndarray
    clusters: np.ndarray
    probe: np.ndarray


@dataclass(frozen=True)
class TaskSet:
    rows: np.ndarray
    clusters: np.ndarray
    """Each row's cluster in the contrastive loss."""
    hard: np.ndarray
    """Whether the row is thought to break the shortcut."""
    weights: np.ndarray
    """Each row's chance of being drawn. Every class has the same total."""
    margins: np.ndarray
    """How far the row's own logit must lead before the row counts as learned."""


def from_clusters(found: Findings, rng: np.random.Generator) -> TaskSet:
    """PruSC's set: for each class, all hard cases, then equal draws from its other clusters.

    It holds a tenth of the data, or more where the hard cases or small classes need that. What a
    cluster is too small to give comes from the class's other clusters.
    """
    labels, hard = found.labels, hard_cases(found.clusters, found.labels)
    per_class = max(
        math.ceil(TASK_SHARE * len(labels) / len(np.unique(labels))),
        np.bincount(labels[hard]).max(initial=0),
        FEWEST_PER_CLASS,
    )
    cells = labels * (found.clusters.max() + 1) + found.clusters
    turn = np.where(hard, -1, rank_within(cells, rng))
    chosen = rank_within(labels, rng, priority=turn) < per_class
    weights = _evenly(labels[chosen], cells=labels[chosen])
    margins = np.zeros_like(weights)
    return TaskSet(found.rows[chosen], found.clusters[chosen], hard[chosen], weights, margins)


def from_probe(found: Findings, rng: np.random.Generator) -> TaskSet:
    """Every row, drawn evenly over class × (probe right, probe wrong).

    A row's cluster is the class that the probe gives it. The rarer of a class's two cells gets a
    margin: its few rows are drawn so often that they are soon fitted, and then teach nothing.
    """
    labels, cells = found.labels, probe_cells(found.labels, found.probe)
    sizes = np.bincount(cells)[cells]
    other_sizes = np.bincount(labels)[labels] - sizes
    margins = MARGIN * np.log(np.maximum(other_sizes / sizes, 1))
    return TaskSet(found.rows, found.probe, found.probe != labels, _evenly(labels, cells), margins)


def _evenly(labels: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Chances that are equal between classes, and between the cells of one class."""
    weights = 1 / np.bincount(cells)[cells]
    weights /= np.bincount(labels, weights)[labels]
    return weights / weights.sum()

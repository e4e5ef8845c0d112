"""Groups from what clusters say about classes (PruSC, section 5.2.2)."""

import numpy as np

from debias_cli.data.groups.groups import Groups
from debias_cli.data.groups.signals import Signals

NEUTRAL = -1
PURITY = 0.9


def default_k(classes: int, rows: int) -> int:
    """Return the paper's k of 8, or two per class if that is more, capped at one per ten rows."""
    return max(2, min(max(8, 2 * classes), rows // 10))


def class_counts(clusters: np.ndarray, labels: np.ndarray, k: int, classes: int) -> np.ndarray:
    """Return how many rows of each class (columns) lie in each cluster (rows)."""
    return np.bincount(clusters * classes + labels, minlength=k * classes).reshape(k, classes)


def dominant_classes(counts: np.ndarray) -> np.ndarray:
    """Return each cluster's dominant class, or NEUTRAL if no class reaches `PURITY` of it."""
    top_share = counts.max(axis=1) / np.maximum(counts.sum(axis=1), 1)
    return np.where(top_share >= PURITY, counts.argmax(axis=1), NEUTRAL)


def from_clusters(signals: Signals) -> Groups:
    """Return groups in which a row conflicts if another class dominates its cluster (Eq. 6)."""
    clusters, labels = signals.clusters, signals.labels
    counts = class_counts(clusters, labels, clusters.max() + 1, labels.max() + 1)
    dominant = dominant_classes(counts)[clusters]
    conflicting = (dominant != NEUTRAL) & (dominant != labels)
    description = "each class's rows in clusters that another class dominates, and the rest"
    return Groups(signals.rows, labels, clusters, conflicting, description)

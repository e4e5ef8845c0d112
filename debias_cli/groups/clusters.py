"""Groups from what clusters say about classes (PruSC, section 5.2.2)."""

import numpy as np

from debias_cli.data.attribute import Attribute
from debias_cli.groups.attributes import shares
from debias_cli.groups.groups import Groups
from debias_cli.groups.signals import Signals

NEUTRAL = -1
PURITY = 0.9


def default_k(classes: int, rows: int) -> int:
    """The paper's 8, or two clusters a class where that is more, with ten rows for each."""
    return max(2, min(max(8, 2 * classes), rows // 10))


def class_counts(clusters: np.ndarray, labels: np.ndarray, k: int, classes: int) -> np.ndarray:
    """How many rows of each class (columns) lie in each cluster (rows)."""
    return np.bincount(clusters * classes + labels, minlength=k * classes).reshape(k, classes)


def dominant_classes(counts: np.ndarray) -> np.ndarray:
    """The class that makes up at least `PURITY` of each cluster, or else NEUTRAL."""
    top_share = counts.max(axis=1) / np.maximum(counts.sum(axis=1), 1)
    return np.where(top_share >= PURITY, counts.argmax(axis=1), NEUTRAL)


def cluster_attribute(signals: Signals, training: np.ndarray, classes: list[str]) -> Attribute:
    """A row's value is the class that is most at home in its cluster. Of all rows."""
    clusters, labels = signals.clusters, signals.labels
    counts = class_counts(clusters[training], labels[training], clusters.max() + 1, len(classes))
    codes, values = (
        shares(counts.T).argmax(axis=0)[clusters],
        [f"clustered with {name}" for name in classes],
    )
    return Attribute("clusters", "clusters", values, signals.rows, codes, np.ones(len(codes)))


def from_clusters(signals: Signals) -> Groups:
    """A row is bias-conflicting when another class dominates its cluster (Eq. 6)."""
    clusters, labels = signals.clusters, signals.labels
    counts = class_counts(clusters, labels, clusters.max() + 1, labels.max() + 1)
    dominant = dominant_classes(counts)[clusters]
    conflicting = (dominant != NEUTRAL) & (dominant != labels)
    description = "each class's rows in clusters that another class dominates, and the rest"
    return Groups(signals.rows, labels, clusters, conflicting, description)

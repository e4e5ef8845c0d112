"""Accuracy by group, and the figures of PruSC's section 6.3 and Table 1."""

import numpy as np
import pandas as pd

from debias_cli.evaluation.grouping import Grouping
from debias_cli.evaluation.intervals import paired, wilson
from debias_cli.evaluation.results import TINY, Attribute, Difference, Group
from debias_cli.groups.groups import UNKNOWN


def difference(gained: int, lost: int, total: int) -> Difference:
    return Difference((gained - lost) / total, paired(gained, lost, total))


def by_group(grouping: Grouping, correct: np.ndarray, baseline: np.ndarray | None) -> list[Group]:
    """`correct` and `baseline` say whether each model classified each row correctly."""
    sizes, right = grouping.count().tolist(), grouping.count(correct).tolist()
    before = correct if baseline is None else baseline
    gained, lost = (
        grouping.count(correct & ~before).tolist(),
        grouping.count(before & ~correct).tolist(),
    )
    train, minority = grouping.train_counts, _minority(grouping)
    return [
        Group(
            label=label,
            attributes=attributes,
            samples=size,
            accuracy=right[i] / size if size else None,
            interval=wilson(right[i], size) if size else None,
            tiny=0 < size < TINY,
            train_samples=None if train is None else int(train[i]),
            minority=bool(minority[i]),
            difference=difference(gained[i], lost[i], size)
            if size and baseline is not None
            else None,
        )
        for i, ((label, attributes), size) in enumerate(zip(grouping.names, sizes, strict=True))
    ]


def summarise(grouping: Grouping, correct: np.ndarray, cluster_purity: float | None) -> Attribute:
    """An empty group has no accuracy, so a figure that gives it weight has no value."""
    sizes, right, train = grouping.count(), grouping.count(correct), grouping.train_counts
    filled, minority = sizes > 0, _minority(grouping)
    accuracies = right[filled] / sizes[filled]
    weighted = None
    if train is not None and not train[~filled].any():
        weighted = float(np.average(accuracies, weights=train[filled]))
    rare = sizes[minority].sum()
    return Attribute(
        columns=grouping.columns,
        unknown=int((grouping.groups == UNKNOWN).sum()),
        worst_group_accuracy=float(accuracies.min()),
        minority_group_accuracy=float(right[minority].sum() / rare) if rare else None,
        unbiased_accuracy=float(accuracies.mean()),
        unbiased_accuracy_gap=float(correct.mean() - accuracies.mean()),
        train_weighted_accuracy=weighted,
        cluster_purity=cluster_purity,
    )


def worst(groups: list[Group]) -> Group | None:
    filled = [group for group in groups if group.accuracy is not None]
    return min(filled, key=lambda group: group.accuracy or 0, default=None)


def purity(clusters: np.ndarray, values: np.ndarray) -> float | None:
    """The share of rows that have their cluster's commonest value, among those that have one."""
    if not (known := values != UNKNOWN).any():
        return None
    counts = pd.Series(values[known]).groupby(clusters[known]).value_counts()
    return float(counts.groupby(level=0).max().sum() / known.sum())


def _minority(grouping: Grouping) -> np.ndarray:
    """Of the groups that occur anywhere, those with the fewest training rows."""
    if (train := grouping.train_counts) is None:
        return np.zeros(len(grouping.names), dtype=bool)
    occurs = grouping.count() + train > 0
    return occurs & (train == train[occurs].min())

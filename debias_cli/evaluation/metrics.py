"""Accuracy by group, and the figures of PruSC's section 6.3 and Table 1."""

import numpy as np
import pandas as pd

from debias_cli.data.attribute import UNKNOWN
from debias_cli.evaluation.grouping import Grouping
from debias_cli.evaluation.intervals import paired, wilson
from debias_cli.evaluation.results import TINY, AttributeFigures, Difference, Group


def overall(correct: np.ndarray, baseline: np.ndarray | None, subjects: np.ndarray | None) -> Group:
    """Return the figures of all the rows, as one group."""
    return by_group(Grouping.whole(len(correct), subjects), correct, baseline)[0]


def by_group(grouping: Grouping, correct: np.ndarray, baseline: np.ndarray | None) -> list[Group]:
    """Return each group's figures. `correct` and `baseline` mark the rows each model gets right.

    Every comparison of two models by class or by group is made here.
    """
    sizes, effective = grouping.count().tolist(), grouping.effective_sizes().tolist()
    before = correct if baseline is None else baseline
    right, gained, lost = (
        grouping.share(each).tolist() for each in (correct, correct & ~before, before & ~correct)
    )
    minority = _minority(train := grouping.train_counts, np.array(sizes) > 0)
    return [
        Group(
            label=label,
            attributes=attributes,
            samples=size,
            accuracy=right[i] if size else None,
            interval=wilson(right[i] * effective[i], effective[i]) if size else None,
            tiny=0 < round(effective[i], 6) < TINY,
            train_samples=None if train is None else int(train[i]),
            minority=bool(minority[i]),
            difference=_difference(gained[i], lost[i], effective[i])
            if size and baseline is not None
            else None,
        )
        for i, ((label, attributes), size) in enumerate(zip(grouping.names, sizes, strict=True))
    ]


def _difference(gained: float, lost: float, effective_size: float) -> Difference:
    """Return the change in accuracy, from the shares of a group that became right and wrong."""
    interval = paired(gained * effective_size, lost * effective_size, effective_size)
    return Difference(round(gained - lost, 12), interval)


def summarise(
    grouping: Grouping, correct: np.ndarray, cluster_purity: float | None
) -> AttributeFigures:
    found = accuracies(grouping, grouping.count(), grouping.count(correct), correct.mean())
    return AttributeFigures(
        columns=grouping.columns,
        unknown=int((grouping.groups == UNKNOWN).sum()),
        worst_group_accuracy=found["worst_group_accuracy"],
        minority_group_accuracy=found.get("minority_group_accuracy"),
        unbiased_accuracy=found["unbiased_accuracy"],
        unbiased_accuracy_gap=found["unbiased_accuracy_gap"],
        train_weighted_accuracy=found.get("train_weighted_accuracy"),
        cluster_purity=cluster_purity,
    )


def accuracies(
    grouping: Grouping, sizes: np.ndarray, right: np.ndarray, plain: float
) -> dict[str, float]:
    """Return the figures over groups, leaving out any that would give weight to an empty group."""
    filled, train = sizes > 0, grouping.train_counts
    each, minority = right[filled] / sizes[filled], _minority(train, filled)
    found = {
        "worst_group_accuracy": each.min(),
        "unbiased_accuracy": each.mean(),
        "unbiased_accuracy_gap": plain - each.mean(),
    }
    if train is not None and not train[~filled].any():
        found["train_weighted_accuracy"] = np.average(each, weights=train[filled])
    if rare := sizes[minority].sum():
        found["minority_group_accuracy"] = right[minority].sum() / rare
    return {name: float(value) for name, value in found.items()}


def worst(groups: list[Group]) -> Group | None:
    filled = [group for group in groups if group.accuracy is not None]
    return min(filled, key=lambda group: group.accuracy or 0, default=None)


def purity(clusters: np.ndarray, values: np.ndarray) -> float | None:
    """Return the share of rows that have their cluster's commonest value, ignoring unknowns."""
    if not (known := values != UNKNOWN).any():
        return None
    counts = pd.Series(values[known]).groupby(clusters[known]).value_counts()
    return float(counts.groupby(level=0).max().sum() / known.sum())


def _minority(train: np.ndarray | None, scored: np.ndarray) -> np.ndarray:
    """Mark the groups with the fewest training rows, among those that have rows in any split."""
    if train is None:
        return np.zeros_like(scored)
    occurs = scored | (train > 0)
    return occurs & (train == train[occurs].min())

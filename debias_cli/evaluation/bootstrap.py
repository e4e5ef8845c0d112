"""Paired intervals for the change in a figure over groups, such as their worst or their mean."""

from collections.abc import Iterator, Sequence

import numpy as np

from debias_cli.evaluation.grouping import Grouping
from debias_cli.evaluation.metrics import accuracies
from debias_cli.evaluation.results import Difference
from debias_cli.groups.groups import UNKNOWN

DRAWS, PRIOR = 1000, 0.5
"""Each group is given half a row that only one model gets right, and half that only the other does:
a small group on which they happen to agree would otherwise have no interval."""
WORST = "worst_group_accuracy"


def differences(
    groupings: Sequence[Grouping], correct: np.ndarray, baseline: np.ndarray
) -> tuple[list[dict[str, Difference]], Difference | None]:
    """For each grouping's figures, and for the worst group of all, by a Bayesian bootstrap.

    Both models get the same weights for the rows. Each draw finds its own worst groups.
    """
    if not groupings:
        return [], None
    # Rows that are alike in all of this can share one weight.
    columns = np.stack([correct, baseline, *(each.groups for each in groupings)])
    kinds, counts = np.unique(columns, axis=1, return_counts=True)
    rng = np.random.default_rng(0)
    weights = (rng.gamma(counts) for _ in range(DRAWS))
    exact = list(_changes(groupings, kinds, counts, None))
    draws = [list(_changes(groupings, kinds, each, rng)) for each in weights]
    found = [
        {name: _difference(value, [draw[i][name] for draw in draws]) for name, value in own.items()}
        for i, own in enumerate(exact)
    ]
    return found[:-1], found[-1][WORST]


def _changes(
    groupings: Sequence[Grouping],
    kinds: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator | None,
) -> Iterator[dict[str, float]]:
    """For each grouping, and then for them all."""
    worst = np.ones(2)
    for grouping, groups in zip(groupings, kinds[2:], strict=True):
        known, count = groups != UNKNOWN, len(grouping.names)
        sizes, *right = (
            np.bincount(groups[known], (weights * each)[known], count) for each in (1, *kinds[:2])
        )
        only = rng.gamma(PRIOR, size=(2, count)) * (sizes > 0) if rng else np.zeros((2, count))
        after, before = (
            accuracies(
                grouping, sizes + only.sum(axis=0), own + more, hits @ weights / weights.sum()
            )
            for own, more, hits in zip(right, only, kinds[:2], strict=True)
        )
        worst = np.minimum(worst, [after[WORST], before[WORST]])
        yield {name: after[name] - before[name] for name in after}
    yield {WORST: float(worst[0] - worst[1])}


def _difference(value: float, draws: list[float]) -> Difference:
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return Difference(value, (min(low, value), max(high, value)))

"""Paired intervals for the change in a figure over groups, such as their worst or their mean."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from debias_cli.data.attribute import UNKNOWN
from debias_cli.evaluation.grouping import Grouping
from debias_cli.evaluation.metrics import accuracies
from debias_cli.evaluation.results import Difference

DRAWS, PRIOR = 1000, 0.5
"""The prior gives each group half a subject that only the first model gets right, and half that
only the second does.

Otherwise a small group on which they happen to agree would have no interval.
"""
WORST = "worst_group_accuracy"


def differences(
    groupings: Sequence[Grouping], correct: np.ndarray, baseline: np.ndarray
) -> tuple[list[dict[str, Difference]], Difference | None]:
    """Return the changes in each grouping's figures, and in the worst group of all, with intervals.

    The intervals come from a Bayesian bootstrap. Each draw gives a subject one weight, for all of
    its rows and for both models, and finds the worst groups anew.
    """
    if not groupings:
        return [], None
    # Rows with the same groups and the same outcome under both models can share one weight.
    columns = np.stack([correct, baseline, *(each.groups for each in groupings)])
    kinds, kind, counts = np.unique(columns, axis=1, return_inverse=True, return_counts=True)
    rng = np.random.default_rng(0)
    profiles, repeats = _subject_profiles(kind.ravel(), groupings[0].subjects, rng)
    priors = [each.count() / each.effective_sizes().clip(min=1) for each in groupings]
    exact = list(_changes(groupings, kinds, counts, [np.zeros((2, len(p))) for p in priors]))
    draws = []
    for _ in range(DRAWS):
        weights = profiles @ rng.gamma(repeats)
        drawn = [rows * rng.gamma(PRIOR, size=(2, len(rows))) for rows in priors]
        draws.append(list(_changes(groupings, kinds, weights, drawn)))
    found = [
        {name: _difference(value, [draw[i][name] for draw in draws]) for name, value in own.items()}
        for i, own in enumerate(exact)
    ]
    return found[:-1], found[-1][WORST]


def _subject_profiles(
    kind: np.ndarray, subjects: np.ndarray | None, rng: np.random.Generator
) -> tuple[sparse.csc_array, np.ndarray]:
    """Return each distinct subject's count of each kind of row, and how many subjects are alike."""
    subjects = np.arange(len(kind)) if subjects is None else subjects
    table = sparse.csc_array((np.ones(len(kind)), (kind, subjects)))
    signatures = rng.random(table.shape[0]) @ table
    _, firsts, repeats = np.unique(signatures, return_index=True, return_counts=True)
    return table[:, firsts], repeats


def _changes(
    groupings: Sequence[Grouping],
    kinds: np.ndarray,
    weights: np.ndarray,
    priors: Sequence[np.ndarray],
) -> Iterator[dict[str, float]]:
    """Yield the changes in each grouping's figures, and then in the worst group of all."""
    worst = np.ones(2)
    for grouping, groups, only in zip(groupings, kinds[2:], priors, strict=True):
        known, count = groups != UNKNOWN, len(grouping.names)
        sizes, *right = (
            np.bincount(groups[known], (weights * each)[known], count) for each in (1, *kinds[:2])
        )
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

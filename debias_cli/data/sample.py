"""Sampling rows, where reading them all would take too long."""

from typing import NamedTuple

import numpy as np

from debias_cli.data.manifest import rank_within

AT_FIRST = 800
ON_A_CPU = 2000
ON_A_GPU = 20_000
SURVEYED = 32


class Sample(NamedTuple):
    rows: np.ndarray
    """The sampled rows, in ascending order."""
    weights: np.ndarray
    """For each sampled row, how many rows of its stratum it stands for."""

    @classmethod
    def of(
        cls,
        strata: np.ndarray,
        size: int,
        rng: np.random.Generator,
        order: np.ndarray | int = 0,
    ) -> "Sample":
        """Draw `size` rows, equally many from each stratum, so that a small one is taken whole.

        Each stratum's rows are drawn in the given `order`, lowest first, or else at random.
        """
        turns = rank_within(strata, rng, order) + rng.random(strata.max() + 1)[strata]
        rows = np.sort(np.argsort(turns)[:size])
        taken = strata[rows]
        return cls(rows, np.bincount(strata)[taken] / np.bincount(taken)[taken])


def budget(device: str, questions: int = 1) -> int:
    """Return how many rows an audit samples. `questions` counts a multi-label model's labels."""
    return round((ON_A_CPU if device == "cpu" else ON_A_GPU) * questions**0.5)


def first_budget(questions: int) -> int:
    """Return how many rows an audit encodes on a CPU, before it knows whether it needs more."""
    return min(round(AT_FIRST * questions**0.5), budget("cpu", questions))


def spaced(count: int) -> range:
    """Return up to SURVEYED rows, evenly spaced over a data set of `count` rows."""
    return range(0, count, max(1, -(-count // SURVEYED)))

"""The rows that are looked at, where looking at all would take too long."""

from typing import NamedTuple

import numpy as np

from debias_cli.data.manifest import rank_within

ON_A_CPU = 2000
ON_A_GPU = 20_000
SURVEYED = 32


class Sample(NamedTuple):
    rows: np.ndarray
    """In order."""
    weights: np.ndarray
    """How many rows of its stratum each stands for."""

    @classmethod
    def of(
        cls,
        strata: np.ndarray,
        size: int,
        rng: np.random.Generator,
        images: np.ndarray | None = None,
    ) -> "Sample":
        """Equally many from each stratum, so that a small one is taken whole.

        Given each row's image, all strata draw the images in one order, and so share many.
        """
        order = 0 if images is None else rng.permutation(images.max() + 1)[images]
        turns = rank_within(strata, rng, order) + rng.random(strata.max() + 1)[strata]
        rows = np.sort(np.argsort(turns)[:size])
        taken = strata[rows]
        return cls(rows, np.bincount(strata)[taken] / np.bincount(taken)[taken])


def budget(device: str, questions: int = 1) -> int:
    return round((ON_A_CPU if device == "cpu" else ON_A_GPU) * questions**0.5)


def spaced(count: int) -> range:
    """Rows from all over a data set."""
    return range(0, count, max(1, -(-count // SURVEYED)))

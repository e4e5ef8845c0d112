"""95% intervals for an accuracy, and for its change on the same images."""

import math
from statistics import NormalDist

import numpy as np

Z = NormalDist().inv_cdf(0.975)


def wilson(right: float, total: float) -> tuple[float, float]:
    """Return Wilson's interval for an accuracy over `total` independent observations."""
    centre = (right + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(right * (total - right) / total + Z**2 / 4) / (total + Z**2)
    return (centre - half if right else 0.0, centre + half if right < total else 1.0)


def paired(gained: float, lost: float, total: float) -> tuple[float, float]:
    """Return Bonett and Price's interval for the change in accuracy on the same images.

    `gained` and `lost` count the images on which the two models disagree.
    """
    up, down = (gained + 1) / (total + 2), (lost + 1) / (total + 2)
    half = Z * math.sqrt((up + down - (up - down) ** 2) / (total + 2))
    return max(-1.0, up - down - half), min(1.0, up - down + half)


def effective_sizes(
    groups: np.ndarray, subjects: np.ndarray | None, count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return how many independent observations the rows of each of `count` groups are worth.

    This is Kish's effective size, with all of a subject's rows taken to agree. It is the number of
    subjects if they have equally many rows, and less if a few subjects have most of them.
    """
    subjects = np.arange(len(groups)) if subjects is None else subjects
    pairs, places = np.unique(subjects.astype(np.int64) * count + groups, return_inverse=True)
    squares = np.bincount(pairs % count, np.bincount(places, weights) ** 2.0, count)
    return np.bincount(groups, weights, count) ** 2.0 / squares.clip(min=1e-12)

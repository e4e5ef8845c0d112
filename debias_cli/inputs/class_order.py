"""Signs that a model was loaded wrongly: with its classes out of order, or bad preprocessing."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

GAIN, FLOOR = 0.2, 0.6
FEWEST_PER_CLASS = 3
"""With fewer rows a class, some order fits any predictions."""
NEAR_CHANCE = 0.15
"""As a share of the way from guessing to perfect."""


class Reordering(NamedTuple):
    order: np.ndarray
    """For each output, the class that it would stand for."""
    accuracy: float


def far_better_order(labels: np.ndarray, predicted: np.ndarray, classes: int) -> Reordering | None:
    present, rows = np.unique(labels, return_inverse=True)
    if len(present) < 2 or len(labels) < FEWEST_PER_CLASS * len(present):
        return None
    used, columns = np.unique(predicted, return_inverse=True)
    counts = np.zeros((len(present), len(used)), dtype=np.int64)
    np.add.at(counts, (rows, columns), 1)
    matched = linear_sum_assignment(counts, maximize=True)
    accuracy = counts[matched].sum() / len(labels)
    if accuracy <= FLOOR or accuracy < (labels == predicted).mean() + GAIN - 1e-9:
        return None
    order = order_with(used[matched[1]], present[matched[0]], classes)
    if is_near_chance(labels, labels == order[predicted], len(present)):
        return None  # it only names the commonest class more often
    return Reordering(order, float(accuracy))


def order_with(outputs: np.ndarray, classes: np.ndarray, size: int) -> np.ndarray:
    """These outputs get those classes. The others keep theirs if they can, or fill the gaps."""
    order = np.full(size, -1)
    order[outputs] = classes
    staying = np.setdiff1d(np.flatnonzero(order < 0), order)
    order[staying] = staying
    order[order < 0] = np.setdiff1d(np.arange(size), order)
    return order


def is_near_chance(labels: np.ndarray, correct: np.ndarray, choices: int) -> bool:
    """Judge by the mean over classes, since always naming the commonest class can score well."""
    _, rows = np.unique(labels, return_inverse=True)
    mean = (np.bincount(rows, correct) / np.bincount(rows)).mean()
    return bool(mean <= near_chance(choices))


def near_chance(choices: int) -> float:
    """Return the highest accuracy that still counts as guessing among that many classes."""
    chance = 1 / max(2, choices)
    return chance + NEAR_CHANCE * (1 - chance)

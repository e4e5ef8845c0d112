"""Detecting a wrongly loaded model, whose classes are out of order or whose accuracy is chance."""

from typing import NamedTuple

import numpy as np
import scipy

GAIN = 0.2
"""Another order must raise the accuracy, or a label's AUROC, by at least this much."""
FLOOR = 0.6
"""Another order must also give an accuracy above this."""
FEWEST_PER_CLASS = 3
"""With fewer rows for each class than this, some order would fit any predictions."""
NEAR_CHANCE = 0.15
"""An accuracy within this share of the way from chance to perfect counts as guessing."""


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
    matched = scipy.optimize.linear_sum_assignment(counts, maximize=True)
    accuracy = counts[matched].sum() / len(labels)
    if accuracy <= FLOOR or accuracy < (labels == predicted).mean() + GAIN - 1e-9:
        return None
    order = order_with(used[matched[1]], present[matched[0]], classes)
    if is_near_chance(labels, labels == order[predicted], len(present)):
        return None  # The new order only predicts the commonest class more often.
    return Reordering(order, float(accuracy))


def order_with(outputs: np.ndarray, classes: np.ndarray, size: int) -> np.ndarray:
    """Return the class of each of `size` outputs, given that `outputs` are assigned `classes`.

    Every other output keeps its own class if that is free, and otherwise takes one that is left.
    """
    order = np.full(size, -1)
    order[outputs] = classes
    staying = np.setdiff1d(np.flatnonzero(order < 0), order)
    order[staying] = staying
    order[order < 0] = np.setdiff1d(np.arange(size), order)
    return order


def is_near_chance(labels: np.ndarray, correct: np.ndarray, choices: int) -> bool:
    """Return whether the mean per-class accuracy is near chance.

    Plain accuracy won't do, since always predicting the commonest class can score well.
    """
    _, rows = np.unique(labels, return_inverse=True)
    mean = (np.bincount(rows, correct) / np.bincount(rows)).mean()
    return bool(mean <= near_chance(choices))


def near_chance(choices: int) -> float:
    """Return the highest accuracy that still counts as guessing among that many classes."""
    chance = 1 / max(2, choices)
    return chance + NEAR_CHANCE * (1 - chance)

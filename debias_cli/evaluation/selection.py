"""The score by which a model is chosen without group labels.

Validation data is as biased as training data, so plain accuracy would always choose the biased
checkpoint. The score weighs the rows where the probe is wrong as much as those where it is right.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Scores:
    """Validation figures, as fractions. The estimates are over class × (probe right, wrong)."""

    accuracy: float
    estimated_mean_group_accuracy: float
    estimated_worst_group_accuracy: float
    estimated_score: float
    """What selection compares."""


def score(hits: np.ndarray, cells: np.ndarray) -> Scores:
    _, cell = np.unique(cells, return_inverse=True)
    accuracies = np.bincount(cell, hits) / np.bincount(cell)
    mean, worst = float(accuracies.mean()), float(accuracies.min())
    # The mean alone can favour a checkpoint that fails one cell; the worst alone can tie.
    return Scores(float(hits.mean()), mean, worst, (mean + worst) / 2)

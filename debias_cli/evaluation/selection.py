"""The score by which a model is chosen without group labels.

Validation data is as biased as training data, so plain accuracy would always choose the biased
checkpoint. The score weighs the rows where the probe is wrong as much as those where it is right.
"""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Scores:
    """Validation figures, as fractions. The estimates are over class × (probe right, wrong)."""

    accuracy: float
    mean_class_accuracy: float
    estimated_mean_group_accuracy: float
    estimated_worst_group_accuracy: float
    estimated_score: float
    """What selection compares."""


@dataclass(frozen=True)
class Candidate:
    """A model as it scores on the validation split, and the labels that it learned from."""

    method: str
    sparsity: float
    validation: Scores
    masked: bool = False
    """Whether a mask pruned it. Any other zeros are the checkpoint's own."""
    groups: list[str] = field(default_factory=list)
    """The columns of true groups."""
    environment: str | None = None
    cross_validated: bool = False
    """Whether it learned from the validation rows, and so was scored fold by fold."""

    @property
    def labels(self) -> str:
        """In a phrase, the labels that it used beyond the classes. Empty where it used none."""
        used = {"groups": " × ".join(self.groups), "environments": self.environment}
        return ", ".join(f"{kind} ({columns})" for kind, columns in used.items() if columns)


def score(hits: np.ndarray, labels: np.ndarray, cells: np.ndarray) -> Scores:
    by_class, by_cell = _accuracies(hits, labels), _accuracies(hits, cells)
    mean, worst = float(by_cell.mean()), float(by_cell.min())
    # The mean alone can favour a checkpoint that fails one cell; the worst alone can tie.
    return Scores(float(hits.mean()), float(by_class.mean()), mean, worst, (mean + worst) / 2)


def has_collapsed(repaired: Scores, original: Scores, classes: int) -> bool:
    """Whether a repair has lost over half of the checkpoint's lead on guessing.

    A model that guesses is even over the groups, so it can outscore one that fails a single group.
    """
    chance = 1 / classes
    lead = original.mean_class_accuracy - chance
    return lead > 0 and repaired.mean_class_accuracy - chance < lead / 2


def _accuracies(hits: np.ndarray, groups: np.ndarray) -> np.ndarray:
    _, group = np.unique(groups, return_inverse=True)
    return np.bincount(group, hits) / np.bincount(group)

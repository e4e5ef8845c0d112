"""What the validation split says of a model, from whether it got each row right.

Validation data is as biased as training data, so plain accuracy would always choose the biased
checkpoint. The score weighs the rows that break the shortcut as much as those that follow it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from debias_cli.groups.groups import UNKNOWN, Groups

PSEUDO_COUNTS = 10
"""A group's accuracy is shrunk towards the pooled accuracy, with this many pseudo-counts."""
EXPECTED_GAP = 2
"""Times the square of the share of rows that are inferred to be bias-conflicting: the more there
are, the more of them are merely hard, and any model is less accurate on those."""


@dataclass(frozen=True)
class Scores:
    """Validation figures, as fractions."""

    accuracy: float
    mean_class_accuracy: float
    estimated_mean_group_accuracy: float
    estimated_worst_group_accuracy: float
    estimated_score: float
    """What selection compares."""


@dataclass(frozen=True)
class Validation:
    groups: Groups
    """Of every validation row."""

    @cached_property
    def sizes(self) -> np.ndarray:
        return self._totals(np.ones(len(self.groups.labels)))

    def scarcest(self) -> tuple[int, int]:
        """The class with the fewest rows that break the shortcut, and their number."""
        classes, index = np.unique(self.groups.labels, return_inverse=True)
        counts = np.bincount(index, self.groups.conflicting)
        return int(classes[counts.argmin()]), int(counts.min())

    def scores(self, correct: np.ndarray) -> Scores:
        by_group = self._totals(correct) / self.sizes
        by_class = _accuracies(correct, self.groups.labels)
        figures = (
            correct.mean(),
            by_class.mean(),
            by_group.mean(),
            by_group.min(),
            self.score(correct),
        )
        return Scores(*map(float, figures))

    def score(self, correct: np.ndarray) -> float:
        """The mean alone can favour a checkpoint that fails one group; the worst alone can tie."""
        shrunk = self._shrunk_accuracy(correct)
        return float(shrunk.mean() + shrunk.min()) / 2

    def standard_error(self, correct: np.ndarray) -> float:
        """That of the score, roughly."""
        shrunk = self._shrunk_accuracy(correct)
        variances = shrunk * (1 - shrunk) / (self.sizes + PSEUDO_COUNTS)
        return float(np.sqrt(variances.mean() / len(shrunk) + variances[shrunk.argmin()])) / 2

    def tie_margin(self, correct: np.ndarray) -> float:
        """How far another model's score may lie from this one's, and say nothing of a shortcut."""
        return self.standard_error(correct) + self.expected_gap

    def gain(self, correct: np.ndarray, before: np.ndarray) -> tuple[float, float]:
        """The rise in the mean over groups, and its standard error. Rows are compared in pairs."""
        change, weights = correct.astype(float) - before, self._row_weights()
        # One more row that changed, or a gain on a single row would seem to be known exactly.
        variance = weights**2 @ self._totals(change**2) + weights.max() ** 2
        return float(weights @ self._totals(change)), float(np.sqrt(variance))

    def class_error(self, correct: np.ndarray, before: np.ndarray) -> float:
        """The standard error of the change in the mean over classes."""
        _, index, sizes = np.unique(self.groups.labels, return_inverse=True, return_counts=True)
        return float(np.sqrt((np.bincount(index, correct != before) / sizes**2).sum())) / len(sizes)

    def accuracy_gap(self, correct: np.ndarray) -> float:
        """The aligned groups' accuracy less the conflicting groups', beyond the expected gap."""
        if self._conflicting.all() or not self._conflicting.any():
            return 0.0
        shrunk = self._shrunk_accuracy(correct)
        gap = shrunk[~self._conflicting].mean() - shrunk[self._conflicting].mean()
        return float(gap - self.expected_gap)

    @cached_property
    def expected_gap(self) -> float:
        """Roughly, the accuracy gap that there would be with no shortcut."""
        error = (
            0
            if self.groups.columns or self.groups.named
            else _accuracies(self.groups.conflicting, self.groups.labels).mean()
        )
        return float(EXPECTED_GAP * error**2)

    def _shrunk_accuracy(self, correct: np.ndarray) -> np.ndarray:
        """Aligned and conflicting groups are pooled separately."""
        right, kinds = self._totals(correct), self._conflicting.astype(int)
        pooled = np.bincount(kinds, right)[kinds] / np.bincount(kinds, self.sizes)[kinds]
        return (right + PSEUDO_COUNTS * pooled) / (self.sizes + PSEUDO_COUNTS)

    def _row_weights(self) -> np.ndarray:
        """What one row of each group counts for, in the mean of the shrunk accuracies."""
        own, kinds = 1 / (self.sizes + PSEUDO_COUNTS), self._conflicting.astype(int)
        lent = (
            np.bincount(kinds, PSEUDO_COUNTS * own)[kinds] / np.bincount(kinds, self.sizes)[kinds]
        )
        return (own + lent) / len(own)

    @cached_property
    def _conflicting(self) -> np.ndarray:
        return self._totals(self.groups.conflicting) > 0

    def _totals(self, values: np.ndarray) -> np.ndarray:
        known = (cells := self.groups.cells) != UNKNOWN
        return np.bincount(np.unique(cells[known], return_inverse=True)[1], values[known])


def _accuracies(correct: np.ndarray, groups: np.ndarray) -> np.ndarray:
    _, group = np.unique(groups, return_inverse=True)
    return np.bincount(group, correct) / np.bincount(group)

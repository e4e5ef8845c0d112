"""What the validation split says of a model, from whether it got each row right.

Validation data is as biased as training data, so plain accuracy would always choose the biased
checkpoint. The score weighs the rows that break the shortcut as much as those that follow it.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from debias_cli.evaluation.grouping import UNKNOWN

PSEUDO_COUNTS = 10
"""In the score, a group has this many more rows, as accurate as all the groups of its kind."""
EXPECTED_GAP = 2
"""Times the square of the probe's error: the more it errs, the more of its errors are rows that are
merely hard, on which any model lags."""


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
    labels: np.ndarray
    groups: np.ndarray
    """A number for each row's group within its class. A row that has none is UNKNOWN."""
    hard: np.ndarray
    """Whether the row's group breaks the shortcut."""
    columns: list[str] = field(default_factory=list)
    """Those of the true groups. Empty where they are class × (probe right, probe wrong)."""

    @cached_property
    def sizes(self) -> np.ndarray:
        return self._totals(np.ones(len(self.labels)))

    def scarcest(self) -> tuple[int, int]:
        """The class with the fewest rows that break the shortcut, and their number."""
        classes, index = np.unique(self.labels, return_inverse=True)
        counts = np.bincount(index, self.hard)
        return int(classes[counts.argmin()]), int(counts.min())

    def scores(self, correct: np.ndarray) -> Scores:
        by_group = self._totals(correct) / self.sizes
        by_class = _accuracies(correct, self.labels)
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

    def noise(self, correct: np.ndarray) -> float:
        """Roughly, the score's standard error."""
        shrunk = self._shrunk_accuracy(correct)
        variances = shrunk * (1 - shrunk) / (self.sizes + PSEUDO_COUNTS)
        return float(np.sqrt(variances.mean() / len(shrunk) + variances[shrunk.argmin()])) / 2

    def doubt(self, correct: np.ndarray) -> float:
        """How far another model's score may lie from this one's, and say nothing of a shortcut."""
        return self.noise(correct) + self.expected_gap

    def gain(self, correct: np.ndarray, before: np.ndarray) -> tuple[float, float]:
        """The rise in the mean over groups, and its standard error. Rows are compared in pairs."""
        change, weights = correct.astype(float) - before, self._row_weights()
        # One more row that changed, or a gain on a single row would seem to be known exactly.
        variance = weights**2 @ self._totals(change**2) + weights.max() ** 2
        return float(weights @ self._totals(change)), float(np.sqrt(variance))

    def class_error(self, correct: np.ndarray, before: np.ndarray) -> float:
        """The standard error of the change in the mean over classes."""
        _, index, sizes = np.unique(self.labels, return_inverse=True, return_counts=True)
        return float(np.sqrt((np.bincount(index, correct != before) / sizes**2).sum())) / len(sizes)

    def accuracy_gap(self, correct: np.ndarray) -> float:
        """How far the groups that break the shortcut trail the rest, beyond what is expected."""
        if self._hard.all() or not self._hard.any():
            return 0.0
        shrunk = self._shrunk_accuracy(correct)
        gap = shrunk[~self._hard].mean() - shrunk[self._hard].mean()
        return float(gap - self.expected_gap)

    @cached_property
    def expected_gap(self) -> float:
        """Roughly, how far the hard rows would trail the rest if there were no shortcut."""
        error = 0 if self.columns else _accuracies(self.hard, self.labels).mean()
        return float(EXPECTED_GAP * error**2)

    def _shrunk_accuracy(self, correct: np.ndarray) -> np.ndarray:
        """Each group's accuracy, drawn towards that of its kind: a few rows say little."""
        right, kinds = self._totals(correct), self._hard.astype(int)
        pooled = np.bincount(kinds, right)[kinds] / np.bincount(kinds, self.sizes)[kinds]
        return (right + PSEUDO_COUNTS * pooled) / (self.sizes + PSEUDO_COUNTS)

    def _row_weights(self) -> np.ndarray:
        """What one row of each group counts for, in the mean of the shrunk accuracies."""
        own, kinds = 1 / (self.sizes + PSEUDO_COUNTS), self._hard.astype(int)
        lent = (
            np.bincount(kinds, PSEUDO_COUNTS * own)[kinds] / np.bincount(kinds, self.sizes)[kinds]
        )
        return (own + lent) / len(own)

    @cached_property
    def _hard(self) -> np.ndarray:
        return self._totals(self.hard) > 0

    def _totals(self, values: np.ndarray) -> np.ndarray:
        known = self.groups != UNKNOWN
        return np.bincount(np.unique(self.groups[known], return_inverse=True)[1], values[known])


def _accuracies(correct: np.ndarray, groups: np.ndarray) -> np.ndarray:
    _, group = np.unique(groups, return_inverse=True)
    return np.bincount(group, correct) / np.bincount(group)

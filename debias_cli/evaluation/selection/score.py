"""Scoring a model on the validation split, from whether it got each row right.

Validation data is as biased as training data, so plain accuracy would always choose the biased
checkpoint. The score weighs the rows that break the shortcut as much as those that follow it. A
"question" is one label of a multi-label model; a single-label model has just one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from debias_cli.data.attribute import UNKNOWN
from debias_cli.data.groups.groups import Groups
from debias_cli.evaluation.intervals import effective_sizes

PSEUDO_COUNTS = 10
"""A group's accuracy is shrunk towards the pooled accuracy, with this many pseudo-counts."""
EXPECTED_GAP = 2
"""The gap expected with no shortcut is this times the square of the probe's training error rate.
The more the probe errs, the more of its errors are merely hard, and any model does worse on
those."""
LEAST_ALIGNMENT = 0.03
"""The floor on a row's alignment, which caps its weight."""
SOFTNESS = 0.01
"""The temperature of the soft minimum over the groups."""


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
    """The groups of all the validation rows."""
    subjects: np.ndarray | None = None
    """A number for the subject of each of those rows."""

    @cached_property
    def cells(self) -> np.ndarray:
        """Each row's group, numbered from 0. Rows with no group get a last, unscored number."""
        cells = self.groups.cells
        return np.unique(np.where(cells == UNKNOWN, cells.max() + 1, cells), return_inverse=True)[1]

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.cells[self.groups.cells != UNKNOWN])

    @cached_property
    def weights(self) -> np.ndarray:
        """Each row's weight in its group, which is higher the more clearly it breaks the shortcut.

        An inferred minority is diluted with doubtful rows of the majority, which flatter a model.
        """
        alignment = self.groups.alignment
        weights = np.ones(len(self.cells))
        weights /= 1 if alignment is None else alignment.clip(min=LEAST_ALIGNMENT)
        return weights * (np.bincount(self.cells) / np.bincount(self.cells, weights))[self.cells]

    def where(self, places: np.ndarray) -> "Validation":
        subjects = None if self.subjects is None else self.subjects[places]
        return Validation(self.groups.where(places), subjects)

    def scarcest(self) -> tuple[int, int]:
        """Return the class with the fewest rows that break the shortcut, and their number."""
        classes, counts = self.groups.conflicting_by_class()
        return int(classes[counts.argmin()]), int(counts.min())

    def scores(self, correct: np.ndarray) -> Scores:
        by_group = (self._totals(correct) / self.sizes).clip(max=1)
        by_class = _accuracies(correct, self.groups.labels)
        figures = correct.mean(), by_class.mean(), by_group.mean(), by_group.min()
        return Scores(*map(float, (*figures, self.score(correct))))

    def score(self, correct: np.ndarray) -> float:
        """Return the average of the mean and the worst group accuracy.

        The mean alone can favour a checkpoint that fails one group; the worst alone can tie. Each
        question is scored separately, so that the hardest doesn't hide the rest.
        """
        shrunk = self._shrunk_accuracy(correct)
        return float(np.mean([shrunk[own].mean() + shrunk[own].min() for own in self._parts])) / 2

    def smooth_score(self, correct: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the score with a soft minimum, and its gradient with respect to `correct`.

        The rows must be those of one question. Each may be partly right, from 0 to 1.
        """
        shrunk = self._shrunk_accuracy(correct) + self.expected_gap * self._kinds
        score = shrunk.mean() - SOFTNESS * logsumexp(-shrunk / SOFTNESS)
        own = (1 / len(shrunk) + softmax(-shrunk / SOFTNESS)) / (self.sizes + PSEUDO_COUNTS)
        slopes = np.append(own + PSEUDO_COUNTS * self._pooled(own), 0)
        return float(score) / 2, slopes[self.cells] * self.weights / 2

    def standard_error(self, correct: np.ndarray) -> float:
        """Return the approximate standard error of the score."""
        shrunk = self._shrunk_accuracy(correct)
        sizes = effective_sizes(self.cells, self.subjects, self.cells.max() + 1)[: len(shrunk)]
        variances = shrunk * (1 - shrunk) / (sizes + PSEUDO_COUNTS)
        total = sum(
            variances[own].mean() / len(own) + variances[own[shrunk[own].argmin()]]
            for own in self._parts
        )
        return float(np.sqrt(total)) / 2 / len(self._parts)

    def noise(self, correct: np.ndarray) -> float:
        """Return how far another score may lie from this model's, and say nothing of a shortcut."""
        return self.standard_error(correct) + self.expected_gap

    @cached_property
    def expected_gap(self) -> float:
        """Roughly, the accuracy gap that there would be with no shortcut."""
        if self.groups.columns or self.groups.named:
            return 0.0
        if (error := self.groups.error) is None:
            error = _accuracies(self.groups.conflicting, self.groups.labels).mean()
        return float(EXPECTED_GAP * error**2)

    def _shrunk_accuracy(self, correct: np.ndarray) -> np.ndarray:
        right = self._totals(correct)
        shrunk = (right + PSEUDO_COUNTS * self._pooled(right)) / (self.sizes + PSEUDO_COUNTS)
        return shrunk.clip(0, 1)  # rounding in the weights can take a perfect group past 1

    def _pooled(self, totals: np.ndarray) -> np.ndarray:
        """Return, for each group, the mean per row over all groups of its kind and question."""
        kinds = self._kinds + 2 * self.groups.task.questions(self._labels)
        return np.bincount(kinds, totals)[kinds] / np.bincount(kinds, self.sizes)[kinds]

    @cached_property
    def _labels(self) -> np.ndarray:
        """Each group's class."""
        return self.groups.labels[np.unique(self.cells, return_index=True)[1]][: len(self.sizes)]

    @cached_property
    def _parts(self) -> list[np.ndarray]:
        """Each question's groups."""
        return self.groups.task.parts(self._labels)

    @cached_property
    def _kinds(self) -> np.ndarray:
        """1 for a bias-conflicting group, and 0 for another."""
        return (self._totals(self.groups.conflicting) > 0).astype(int)

    def _totals(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.cells, values * self.weights)[: len(self.sizes)]


def _accuracies(correct: np.ndarray, groups: np.ndarray) -> np.ndarray:
    _, group = np.unique(groups, return_inverse=True)
    return np.bincount(group, correct) / np.bincount(group)


def accuracy_slack(correct: np.ndarray, original: np.ndarray, max_drop: float | None) -> float:
    """Return how much more accuracy a model may lose. It is negative if it has lost too much."""
    allowed = 1 if max_drop is None else max_drop
    return round(float(correct.mean() - original.mean()) + allowed, 12)

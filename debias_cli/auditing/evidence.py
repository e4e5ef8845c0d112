"""Testing whether an attribute that is associated with the class also moves a model's accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy.stats import hypergeom, norm

from debias_cli.data.attribute import UNKNOWN, Attribute
from debias_cli.groups.attributes import association, conflicting_cells, shares

LEVEL = 0.05
"""The significance level."""
POWER = 0.8
DRAWS = 4000
"""The number of draws from each posterior."""
RARE = 0.1
"""The share of the rows that `rare_gap` assumes a rare value to have."""
FEWEST = 5
"""A group needs this many rows to be compared, unless no conflicting group has so many."""


@dataclass(frozen=True)
class Outcomes:
    """Which rows a model gets right. Each array has an entry for every row of the data."""

    labels: np.ndarray
    correct: np.ndarray
    training: np.ndarray
    validating: np.ndarray
    """True for the rows that the model hasn't seen."""
    subjects: np.ndarray | None = None
    """A number for each row's subject. If None, each row is a subject of its own."""

    @cached_property
    def units(self) -> np.ndarray:
        """Each row's unit: a number that the rows of one subject in one class share."""
        if self.subjects is None:
            return np.arange(len(self.labels))
        pairs = self.subjects.astype(np.int64) * (self.labels.max() + 1) + self.labels
        return np.unique(pairs, return_inverse=True)[1]

    @cached_property
    def shares(self) -> np.ndarray:
        """For each row, one over the number of validation rows in its unit."""
        return 1 / np.bincount(self.units, self.validating).clip(min=1)[self.units]

    def of_model(self, rows: np.ndarray, correct: np.ndarray) -> "Outcomes":
        """Return the outcomes of another model, given which of `rows` it gets `correct`."""
        every = self.correct.copy()
        every[rows] = correct
        return replace(self, correct=every)


@dataclass(frozen=True)
class Evidence:
    """The statistics of one attribute for one model, in tables of class by attribute value.

    The training rows say which cells are bias-conflicting, and the validation rows say whether the
    model does worse on those.
    """

    attribute: Attribute
    outcomes: Outcomes

    @cached_property
    def training(self) -> np.ndarray:
        """The total weight of the training rows in each cell."""
        return self._table(self.outcomes.training)

    @cached_property
    def association(self) -> float:
        return association(self.training, self._table(self.outcomes.training, 2))

    @cached_property
    def conflicting(self) -> np.ndarray:
        return conflicting_cells(self.training)

    @cached_property
    def counts(self) -> np.ndarray:
        """Two tables that count the independent observations: the right ones, then the wrong.

        A subject's rows add up to one. The sample's weights are kept, and scaled so that no subject
        counts for more than one. For the model whose errors drew the sample, and with no subjects,
        that simply counts the sampled rows.
        """
        shared = replace(self.attribute, weights=self._weights)
        tables = [shared.table(self.outcomes.labels, side) for side in self._sides]
        return np.stack(tables) / self._unit[..., None]

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of validation rows that were looked at in each cell."""
        return self._table(self.outcomes.validating, 0)

    @cached_property
    def accuracy(self) -> np.ndarray:
        """The validation accuracy in each cell, or NaN for an empty cell."""
        right, wrong = map(self._table, self._sides)
        return right / np.where(self.sizes > 0, right + wrong, np.nan)

    @cached_property
    def pair(self) -> tuple[int, int, int] | None:
        """The class with the largest gap, its worse value and its better one; or else None."""
        enough = self.sizes >= FEWEST
        if not (enough & self.conflicting)[enough.sum(axis=1) > 1].any():
            enough = self.sizes > 0
        low, high = (np.where(enough, self.accuracy, fill) for fill in (2, -1))
        gaps = np.where(enough.sum(axis=1) > 1, high.max(axis=1) - low.min(axis=1), -1)
        if gaps[label := int(gaps.argmax())] < 0:
            return None
        high[label, worse := int(low[label].argmin())] = -1
        return label, worse, int(high[label].argmax())

    @property
    def starkest(self) -> tuple[int, int, int]:
        """The class whose values differ most from the average class's in training, followed by its
        most under-represented and its most over-represented value."""
        own, present = shares(self.training), self.training.sum(axis=1) > 0
        excess = np.where(present[:, None], own - own[present].mean(axis=0), 0)
        label = int(excess.max(axis=1).argmax())
        return label, int(excess[label].argmin()), int(excess[label].argmax())

    @property
    def gap(self) -> float | None:
        if not self.pair:
            return None
        label, worse, better = self.pair
        return float(self.accuracy[label, better] - self.accuracy[label, worse])

    def interval(self) -> tuple[float, float] | None:
        """Return Jeffreys' 95% interval for the gap, or None if there is no gap to measure."""
        if not self.pair:
            return None
        label, *values = self.pair
        worse, better = self._draws(self.counts[:, label, values], self._unit[:, label, None]).T
        low, high = np.quantile(better - worse, [LEVEL / 2, 1 - LEVEL / 2])
        return float(min(low, self.gap or 0)), float(max(high, self.gap or 0))

    @cached_property
    def p_value(self) -> float:
        """The chance of so many errors on conflicting rows, if within each class the errors fell at
        random. This is the exact form of the Cochran-Mantel-Haenszel test, on one side."""
        right, wrong = self._by_side.round().astype(int)
        strata = np.c_[(right + wrong).sum(axis=1), wrong.sum(axis=1), right[:, 0] + wrong[:, 0]]
        chances = [
            hypergeom.pmf(np.arange(min(e, c) + 1), n, e, c) for n, e, c in strata if e and c
        ]
        observed = wrong[:, 0].sum()
        return float(reduce(np.convolve, chances, np.ones(1))[observed:].sum())

    @cached_property
    def accuracy_gap(self) -> float:
        """A cautious estimate of how far conflicting rows trail the aligned rows of their class.

        It is the lower quartile of the posterior, for each class and for all classes pooled,
        whichever is highest. It is -1 if no class has rows of both kinds.
        """
        sides = self._by_side
        filled = sides.sum(axis=0).all(axis=1)
        if not filled.any():
            return -1.0
        sides, units = sides[:, filled], self._unit[:, filled, None]
        pooled = sides.sum(axis=1, keepdims=True)
        unit = (sides * units).sum(axis=1, keepdims=True).clip(min=1) / pooled.clip(min=1)
        draws = np.concatenate([self._draws(sides, units), self._draws(pooled, unit)], axis=1)
        return float(np.quantile(draws[..., 1] - draws[..., 0], 0.25, axis=0).max())

    def largest_plausible_gaps(self) -> np.ndarray:
        """Return the upper end of each class's 95% interval for how far its conflicting rows trail.
        It is zero for a class that has no conflicting value, or no training rows."""
        draws = self._draws(self._by_side, self._unit[..., None])
        highest = np.quantile(draws[..., 1] - draws[..., 0], 1 - LEVEL / 2, axis=0)
        return np.where(self.conflicting.any(axis=1) & self.training.any(axis=1), highest, 0)

    def without(self, others: "Sequence[Evidence]") -> "Evidence":
        """Return the evidence without the validation rows that conflict for any of `others`."""
        labels, left = self.outcomes.labels, self.outcomes.validating.copy()
        for other in others:
            rows, codes = other.attribute.rows, other.attribute.codes
            left[rows[other.conflicting[labels[rows], codes] & (codes != UNKNOWN)]] = False
        return Evidence(self.attribute, replace(self.outcomes, validating=left))

    def of_model(self, rows: np.ndarray, correct: np.ndarray) -> "Evidence":
        """Return the evidence for another model, given which of `rows` it gets `correct`."""
        return Evidence(self.attribute, self.outcomes.of_model(rows, correct))

    def holds(self, tests: int, least_gap: float) -> bool:
        """Return whether the gap is significant among `tests` tests, and at least `least_gap`."""
        return self.p_value * tests <= LEVEL and self.accuracy_gap >= least_gap

    def detectable(self, tests: int) -> float:
        """Return the smallest gap that the validation rows could be expected to show."""
        conflicting, aligned = self._by_side.sum(axis=(0, 1))
        return detectable_gap(conflicting, aligned, self.outcomes, tests)

    @cached_property
    def _by_side(self) -> np.ndarray:
        """The counts by outcome, by class, and by whether the value is conflicting or aligned."""
        sides = self.conflicting, ~self.conflicting
        return np.stack([(self.counts * side).sum(axis=2) for side in sides], axis=2)

    @property
    def _sides(self) -> list[np.ndarray]:
        """Two masks: the validation rows that the model gets right, and those it gets wrong."""
        validating, correct = self.outcomes.validating, self.outcomes.correct
        return [validating & correct, validating & ~correct]

    @property
    def _weights(self) -> np.ndarray:
        """How many subjects each of the attribute's rows stands for."""
        return self.attribute.weights * self.outcomes.shares[self.attribute.rows]

    @cached_property
    def _unit(self) -> np.ndarray:
        """How many subjects one observation stands for, by outcome and class."""
        rows, weights, labels = self.attribute.rows, self._weights, self.outcomes.labels
        largest = np.ones((2, labels.max() + 1))
        for outcome, side in enumerate(self._sides):
            kept = side[rows] & (self.attribute.codes != UNKNOWN)
            units = self.outcomes.units[rows[kept]]
            totals = np.bincount(units, weights[kept])[units]
            np.maximum.at(largest[outcome], labels[rows[kept]], totals)
        return largest

    def _draws(self, counts: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """Draw accuracies from their posteriors, given the counts of right and wrong."""
        drawn = unit * np.random.default_rng(0).gamma(counts + 0.5, size=(DRAWS, *counts.shape))
        return drawn[:, 0] / drawn.sum(axis=1)

    def _table(self, among: np.ndarray, power: int = 1) -> np.ndarray:
        return self.attribute.table(self.outcomes.labels, among, power)


def detectable_gap(few: float, many: float, outcomes: Outcomes, tests: int) -> float:
    """Return the smallest gap that groups of these two sizes would show four times in five.

    The effect size is Cohen's h. The result is 1 if no gap would show.
    """
    if min(few, many) < 1:
        return 1.0
    usual = outcomes.correct[outcomes.validating].mean()
    h = (norm.isf(LEVEL / max(1, tests)) + norm.ppf(POWER)) * np.sqrt(1 / few + 1 / many)
    angle = np.arcsin(np.sqrt(usual)) - h / 2
    return float(usual - np.sin(angle) ** 2) if angle > 0 else 1.0


def rare_gap(size: float, outcomes: Outcomes, tests: int) -> float:
    """Return the smallest gap that `size` observations show, if a tenth of them has the value."""
    return detectable_gap(RARE * size, (1 - RARE) * size, outcomes, tests)


def sample_worth(sampled: np.ndarray, outcomes: Outcomes, questions: int) -> float:
    """Return how many independent observations the `sampled` validation rows are worth.

    A sample that is rich in errors tests a gap as well as a larger one that is drawn at random.
    """
    validating = np.flatnonzero(outcomes.validating)
    of_all, of_sample = (
        (1 / (1 + np.bincount(outcomes.correct[rows], minlength=2))).sum()
        for rows in (validating, np.intersect1d(validating, sampled))
    )
    subjects = validating if outcomes.subjects is None else outcomes.subjects[validating]
    return float(min(len(np.unique(subjects)), len(validating) / questions * of_all / of_sample))

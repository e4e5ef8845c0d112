"""What the rows say of one attribute: its tie to the class, and whether a model relies on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from debias_cli.auditing.reliance import LEVEL, Effect, balanced, correlation, effect, stratum_means
from debias_cli.data.attribute import UNKNOWN, Attribute
from debias_cli.data.groups.attributes import association, conflicting_cells, shares
from debias_cli.data.groups.groups import FEWEST

ASSOCIATED = 0.25
"""The association with the class (Cramér's V) at which an attribute goes on to be tested."""
STRONGLY_ASSOCIATED = 0.7
"""With two classes, an attribute with this association gives the class 85 times in 100."""
POWER = 0.8
DRAWS = 4000
"""The number of draws from each posterior."""
RARE = 0.1
"""The share of the rows that `rare_gap` assumes a rare value to have."""


@dataclass(frozen=True)
class Outcomes:
    """Which rows a model gets right. Each array has an entry for every row of the data."""

    labels: np.ndarray
    correct: np.ndarray
    margins: np.ndarray
    """How far the logit of the row's class leads the best other one."""
    training: np.ndarray
    validating: np.ndarray
    """True for the rows that the model hasn't seen."""
    subjects: np.ndarray | None = None
    """A number for each row's subject. If None, each row is a subject of its own."""
    learned_elsewhere: bool = False
    """Whether the model was trained on other data, whose shortcuts these rows may not have."""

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
        """Return the outcomes of another model, given which of `rows` it gets `correct`.

        No other row is evidence on it. Its margins aren't known, and are all given as zero.
        """
        every, is_scored = self.correct.copy(), np.zeros(len(self.correct), bool)
        every[rows], is_scored[rows] = correct, True
        validating = self.validating & is_scored
        return replace(self, correct=every, margins=np.zeros(len(every)), validating=validating)


@dataclass(frozen=True)
class Evidence:
    """The statistics of one attribute for one model, in tables of class by attribute value.

    The training rows say which cells are bias-conflicting. The model relies on the attribute if its
    margin is lower on those than on the rest of their class, or if it makes more errors there.

    A model that learned elsewhere may rely on something that goes with no class here. Its own
    margins then say which cells are conflicting, and the tests allow for that choice.
    """

    attribute: Attribute
    outcomes: Outcomes
    given: "Sequence[Evidence]" = ()
    """Other attributes that are held fixed, so that the tests show only what this one adds."""

    @cached_property
    def training(self) -> np.ndarray:
        """The total weight of the training rows in each cell."""
        return self._table(self.outcomes.training)

    @cached_property
    def association(self) -> float:
        return association(self.training, self._table(self.outcomes.training, 2))

    @property
    def goes_by_model(self) -> bool:
        """Whether the model's margins say which cells are conflicting, as the data can't.

        A group or a word that was found in the data isn't known to be apart from the class.
        """
        attribute = self.attribute
        is_named = attribute.source not in ("clusters", "terms") and not attribute.is_exact
        return self.outcomes.learned_elsewhere and is_named and self.association < ASSOCIATED

    @property
    def is_tied(self) -> bool:
        """Whether it goes with the class in the data, or may have done so in the model's own."""
        return self.association >= ASSOCIATED or self.goes_by_model

    @cached_property
    def excess(self) -> np.ndarray:
        """How far each value favours each class, beyond the average class."""
        if self.goes_by_model:
            return self._interaction()
        own, present = shares(self.training), self.training.sum(axis=1) > 0
        return np.where(present[:, None], own - own[present].mean(axis=0), 0)

    @cached_property
    def conflicting(self) -> np.ndarray:
        return self.excess < 0 if self.goes_by_model else conflicting_cells(self.training)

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
        excess = self.excess
        label = int(excess.max(axis=1).argmax())
        return label, int(excess[label].argmin()), int(excess[label].argmax())

    @property
    def gap(self) -> float | None:
        if not self.pair:
            return None
        label, worse, better = self.pair
        return float(self.accuracy[label, better] - self.accuracy[label, worse])

    def interval(self) -> tuple[float, float] | None:
        """Return a 95% interval for the gap, or None if there is no gap to measure."""
        if not self.pair:
            return None
        label, worse, better = self.pair
        low = self._least_gaps()
        ends = low[label, worse, better], -low[label, better, worse]
        return float(min(ends[0], self.gap or 0)), float(max(ends[1], self.gap or 0))

    def proven_gap(self, tests: int) -> float:
        """Return the largest gap that is beyond chance, if this many attributes are tested."""
        gaps = self.accuracy[:, None, :] - self.accuracy[:, :, None]
        return float(gaps.max(initial=0, where=(self._least_gaps(tests) > 0) & ~np.isnan(gaps)))

    @cached_property
    def errors(self) -> Effect:
        """How much less accurate the model is on the conflicting rows that it hasn't seen."""
        return self._effect(self.outcomes.correct, self.outcomes.validating)

    @cached_property
    def margin(self) -> Effect:
        """How much lower the model's margin is on the conflicting rows, in either split."""
        return self._effect(self.outcomes.margins, np.ones_like(self.outcomes.validating))

    @cached_property
    def reliance(self) -> float:
        """The share of the model's margin on aligned rows that the attribute accounts for.

        It is 1 if the attribute alone decides: the conflicting rows' margin is then the opposite.
        """
        usual = self._usual_margin
        return float(np.clip(self.margin.size / (2 * usual), 0, 1)) if usual > 0 else 0.0

    @cached_property
    def margin_lost(self) -> float:
        """The share of the usual margin that the conflicting rows lack, in the class where they
        lack most. It is above 1 if the model mostly gets them wrong.

        A class that has few such rows is shrunk towards no loss.
        """
        if (usual := self._usual_margin) <= 0:
            return 0.0
        breaking = self.breaks(self.attribute.rows) == 1
        rows, weights = self.attribute.rows[breaking], self.attribute.weights[breaking]
        labels, lost = self.outcomes.labels[rows], 1 - self.outcomes.margins[rows] / usual
        sizes = np.bincount(labels)[labels]
        shrunk = stratum_means(lost, labels, weights) * sizes / (sizes + FEWEST)
        return float(shrunk.max(initial=0))

    def breaks(self, rows: np.ndarray) -> np.ndarray:
        """Return 1 for each row that is bias-conflicting, 0 for an aligned one, or else UNKNOWN."""
        codes = self.attribute.at(rows)
        flags = self.conflicting[self.outcomes.labels[rows], codes]
        return np.where(codes == UNKNOWN, UNKNOWN, flags)

    def similarity(self, other: "Evidence") -> float:
        """Return the correlation, within classes, between two attributes' conflicting rows."""
        shorter = min(self.attribute, other.attribute, key=lambda each: len(each.rows))
        own, others = self.breaks(shorter.rows), other.breaks(shorter.rows)
        known = (own != UNKNOWN) & (others != UNKNOWN)
        labels = self.outcomes.labels[shorter.rows[known]]
        weights = balanced(shorter.weights[known], labels)
        return correlation(own[known], others[known], labels, weights)

    def largest_plausible_gaps(self) -> np.ndarray:
        """Return the upper end of each class's 95% interval for how far its conflicting rows trail.
        It is zero for a class that has no conflicting value, or no training rows."""
        draws = self._draws(self._by_side, self._unit[..., None])
        highest = np.quantile(draws[..., 1] - draws[..., 0], 1 - LEVEL / 2, axis=0)
        return np.where(self.conflicting.any(axis=1) & self.training.any(axis=1), highest, 0)

    def of_model(self, rows: np.ndarray, correct: np.ndarray) -> "Evidence":
        """Return the evidence for another model, given which of `rows` it gets `correct`."""
        return Evidence(self.attribute, self.outcomes.of_model(rows, correct))

    def detectable(self, tests: int) -> float:
        """Return the smallest gap that the validation rows could be expected to show."""
        conflicting, aligned = self._by_side.sum(axis=(0, 1))
        return detectable_gap(conflicting, aligned, self.outcomes, tests)

    def _effect(self, outcome: np.ndarray, among: np.ndarray) -> Effect:
        """Compare the conflicting rows with the rest of their class and split, for one outcome."""
        attribute, outcomes = self.attribute, self.outcomes
        kept = among[attribute.rows] & (attribute.codes != UNKNOWN)
        rows, subjects = attribute.rows[kept], outcomes.subjects
        strata = 2 * outcomes.labels[rows] + outcomes.training[rows]
        for other in self.given:
            strata = 3 * strata + 1 + other.breaks(rows)
        weights = balanced(attribute.weights[kept], outcomes.labels[rows])
        owners = rows if subjects is None else subjects[rows]
        found = effect(outcome[rows], self.breaks(rows), strata, weights, owners)
        if not self.goes_by_model or found.p_value >= 0.5:
            return found
        # Scheffé's test holds for any contrast of the cells, and so for the one that was picked.
        freedom = np.prod([max(1, self.training.any(axis=n).sum() - 1) for n in (0, 1)])
        return found._replace(
            p_value=float(scipy.stats.chi2.sf(scipy.stats.norm.isf(found.p_value) ** 2, freedom))
        )

    def _interaction(self) -> np.ndarray:
        """Return each cell's mean margin, less that of its class and that of its value.

        A value that is only hard, such as blur, lowers every class's margin, and so favours none.
        """
        attribute, outcomes = self.attribute, self.outcomes
        every = np.ones(len(outcomes.labels), bool)
        weighted = replace(attribute, weights=attribute.weights * outcomes.margins[attribute.rows])
        sizes, is_filled = self._table(every), self._table(every, 0) >= FEWEST
        means = np.ma.array(weighted.table(outcomes.labels, every), mask=~is_filled) / sizes
        means -= means.mean(axis=1, keepdims=True)
        return np.asarray((means - means.mean(axis=0)).filled(0))

    @cached_property
    def _usual_margin(self) -> float:
        """The mean margin of the aligned rows, with the classes weighted equally."""
        rows, weights = self.attribute.rows, self.attribute.weights
        aligned = self.breaks(rows) == 0
        even = balanced(weights[aligned], self.outcomes.labels[rows[aligned]])
        return float(even @ self.outcomes.margins[rows[aligned]])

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

    def _least_gaps(self, tests: int = 1) -> np.ndarray:
        """Return, by class, the lower limit of how far each value trails each other one.

        Each cell has Clopper and Pearson's interval, and two are combined as in Newcombe's method.
        Bonferroni's correction covers all pairs, so the limits hold for whichever one is picked.
        """
        filled = (self.sizes > 0).sum(axis=1)
        tail = LEVEL / max(2, tests * (filled * (filled - 1)).sum())
        (right, wrong), (of_right, of_wrong) = self.counts + 1e-9, self._unit[..., None]
        shares = np.stack(
            [
                scipy.stats.beta.ppf(tail, right, wrong + 1),
                right / (right + wrong),
                scipy.stats.beta.isf(tail, right + 1, wrong),
            ]
        )
        low, middle, high = shares * of_right / (shares * of_right + (1 - shares) * of_wrong)
        spread = np.hypot((middle - low)[:, None, :], (high - middle)[:, :, None])
        return middle[:, None, :] - middle[:, :, None] - spread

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
    h = (scipy.stats.norm.isf(LEVEL / max(1, tests)) + scipy.stats.norm.ppf(POWER)) * np.sqrt(
        1 / few + 1 / many
    )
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

"""Refining a hint into a probe, which finds the few rows that break a strong shortcut.

Each class has a usual value of the shortcut, and a hint is a rough guess at the rows that have
another. The likeliest of those are marked, and a ridge regression learns the value from the rows'
features, with the marked rows weighing as much as all the rest. Its leave-one-out scores mark the
rows for the next round. So the probe is drawn to what the marked rows share with the other classes,
and away from the class itself.

Some rows would be marked even if there were no shortcut: those that are merely hard. They are the
tail of their class's scores, whereas rows that break a shortcut lie apart, among the other class's.
Mislabelled rows lie apart too. So where the encoder can tell the classes by their names, what it
sees of the class is first taken out of the features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.special import expit, logit

from debias_cli.auditing.mixture import principal
from debias_cli.auditing.reliance import balanced, centred, correlation, stratum_means
from debias_cli.base.task import SINGLE_LABEL
from debias_cli.data.groups.attributes import centres_of, nearest

COMPONENTS = 200
"""The principal components that are kept of the first kind of features. Others keep a tenth."""
FLATTENING = 0.75
"""The components' lengths are raised to this power, which lets the probe read faint ones."""
OTHERS = 0.25
"""The length of every other kind of features, relative to the first."""
PENALTY = 1e-3
SHARES = (0.02, 0.03, 0.04, 0.04)
"""The share of the rows that are marked in each round. It stays small so that the marks stay pure.
How many rows break the shortcut is estimated afterwards."""
ITERATIONS = 30
SURE = 0.6
"""A row is taken to break the shortcut if it has this chance of doing so."""
DISTANCE, TRANSFER = 3.0, 1.8
"""What a shortcut needs: see `Refined`. Both rise slowly with the number of classes, since some way
of dividing many classes fits their hard rows by chance."""
TELLING = 1.0
"""The classes' names say something if they put the classes this many standard deviations apart."""
RARE = 0.15
"""A probe is trusted only if at most this share of the rows break the shortcut. Beyond that, the
few that it learns from aren't typical of them."""
MOST_HINTS = 6
"""The number of hints of each kind that are refined."""
ALIKE = 0.35
"""Two probes whose marks have this correlation measure one thing."""
TINY = 1e-9


class Hint(NamedTuple):
    """A guess at the rows that break a shortcut. Each array has an entry for every row."""

    usual: np.ndarray
    """The value that is usual in the row's class, numbered from 0."""
    other: np.ndarray
    """The value that the row has if it breaks the shortcut."""
    scores: np.ndarray
    """The higher its score, the likelier a row is to break the shortcut."""


class Refined(NamedTuple):
    """What a probe says of every row, and how far it can be trusted."""

    hint: Hint
    """The probe's own guess."""
    chances: np.ndarray
    """Each row's chance of breaking the shortcut."""
    distance: float
    """How far the rows that break it lie from the rest of their class, in standard deviations."""
    transfer: float
    """The same, for a probe that has learned only from the other classes. A variety of one class
    can lie far out too, but the other classes say nothing of it."""
    clarity: float
    """The lesser of those two, each as a share of what a shortcut needs."""

    @property
    def codes(self) -> np.ndarray:
        return np.where(self.chances > SURE, self.hint.other, self.hint.usual)


@dataclass(frozen=True)
class Refiner:
    points: np.ndarray
    labels: np.ndarray
    """Each row's class, numbered from 0 without gaps."""
    weights: np.ndarray
    doubts: np.ndarray
    """How little the checkpoint believes in each row's class, as a standard score."""

    @classmethod
    def of(
        cls,
        views: Sequence[np.ndarray],
        labels: np.ndarray,
        weights: np.ndarray,
        doubts: np.ndarray,
        zero_shot: np.ndarray | None = None,
    ) -> "Refiner":
        """`zero_shot` says how well the name of each of the rows' classes describes each row."""
        labels = np.unique(labels, return_inverse=True)[1]
        points, weights = joined(views), balanced(weights, labels)
        if zero_shot is not None:
            points = _without_class(points, zero_shot, labels, weights)
        return cls(points, labels, weights, doubts)

    def probes(self, attributes: Sequence[np.ndarray], sure: Sequence[np.ndarray]) -> list[Refined]:
        """Refine the doubts, the most promising `attributes`, and the first of the `sure` ones.

        Each attribute is given as its scores: see `hint`. The clearest probe comes first, and one
        that measures the same thing as a clearer one is left out.
        """
        promising = sorted(map(self.hint, attributes), key=lambda each: -each[1])[:MOST_HINTS]
        hints = [
            hint
            for hint, promise in (*promising, *map(self.hint, sure[:MOST_HINTS]))
            if promise > 0
        ]
        found = [self.refined(hint) for hint in (self.doubted(), *hints)]
        kept: list[Refined] = []
        for each in sorted(found, key=lambda each: (-min(each.clarity, 1), -each.distance)):
            likenesses = (
                correlation(each.chances, k.chances, self.labels, self.weights) for k in kept
            )
            if max(likenesses, default=0) < ALIKE:
                kept.append(each)
        return kept

    def doubted(self) -> Hint:
        """Return the hint of the rows that the checkpoint and a probe of the class doubt most."""
        own = judged(left_out(self.points, self.labels, self.weights), self.labels)
        return own._replace(scores=self._standard(own.scores) + self.doubts)

    def hint(self, scores: np.ndarray) -> tuple[Hint, float]:
        """Return the hint that an attribute gives, and a number for how promising it is.

        `scores` has a column for each of the attribute's values. The classes are divided into two
        sides, along the direction in which their mean scores differ most.
        """
        means = stratum_means(scores - self.weights @ scores, self.labels, self.weights)
        means = means[np.unique(self.labels, return_index=True)[1]]
        axis = np.linalg.svd(means, full_matrices=False)[2][0]
        places = np.outer(means @ axis, [-1, 1])
        usual = nearest(places, centres_of(places))[self.labels]
        along = scores @ axis
        apart = stratum_means(along, usual, self.weights)
        spread = np.sqrt(self.weights @ centred(along, self.labels, self.weights) ** 2)
        away = self._standard(along * (1 - 2 * usual))
        promise = np.ptp(apart) / max(spread, TINY) * (self.weights @ (away * self.doubts))
        return Hint(usual, 1 - usual, away + self.doubts / 2), float(promise)

    def refined(self, hint: Hint) -> Refined:
        # Classes with the same usual value are laid over each other, so that no probe can use what
        # tells them apart.
        points = self._within + stratum_means(self.points, hint.usual, self.weights)
        for share in SHARES:
            marked = self._highest(hint, share)
            values = np.where(marked, hint.other, hint.usual)
            weights = balanced(self.weights, 2 * hint.usual + marked)
            hint = judged(left_out(points, values, weights, hint.usual.max() + 1), hint.usual)
        return self._measured(hint)

    def _measured(self, hint: Hint) -> Refined:
        """Fit two Gaussians to the scores: one for each class, and one at a distance from it."""
        weights, chances = self.weights, 1.0 * self._highest(hint, SHARES[-1])
        for _ in range(ITERATIONS):
            priors = stratum_means(chances, hint.usual, weights).clip(1e-3, 0.5)
            means = stratum_means(hint.scores, self.labels, weights * (1 - chances) + TINY)
            offsets = hint.scores - means
            shift = (weights * chances) @ offsets / max(weights @ chances, TINY)
            variance = max(weights @ (offsets**2 - chances * shift**2), TINY)
            chances = expit(logit(priors) + shift * (offsets - shift / 2) / variance)
        distance, transfer = float(shift / np.sqrt(variance)), self._transfer(hint, chances)
        clarity = min(distance / DISTANCE, transfer / TRANSFER)
        clarity /= np.log2(self.labels.max() + 1) ** 0.25
        return Refined(hint, chances, distance, transfer, clarity * (weights @ chances <= RARE))

    def _transfer(self, hint: Hint, chances: np.ndarray) -> float:
        """Return how far out the marked rows lie, on what only the other classes' marks teach."""
        moves = np.eye(hint.usual.max() + 1)
        moves = (self.weights * (chances > SURE))[:, None] * (moves[hint.other] - moves[hint.usual])
        taught, scores = self._whitened.T @ moves, np.empty_like(moves)
        for label in range(self.labels.max() + 1):
            rows = self.labels == label
            scores[rows] = (own := self._whitened[rows]) @ (taught - own.T @ moves[rows])
        rows = np.arange(len(scores))
        away = self._standard(scores[rows, hint.other] - scores[rows, hint.usual])
        marked = self.weights * (chances > SURE)
        return float(marked @ away / max(marked.sum(), TINY))

    def _highest(self, hint: Hint, share: float) -> np.ndarray:
        """Mark the highest scores among the rows of each usual value, up to a share of those."""
        order = np.lexsort((-hint.scores, hint.usual))
        parts = (self.weights / np.bincount(hint.usual, self.weights)[hint.usual])[order]
        marked = np.empty(len(order), bool)
        marked[order] = np.cumsum(parts) - parts / 2 - hint.usual[order] <= share
        return marked

    def _standard(self, scores: np.ndarray) -> np.ndarray:
        return standard_scores(scores, self.labels, self.weights)

    @cached_property
    def _within(self) -> np.ndarray:
        return centred(self.points, self.labels, self.weights)

    @cached_property
    def _whitened(self) -> np.ndarray:
        variances, axes = np.linalg.eigh((self._within.T * self.weights) @ self._within)
        return self._within @ axes / np.sqrt(variances + PENALTY)


def joined(views: Sequence[np.ndarray]) -> np.ndarray:
    """Join several kinds of features of the same rows, the most informative kind first."""
    parts = []
    for place, view in enumerate(views):
        part = principal(view, COMPONENTS // (10 if place else 1))
        part *= np.linalg.norm(part, axis=0).clip(min=TINY) ** (FLATTENING - 1)
        length = max(TINY, np.linalg.norm(part) / np.sqrt(len(part)))
        parts.append(part / length * (OTHERS if place else 1))
    return np.hstack(parts)


def standardised(features: np.ndarray) -> np.ndarray:
    """Scale each feature to about unit variance, but leave small one that only rounding varies."""
    mean = features.mean(axis=0)
    return (features - mean) / (features.std(axis=0) + 0.05 * abs(mean) + 1e-6)


def standard_scores(values: np.ndarray, strata: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the values in standard deviations from the mean of their stratum."""
    values = centred(values, strata, weights)
    return values / np.sqrt(stratum_means(values**2, strata, weights) + TINY**2)


def _without_class(
    points: np.ndarray, zero_shot: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Regress the zero-shot scores out of the points, unless they don't tell the classes apart.

    The regression is fitted within the classes, where a shortcut hardly varies, so that stays in.
    """
    scores = zero_shot - weights @ zero_shot
    scores -= scores.mean(axis=1, keepdims=True)
    own = scores[np.arange(len(labels)), labels]
    if 2 * weights @ own <= TELLING * np.sqrt(weights @ centred(own, labels, weights) ** 2):
        return points
    roots = np.sqrt(weights)[:, None]
    given, wanted = (roots * centred(each, labels, weights) for each in (scores, points))
    return points - scores @ np.linalg.lstsq(given, wanted, rcond=1e-4)[0]


def left_out(
    points: np.ndarray, values: np.ndarray, weights: np.ndarray, count: int = 0
) -> np.ndarray:
    """Return each row's score for each value, from a ridge regression on all the other rows."""
    points = np.c_[points, np.ones(len(points))]
    wanted, weighted = np.eye(count or values.max() + 1)[values], points.T * weights
    solved = solve(weighted @ points + PENALTY * np.eye(len(weighted)), weighted, assume_a="pos")
    leverages = np.einsum("ij,ji->i", points, solved)[:, None]
    return (points @ (solved @ wanted) - leverages * wanted) / (1 - leverages)


def judged(scores: np.ndarray, usual: np.ndarray) -> Hint:
    """Return the hint that a probe gives: how far the best other value leads the usual one."""
    is_usual = usual[:, None] == np.arange(scores.shape[1])
    other = np.where(is_usual, -np.inf, scores).argmax(axis=1)
    return Hint(usual, other, -SINGLE_LABEL.margin(scores, usual))

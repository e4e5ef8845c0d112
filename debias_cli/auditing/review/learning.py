"""Learning an attribute from a few dozen sorted examples, and reading it in all the other rows.

Most rows have the value that is usual in their class, so they teach too. A ridge regression learns
from them and from the examples, and a mixture of two Gaussians turns its leave-one-out scores into
each row's chance of having another value. The surest of those rows join the next round.

Most rows can't tell the attribute from the class, so the regression learns some of each. An
attribute of the vocabulary knows nothing of the class, and joins in if it agrees with the examples.

No checkpoint takes part, so an entry means the same for every model.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from debias_cli.auditing.refining import (
    PENALTY,
    TINY,
    Hint,
    judged,
    left_out,
    standard_scores,
)
from debias_cli.auditing.reliance import balanced, centred, stratum_means
from debias_cli.data.attribute import UNKNOWN

ROUNDS, ITERATIONS = 3, 30
TEACHES = 0.9
"""A row teaches the next round that it has an unusual value if it has this chance of that."""
LIKELY = 0.2
"""For a repair, a row has an unusual value if it has this chance of it. The surest such rows are
hardest for any model, and a repair that sees only those turns against the class's evidence."""
POOLED = 50
"""A class's share of unusual rows is pulled towards the overall one, as if by this many rows."""
INTERCEPT = 0.5
"""The length of the feature that stands for a row's class, where its looks have a length of 1."""
DRIFT = 0.1
"""How far the first guess may lean to one value by chance, since it rests on so few examples."""
WORDS_WORTH = 10
"""The number of examples that weigh as much as an entry's words."""
AGREEING = 0.5
"""How much a reading that surely agrees with the examples weighs, beside the regression."""


class Learned(NamedTuple):
    """What is known of each row."""

    usual: np.ndarray
    """The value that is usual in the row's class."""
    other: np.ndarray
    """The value that the row has if it hasn't that one."""
    chances: np.ndarray
    """The row's chance of having the other value."""

    def codes(self, likely: float) -> np.ndarray:
        return np.where(self.chances > likely, self.other, self.usual)

    def reliability(self, among: np.ndarray) -> float:
        """Return the share of the variance in having an unusual value that the chances explain."""
        chances = self.chances[among]
        if not (unexplained := chances @ (1 - chances)):
            return 1.0
        return float(chances.var() / (chances.var() + unexplained / len(chances)))


def learned(
    points: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    answers: np.ndarray,
    teaching: np.ndarray,
    words: np.ndarray | None = None,
    readings: np.ndarray | None = None,
) -> Learned:
    """Read an attribute in rows with these features, of which some have `answers`.

    An answer is the number of a value, or UNKNOWN. Only the `teaching` rows are learned from, and
    the others may follow the shortcut more or less often than those. `words` has each row's score
    for each value, if the attribute is described in words too. Each column of `readings` has the
    rows' scores for some other attribute, which may be this one by another name.
    """
    labels, known = np.unique(labels, return_inverse=True)[1], answers != UNKNOWN
    weights = balanced(weights, 2 * labels + teaching)
    own = weights * np.where(teaching, 1, TINY)
    first = _from_answers(points, labels, answers) if words is None else words
    first, count = stratum_means(first, labels, own), first.shape[1]
    first -= (own @ first / own.sum() - 1 / count).clip(-DRIFT, DRIFT) * (words is None)
    # A class with few examples is also placed by what all the rows teach at that first guess.
    values = np.where(known, answers, first.argmax(axis=1))
    laid, shares = _lesson(points, labels, own, values, first.argmax(axis=1), known)
    second = stratum_means(_ridge(laid, values, shares, points, count), labels, own)
    usual = (first + second).argmax(axis=1)
    values, trust = np.where(known, answers, usual), WORDS_WORTH / (WORDS_WORTH + known.sum())
    agreeing = 0.0 if readings is None else _agreeing(readings, answers, labels, own, count)
    for _ in range(ROUNDS):
        laid, shares = _lesson(points, labels, own, values, usual, known)
        scores = left_out(laid, values, shares, count)
        scores += AGREEING * agreeing * centred(scores, labels, own).std()
        if words is not None:
            scores += trust / (1 - trust + TINY) * words * scores.std() / max(words.std(), TINY)
        hint = judged(scores, usual)
        hint = hint._replace(other=np.where(known & (answers != usual), answers, hint.other))
        chances = _chances(hint, labels, weights, answers, teaching)
        values = np.where((chances > TEACHES) & teaching, hint.other, usual)
    return Learned(usual, hint.other, chances)


def _agreeing(
    readings: np.ndarray, answers: np.ndarray, labels: np.ndarray, weights: np.ndarray, count: int
) -> np.ndarray:
    """Return each row's score for each value, by the readings that explain the examples.

    This is Bayesian model averaging over regressions on one reading each, with Zellner's prior. The
    scores' deviation within a class is the chance that any reading explains the examples.
    """
    known, size = answers != UNKNOWN, (answers != UNKNOWN).sum()
    given, wanted = (e - e.mean(axis=0) for e in (readings[known], np.eye(count)[answers[known]]))
    squares = (given**2).sum(axis=0).clip(min=TINY**2)
    slopes = given.T @ wanted / squares[:, None]
    unexplained = 1 - (slopes**2).sum(axis=1) * squares / max((wanted**2).sum(), TINY)
    evidence = ((size - 2) * np.log1p(size) - (size - 1) * np.log1p(size * unexplained)) / 2
    chances = softmax(np.r_[evidence, np.log(len(evidence))])[:-1]
    scores = (readings - readings.mean(axis=0)) @ (slopes * chances[:, None])
    return np.asarray(chances.sum() * scores / max(centred(scores, labels, weights).std(), TINY))


def _lesson(
    points: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    usual: np.ndarray,
    known: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and the weights from which a probe should learn these values.

    Classes with the same usual value are laid over each other, so that it can't use what tells them
    apart. The unusual rows weigh as much as the usual ones, and the examples as much as the rest.
    """
    typical, cells = weights * np.where(values == usual, 1, TINY), 2 * usual + (values != usual)
    laid = points - stratum_means(points, labels, typical) + stratum_means(points, usual, typical)
    return laid, balanced(balanced(np.where(known, 1, weights), 2 * cells + known), cells)


def _from_answers(points: np.ndarray, labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Return each row's score for each value, from a ridge regression on the examples alone.

    Each class has an intercept of its own, so that its examples can overrule its looks.
    """
    known, classes = answers != UNKNOWN, np.eye(labels.max() + 1)[labels]
    points, even = np.c_[points, INTERCEPT * classes], balanced(1.0 * known[known], answers[known])
    return _ridge(points[known], answers[known], even / 10, points, answers.max() + 1)


def _ridge(
    taught: np.ndarray, values: np.ndarray, weights: np.ndarray, points: np.ndarray, count: int
) -> np.ndarray:
    """Fit a ridge regression to the `taught` rows, and return each point's score for each value."""
    from sklearn.linear_model import Ridge

    ridge = Ridge(PENALTY).fit(taught, np.eye(count)[values], weights)
    return np.asarray(ridge.predict(points))


def _chances(
    hint: Hint, labels: np.ndarray, weights: np.ndarray, answers: np.ndarray, teaching: np.ndarray
) -> np.ndarray:
    """Fit two Gaussians to the scores: one for each class, and one at a distance from it."""
    known, strata = answers != UNKNOWN, 2 * labels + teaching
    given, own = answers != hint.usual, weights * np.where(teaching, 1, TINY)
    sizes = np.bincount(strata)[strata]
    chances = np.where(known, given, standard_scores(hint.scores, labels, own) > 1).astype(float)
    for _ in range(ITERATIONS):
        of_class, overall = (stratum_means(chances, by, weights) for by in (strata, teaching))
        priors = ((sizes * of_class + POOLED * overall) / (sizes + POOLED)).clip(1e-3, 1 - 1e-3)
        offsets = hint.scores - stratum_means(hint.scores, labels, own * (1 - chances + TINY))
        # The tail of a class would draw the second Gaussian in, so the examples hold it out.
        shifts = (by @ offsets / max(by.sum(), TINY) for by in (own * chances, known & given))
        shift = max(0.0, *shifts)
        squares = (1 - chances) * offsets**2 + chances * (offsets - shift) ** 2
        variance = max(own @ squares / own.sum(), TINY)
        chances = expit(logit(priors) + shift * (offsets - shift / 2) / variance)
        chances = np.where(known, given, chances)
    return chances

"""Finding sub-populations within the classes, with a mixture of two Gaussians.

A row's features are modelled as its class's mean, plus a shift if it belongs to the sub-population,
plus Gaussian noise. The shift and the noise are the same in every class, but each class has its own
share of members. So the model looks for one thing that varies apart from the class.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from debias_cli.auditing.reliance import balanced, centred, stratum_means

COMPONENTS = 40
"""The principal components that are kept of the first kind of features. Others keep a third."""
ROWS_PER_COMPONENT = 16
"""A small sample keeps fewer components, since any rows can be split in enough dimensions."""
ITERATIONS = (6, 30)
"""The iterations after which the groups are taken. A varied group, such as stickers of several
colours, is whole at the first, but may have shrunk to its tightest part by the second."""
LEAST_VARIANCE = 0.02
"""Features have about unit variance, and a direction with less than this isn't whitened up."""
PURE = 0.02
"""A class with less than this share of one kind of row is taken to have only the other."""
TINY = 1e-3
WINDOW = 0.15
"""The half-width in which density is counted, as a share of the distance between the two modes."""


class Separation(NamedTuple):
    """How clearly two groups of rows are two kinds of thing, and not the two ends of a range."""

    distance: float
    """The distance between their means, in standard deviations. Half of a Gaussian gives 2.7."""
    valley: float
    """The density midway between them, as a share of that at the rarer group's mean. It is over 1
    for the tail of a skewed distribution, however far out that tail lies."""


@dataclass(frozen=True)
class Space:
    """The features of some rows, less the mean of their class, and whitened."""

    points: np.ndarray
    centres: np.ndarray
    """For each row, the mean of its class, on the same axes."""
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, views: Sequence[np.ndarray], labels: np.ndarray, weights: np.ndarray) -> "Space":
        """Join several kinds of features of the same rows, the most informative kind first."""
        most = min(COMPONENTS, (len(labels) - len(np.unique(labels))) // ROWS_PER_COMPONENT)
        parts = [principal(view, most // (3 if place else 1)) for place, view in enumerate(views)]
        weights = balanced(weights, labels)
        joined = np.hstack([np.empty((len(labels), 0)), *parts])
        points = centred(joined, labels, weights)
        variances, axes = np.linalg.eigh((points.T * weights) @ points)
        kept = variances > LEAST_VARIANCE
        whitening = axes[:, kept] / np.sqrt(variances[kept])
        return cls(points @ whitening, (joined - points) @ whitening, labels, weights)

    def independent_components(self) -> np.ndarray:
        """Return starts for `fit`: for each independent component, the rows in its longer tail."""
        from sklearn.decomposition import FastICA

        if self.points.shape[1] < 2:
            return self.points > 0
        with warnings.catch_warnings(action="ignore"):  # a start needn't have converged
            found = FastICA(whiten=False, max_iter=60, random_state=0).fit_transform(self.points)
        return found * np.sign((found**3).mean(axis=0)) > 0.7

    def fit(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit the mixture by expectation-maximisation, once from each column of memberships.

        Return, with a column for each group, each row's membership and its position on a scale
        from 0, at the mean of the other rows, to 1, at the mean of the members.
        """
        points, weights, chances = self.points, self.weights, starts.astype(float)
        taken = []
        for done in range(1, max(ITERATIONS) + 1):
            priors = stratum_means(chances, self.labels, weights).clip(TINY, 1 - TINY)
            variances = weights @ (priors * (1 - priors))
            shifts = (points.T * weights) @ (chances - priors) / variances
            squares = (shifts**2).sum(axis=0).clip(min=1e-12)
            priors = self._sided(priors, self.centres @ shifts / squares)
            positions = points @ shifts / squares + priors
            precisions = squares / (1 - variances * squares).clip(min=TINY)
            chances = expit(logit(priors) + precisions * (positions - 0.5))
            taken += [(chances > 0.5, positions)] if done in ITERATIONS else []
        members, places = (np.hstack(parts) for parts in zip(*taken, strict=True))
        return members, places

    def _sided(self, priors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Put a class whose rows are all of one kind on the side that its mean lies nearer to.

        The likelihood is the same on either side, since each class has a mean of its own.
        """
        mixed = self.weights[:, None] * priors * (1 - priors)
        is_inside = offsets + (mixed * (priors - offsets)).sum(axis=0) / mixed.sum(axis=0) > 0.5
        is_misplaced = abs(priors - is_inside) > 1 - PURE
        return np.where(is_misplaced, 1 - priors, priors)

    def separation(self, members: np.ndarray) -> Separation:
        """Measure two groups along the discriminant between them, leaving each row out of it."""
        points, weights = self.points, self.weights
        priors = stratum_means(members, self.labels, weights)
        within, leverages = members - priors, (points**2).sum(axis=1) * weights
        fitted = points @ ((points.T * weights) @ within)
        left_out = (fitted - leverages * within) / (1 - leverages).clip(min=TINY)
        if (covariance := weights @ (left_out * within)) <= 1e-12:
            return Separation(0.0, 1.0)
        positions = priors + left_out * (weights @ within**2) / covariance
        noise = np.sqrt(weights @ (positions - members) ** 2)
        low, middle, high = (weights @ (abs(positions - at) < WINDOW) for at in (0, 0.5, 1))
        return Separation(1 / max(noise, TINY), middle / max(min(low, high), 1e-12))


def class_distance(features: np.ndarray, labels: np.ndarray, codes: np.ndarray) -> float:
    """Return how far apart the classes lie among rows of one value, in standard deviations.

    It is measured along a ridge regression of the class on the features and the value, which leaves
    each row out. It is near zero if the features show nothing of the class but that value.
    """
    points = principal(features, min(128, len(labels) // 4))
    points /= max(points.std(axis=0).max(initial=0), 1e-12)
    even, answers = np.ones(len(labels)), 1.0 * (labels[:, None] == np.unique(labels))
    points, wanted = centred(points, codes, even), centred(answers, codes, even)
    solved = points @ np.linalg.inv(points.T @ points + 0.02 * len(points) * np.eye(len(points.T)))
    leverages = (solved * points).sum(axis=1, keepdims=True)
    scores = (solved @ (points.T @ wanted) - leverages * wanted) / (1 - leverages)
    slope = (scores * wanted).sum() / max((wanted**2).sum(), 1e-12)
    return float(slope / max((scores - slope * wanted).std(), 1e-12))


def principal(features: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` principal components of the features."""
    from sklearn.utils.extmath import randomized_svd

    if (count := min(count, *features.shape)) < 1:
        return np.empty((len(features), 0))
    axes, lengths, _ = randomized_svd(features - features.mean(axis=0), count, random_state=0)
    return (axes * lengths).astype(float)

"""The audit's statistical model: a comparison of two groups of rows within strata.

The outcome is regressed on the stratum and on whether a row breaks the shortcut, by weighted least
squares. The test is the score test of that slope, with a sandwich variance that is clustered by
subject. With equal weights and independent rows, it is the Cochran-Mantel-Haenszel test in its
form for a mean score, but for the estimate of the variance. See Boos, "On generalized score tests"
(The American Statistician, 1992).

The sandwich is too small if a few flagged rows happen to agree, as they often do in a class that is
mostly wrong. So the variance is at least what the spread of the whole stratum implies.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy.sparse import csc_array

LEVEL = 0.05
"""The significance level."""


class Effect(NamedTuple):
    """How much lower an outcome is on the flagged rows than on the others of their stratum."""

    size: float = 0.0
    p_value: float = 1.0
    """The one-sided p-value, which isn't corrected for the number of tests."""
    explained: float = 0.0
    """The standard deviation of the part of the outcome that the flag explains."""


def effect(
    outcomes: np.ndarray,
    flags: np.ndarray,
    strata: np.ndarray,
    weights: np.ndarray,
    subjects: np.ndarray,
) -> Effect:
    """Compare the flagged rows with the others. Each array has an entry for each row.

    Boolean outcomes get a correction for continuity, of half a flagged row.
    """
    step = weights[flags > 0].mean() / 2 if outcomes.dtype == bool and flags.any() else 0
    flags, outcomes = (centred(each, strata, weights) for each in (flags, outcomes))
    owners = np.unique(subjects, return_inverse=True)[1]
    scores = np.bincount(owners, -weights * flags * outcomes)
    if np.allclose(scores, 0, atol=1e-9 * weights.max(initial=0)):
        return Effect()
    size = scores.sum() / (weights @ flags**2)
    deviations = stratum_means(outcomes**2, strata, weights**2) ** 0.5
    usual = np.bincount(owners, weights * flags * deviations)
    p_value = scipy.stats.norm.sf(
        (scores.sum() - step) / max(np.linalg.norm(scores), np.linalg.norm(usual))
    )
    spread = np.sqrt(np.average(flags**2, weights=weights))
    return Effect(float(size), float(p_value), float(size * spread))


def correlation(
    one: np.ndarray, other: np.ndarray, strata: np.ndarray, weights: np.ndarray
) -> float:
    """Return the weighted correlation of two variables within the strata."""
    one, other = (centred(each, strata, weights) * np.sqrt(weights) for each in (one, other))
    return float(one @ other / max(1e-12, np.linalg.norm(one) * np.linalg.norm(other)))


def centred(values: np.ndarray, strata: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Subtract from each row the weighted mean of its stratum."""
    return values - stratum_means(values, strata, weights)


def stratum_means(values: np.ndarray, strata: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each row's stratum. `values` may have several columns."""
    numbers, kinds = pd.factorize(strata)
    shares = weights / np.bincount(numbers, weights)[numbers]
    columns = shares, numbers, np.arange(len(numbers) + 1)
    return (csc_array(columns, (len(kinds), len(numbers))) @ values)[numbers]


def balanced(weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Scale the weights so that they sum to one, and so that each class has an equal total."""
    return weights / np.bincount(labels, weights)[labels] / max(1, len(np.unique(labels)))

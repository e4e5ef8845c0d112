"""The exact sign test, which is McNemar's test when two models answer the same examples."""

import numpy as np
import scipy
from numpy.typing import ArrayLike


def sign_test(wins: ArrayLike, trials: ArrayLike) -> np.ndarray:
    """Return the one-sided p-value: the chance of at least so many wins with a fair coin."""
    return np.asarray(scipy.stats.binom.sf(np.subtract(wins, 1), trials, 0.5))

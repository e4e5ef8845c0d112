"""How much of the shortcut to subtract from a model's logits, judged by its margins.

A validation split may hold only a dozen rows that break the shortcut, and their accuracy is too
noisy to choose by. Their margins say more. So each class's margins are taken to be Gaussian, with a
lower mean on those rows, and the head is moved to where the worst group is expected to do best.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

POOLED = 30
"""Each class's gap and variance are shrunk towards those of all classes, as if by this many rows.
That also gives a gap to a class in which no row breaks the shortcut."""
TINY = 1e-9


class Margins(NamedTuple):
    """A model of the margins, with an entry for each class."""

    worst: np.ndarray
    """The expected mean margin of the class's worse group."""
    deviations: np.ndarray
    sizes: np.ndarray

    @classmethod
    def fitted(cls, margins: np.ndarray, labels: np.ndarray, breaks: np.ndarray) -> "Margins":
        """Fit the model, where `labels` are numbered from 0 without gaps."""
        sizes = np.bincount(labels)
        shares, means = (np.bincount(labels, each) / sizes for each in (breaks, margins))
        known = sizes * shares * (1 - shares)  # the number of rows that a class's gap is worth
        totals = np.bincount(labels, (breaks - shares[labels]) * margins)
        gaps = (totals + POOLED * totals.sum() / max(known.sum(), TINY)) / (known + POOLED)
        aligned = means - shares * gaps
        squares = (margins - aligned[labels] - breaks * gaps[labels]) ** 2 + TINY
        variances = (np.bincount(labels, squares) + POOLED * squares.mean()) / (sizes + POOLED)
        errors = np.sqrt(variances / max(known.sum(), 1))
        shortfalls = errors * scipy.stats.norm.pdf(gaps / errors) - gaps * scipy.stats.norm.cdf(
            -gaps / errors
        )
        return cls(aligned - shortfalls, np.sqrt(variances), sizes)

    @property
    def level(self) -> float:
        """The worst groups' margin in standard deviations, once the classes are evened out."""
        return float(self.worst.sum() / self.deviations.sum())

    @property
    def shifts(self) -> np.ndarray:
        """The shift of each class's logit that evens out the classes.

        The shifts are shrunk by as much of their variance as chance would explain, so that a class
        with few rows hardly moves.
        """
        even = (self.level * self.deviations - self.worst) / 2
        noise = self.deviations**2 / (4 * self.sizes)
        signal = max(0, (even**2 - noise).mean())
        return np.asarray(even * signal / (signal + noise))


def levelled(
    margins_after: Callable[[float], np.ndarray],
    amounts: np.ndarray,
    labels: np.ndarray,
    breaks: np.ndarray,
    share: float = 1.0,
) -> tuple[float, np.ndarray]:
    """Return a `share` of the best of the `amounts`, and a shift for each class in `labels`."""
    numbers = np.unique(labels, return_inverse=True)[1]

    def fitted(amount: float) -> Margins:
        return Margins.fitted(margins_after(amount), numbers, 1.0 * breaks)

    amount = share * float(max(amounts, key=lambda each: fitted(each).level))
    return amount, fitted(amount).shifts

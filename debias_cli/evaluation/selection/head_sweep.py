"""Evening out the groups with two moves of the head, and the trade-off with accuracy.

One move shifts each class's logit. The other subtracts what the embedding says of the shortcut.
The validation rows choose only how far each goes.

The margins give a first answer: see `levelling`. Accuracy corrects it, where there are enough rows
for that to gain more than chance would. But accuracy can't say how much to subtract if a class
lacks the rows that break the shortcut, since adding the shortcut back would then cost nothing. Nor
can it on rows that the checkpoint was trained on.

Where the groups are unreliable, the rows that seem to break the shortcut are largely the class's
own hard ones, and evening those out would undo the classifier. So the moves are shrunk.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import expit

from debias_cli.data.groups.groups import FEWEST
from debias_cli.evaluation.selection.levelling import Margins, levelled
from debias_cli.evaluation.selection.score import Validation

POINTS = 21
"""The number of points on a trade-off."""
RIVALS = 4
"""The search compares a row's own class with this many others, those with the highest logits."""
PULL = 1e-3
"""The weight of the L2 penalty on a move."""
BLUR = 0.25
"""The width of the sigmoid that makes a row partly right, in standard deviations of the margins."""
STARTS = (0, 0.5, 1, 1.5, 2)
"""The amounts of the shortcut to subtract that are tried as starts for the search."""
FURTHEST = 3
"""The bound on each part of a move, in standard deviations of the margins."""
AMOUNTS = np.linspace(-1, FURTHEST, 81)
"""The amounts that levelling tries. Training can overshoot, so some add the shortcut back."""

Score = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""A function from how right each row is to a score, and to its gradient."""


class Direction(NamedTuple):
    """A linear map from an embedding to a change of the logits."""

    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def none(cls, features: int, classes: int) -> "Direction":
        return cls(np.zeros((classes, features)), np.zeros(classes))


class TradeOff(NamedTuple):
    """Moves of the head, from the most even over the groups to the most accurate.

    At each point, a class's logit gains `scale * (weight @ embedding) + bias`.
    """

    weight: np.ndarray
    scale: np.ndarray
    bias: np.ndarray
    correct: np.ndarray
    """Whether each point gets each validation row right."""


def trade_off(
    logits: np.ndarray,
    embeddings: np.ndarray,
    direction: Direction,
    validation: Validation,
    are_seen: bool = False,
    even: np.ndarray | None = None,
) -> TradeOff:
    """Return the moves of the head that trade even groups against accuracy.

    Each question (a label of a multi-label model, or else the whole task) has moves of its own. A
    question whose rows are all of one class has none. Where `even` has numbers, they are the shifts
    of the logits at the first point.
    """
    task, labels, classes = validation.groups.task, validation.groups.labels, logits.shape[1]
    scale, shift = np.zeros((2, POINTS, classes))
    correct = np.tile(task.correct(logits, labels), (POINTS, 1))
    for rows in task.parts(labels):
        if np.ptp(labels[rows]):
            (own,) = task.same_question(labels[rows[:1]], np.arange(classes))
            shortcut = own * (embeddings[rows] @ direction.weight.T + direction.bias)
            part = validation.where(rows)
            moves = Moves(task.contested(logits[rows], labels[rows]), shortcut, part)
            given = None if even is None or np.isnan(even[own]).any() else np.where(own, even, 0)
            scales, shifts, correct[:, rows] = _points(moves, are_seen, given)
            scale, shift = scale + own * scales[:, None], shift + shifts
    return TradeOff(direction.weight, scale[..., None], shift + scale * direction.bias, correct)


def even_shift(logits: np.ndarray, validation: Validation) -> np.ndarray:
    """Return the shift of each class's logit that evens out the classes' margins."""
    task, labels, shift = validation.groups.task, validation.groups.labels, 0.0 * logits[0]
    for rows in task.parts(labels):
        present, numbers = np.unique(labels[rows], return_inverse=True)
        margins = task.margin(logits[rows], labels[rows])
        shift[present] = Margins.fitted(margins, numbers, np.zeros(len(rows))).shifts
    return shift


def _points(
    moves: "Moves", are_seen: bool, given: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each point's scale for the shortcut, its class shifts, and the rows it gets right."""
    logits, shortcut, validation = moves.logits, moves.shortcut, moves.validation
    labels = validation.groups.labels

    def correct(move: np.ndarray) -> np.ndarray:
        scale, shift = moves.in_logits(move)
        return validation.groups.task.correct(logits + scale * shortcut + shift, labels)

    by_margin = shortcut.any() and (are_seen or validation.scarcest()[1] < FEWEST)
    start = moves.levelling() if shortcut.any() else np.zeros(1 + logits.shape[1])
    if are_seen:  # a rare class's rows are the easiest once they are memorised
        start[1:] = 0
    even = moves.best(validation.smooth_score, start[0] if by_margin else None)
    # James and Stein's shrinkage: a move that gains no more than chance would isn't made.
    gain = validation.score(correct(even)) - validation.score(unmoved := correct(start))
    chance = validation.standard_error(unmoved) * np.sqrt(len(np.unique(labels)) / 2)
    kept = moves.trust * (1 - (chance / gain) ** 2 if gain > chance else 0)
    even = start + kept * (even - start)
    even = even if given is None else moves.of_shift(given)
    accurate = moves.best(lambda right: (right.mean(), np.full(len(right), 1 / len(right))))
    points = np.linspace(even, accurate, POINTS)
    scales, shifts = map(np.array, zip(*map(moves.in_logits, points), strict=True))
    return scales, shifts, np.stack([*map(correct, points)])


@dataclass(frozen=True)
class Moves:
    """The search for a move: how much of the shortcut to subtract, then a shift for each class."""

    logits: np.ndarray
    shortcut: np.ndarray
    validation: Validation

    @property
    def trust(self) -> float:
        """The share of a move that is made. Both its direction and its size rest on the groups."""
        return self.validation.groups.reliability**2

    def in_logits(self, move: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the move as a factor on the shortcut's logits, and a shift of each logit."""
        return -move[0] * self._spread / self._strength, move[1:] * self._spread

    def of_shift(self, shift: np.ndarray) -> np.ndarray:
        """Return the move that only shifts the logits by so much."""
        return np.r_[0, shift / self._spread]

    def levelling(self) -> np.ndarray:
        """Return the move after which the worst group's margins are expected to be highest."""
        groups, (_, logits, shortcut) = self.validation.groups, self._contenders

        def margins(amount: float) -> np.ndarray:
            moved = logits - amount * self._spread / self._strength * shortcut
            return np.asarray(moved[:, 0] - moved[:, 1:].max(axis=1))

        amounts = AMOUNTS if groups.conflicting.any() else np.zeros(1)
        move = np.zeros(1 + self.logits.shape[1])
        move[0], shifts = levelled(margins, amounts, groups.labels, groups.conflicting, self.trust)
        move[1 + np.unique(groups.labels)] = shifts / self._spread
        return move

    def best(self, score: Score, amount: float | None = None) -> np.ndarray:
        """Return the move that maximises `score`, less a small penalty on its size.

        An `amount` fixes how much of the shortcut is subtracted.
        """
        present = np.isin(np.arange(self.logits.shape[1]), self.validation.groups.labels)
        amount = amount if self.shortcut.any() else 0
        bounds: list[tuple[float, float]] = [
            (-FURTHEST, FURTHEST) if amount is None else (amount, amount)
        ]
        bounds += [(-FURTHEST * free, FURTHEST * free) for free in present]
        starts = [np.r_[each, 0.0 * present] for each in (STARTS if amount is None else [amount])]
        start = min(starts, key=lambda move: self.loss(move, score)[0])
        limit = {"maxiter": 50}
        return scipy.optimize.minimize(
            self.loss, start, (score,), jac=True, bounds=bounds, options=limit
        ).x

    def loss(self, move: np.ndarray, score: Score) -> tuple[float, np.ndarray]:
        """Return the penalty on the move less its smoothed score, and the gradient of that."""
        (scale, shift), (columns, logits, shortcut) = self.in_logits(move), self._contenders
        moved, rows = logits + scale * shortcut + shift[columns], np.arange(len(logits))
        rival = 1 + moved[:, 1:].argmax(axis=1)
        right = expit((moved[:, 0] - moved[rows, rival]) / (BLUR * self._spread))
        value, slopes = score(right)
        slopes = slopes * right * (1 - right) / BLUR
        own, other = (np.bincount(c, slopes, len(shift)) for c in columns[rows, [0 * rival, rival]])
        along = slopes @ (shortcut[rows, rival] - shortcut[:, 0]) / self._strength
        return PULL * move @ move - value, 2 * PULL * move - np.r_[along, own - other]

    @cached_property
    def _contenders(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's own class and its nearest rivals, with their logits and the shortcut's."""
        labels, others = self.validation.groups.labels, self.logits.copy()
        others[np.arange(len(labels)), labels] = -np.inf
        rivals = np.argsort(-others, axis=1)[:, : min(RIVALS, others.shape[1] - 1)]
        columns = np.c_[labels, rivals]
        logits, shortcut = (np.take_along_axis(x, columns, 1) for x in (self.logits, self.shortcut))
        return columns, logits.astype(float), shortcut.astype(float)

    @cached_property
    def _spread(self) -> float:
        """The standard deviation of the margins within a group, weighting the groups equally."""
        logits, cells = self._contenders[1], self.validation.cells
        margins, sizes = logits[:, 0] - logits[:, 1], np.bincount(cells)
        residuals = margins - (np.bincount(cells, margins) / sizes)[cells]
        return float(np.sqrt(np.average(residuals**2, weights=1 / sizes[cells]))) or 1

    @cached_property
    def _strength(self) -> float:
        """The root mean square of the margins that the shortcut alone gives."""
        shortcut = self._contenders[2]
        return float(np.sqrt(np.mean((shortcut[:, 0] - shortcut[:, 1]) ** 2))) or 1

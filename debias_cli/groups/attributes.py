"""An attribute that may be a shortcut, and how it is tied to the class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.vq import vq

from debias_cli.groups.groups import UNKNOWN, Groups

ROUNDS = 30


@dataclass(frozen=True)
class Suspect:
    name: str
    source: str
    """words, file, column, probe or clusters."""
    values: list[str]
    rows: np.ndarray
    """In order."""
    codes: np.ndarray
    """For each row, the place of its value in `values`, or UNKNOWN."""
    weights: np.ndarray
    """How many rows of the data each stands for."""
    personal: bool = False
    """Whether it is a guess about a person."""
    shortcut: str | None = None
    """How --shortcut names it."""
    phrases: Sequence[str] = ()
    """For each value, all that the encoder was asked."""
    question: str = ""
    """The label of a multi-label model that its rows answer."""

    @property
    def title(self) -> str:
        return f"{self.name}, for {self.question}" if self.question else self.name

    def among(self, rows: np.ndarray, question: str = "") -> "Suspect":
        kept = np.isin(self.rows, rows)
        own = self.rows[kept], self.codes[kept], self.weights[kept]
        return replace(self, rows=own[0], codes=own[1], weights=own[2], question=question)

    def at(self, rows: np.ndarray) -> np.ndarray:
        """The codes of those rows."""
        places = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[places] == rows, self.codes[places], UNKNOWN)

    def table(self, labels: np.ndarray, among: np.ndarray, power: int = 1) -> np.ndarray:
        """By class and value, the total weight of the rows `among` those that are True.

        Both arrays cover all the data. With a `power` of 0 the rows are counted."""
        kept = among[self.rows] & (self.codes != UNKNOWN)
        table = np.zeros((labels.max() + 1, len(self.values)))
        np.add.at(table, (labels[self.rows[kept]], self.codes[kept]), self.weights[kept] ** power)
        return table


def from_suspects(suspects: Sequence[Suspect], labels: np.ndarray, training: np.ndarray) -> Groups:
    """Of all rows. One is bias-conflicting if, by the training rows, it is for any attribute."""
    rows = np.arange(len(labels))
    codes = np.stack([suspect.at(rows) for suspect in suspects])
    known, conflicting = (codes != UNKNOWN).all(axis=0), np.zeros(len(rows), dtype=bool)
    for suspect, own in zip(suspects, codes, strict=True):
        conflicting |= known & conflicting_cells(suspect.table(labels, training))[labels, own]
    values = np.where(known, np.unique(codes, axis=1, return_inverse=True)[1].ravel(), UNKNOWN)
    names = [suspect.name for suspect in suspects]
    columns = names if all(suspect.source == "column" for suspect in suspects) else []
    description = "each class's rows by the values of the shortcut that was named"
    return Groups(rows, labels, values, conflicting, description, columns, named=True)


def shares(table: np.ndarray) -> np.ndarray:
    """Of each class, the share that has each value."""
    return table / table.sum(axis=1, keepdims=True).clip(min=1e-12)


def conflicting_cells(table: np.ndarray) -> np.ndarray:
    """True where a value is rarer in that class than in the average class."""
    present = table.any(axis=1)
    return shares(table) < shares(table).sum(axis=0) / max(1, present.sum()) - 1e-12


def association(table: np.ndarray, squares: np.ndarray) -> float:
    """Cramér's V, as if the classes were equally large, less what chance alone would give.

    `squares` is the same table of squared weights, from which Kish's effective sizes follow.
    """
    present = table.any(axis=1)
    own = shares(table[present][:, table.any(axis=0)])
    if min(own.shape) < 2:
        return 0.0
    mean, sizes = own.mean(axis=0), table[present].sum(axis=1) ** 2 / squares[present].sum(axis=1)
    chance = (own.shape[1] - 1) * (1 - 1 / len(own)) * np.mean(1 / sizes)
    excess = ((own - mean) ** 2 / mean).sum(axis=1).mean() - chance
    return float(np.sqrt(max(0, excess) / (min(own.shape) - 1)))


def centres_of(scores: np.ndarray) -> np.ndarray:
    """The typical scores of each value's rows, where each column scores one value.

    This is k-means, started from each row's highest score once the columns are centred. A
    phrase's raw scores have an offset of their own, so the highest of those would mislead.
    """
    codes = (scores - scores.mean(axis=0)).argmax(axis=1)
    centres = np.tile(scores.mean(axis=0), (scores.shape[1], 1))
    for _ in range(ROUNDS):
        for code in np.unique(codes):
            centres[code] = scores[codes == code].mean(axis=0)
        codes = nearest(scores, centres)
    return centres


def nearest(scores: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return vq(scores.astype(float), centres.astype(float))[0].astype(np.int64)

"""An attribute of the rows, such as their background, which may be a shortcut."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

UNKNOWN = -1


@dataclass(frozen=True)
class Attribute:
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

    def among(self, rows: np.ndarray, question: str = "") -> "Attribute":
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

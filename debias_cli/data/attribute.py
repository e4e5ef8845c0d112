"""An attribute of the rows, such as their background, which may be a shortcut."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

UNKNOWN = -1


@dataclass(frozen=True)
class Attribute:
    name: str
    source: str
    """Where the values come from: "words", "file", "column", "text", "strings", or "clusters"
    for a group that was found in the data."""
    values: list[str]
    rows: np.ndarray
    """The rows of the data that it covers, in ascending order."""
    codes: np.ndarray
    """For each of `rows`, the index of its value in `values`, or UNKNOWN."""
    weights: np.ndarray
    """For each of `rows`, how many rows of the whole data it stands for."""
    personal: bool = False
    """Whether it is a guess about a person."""
    shortcut: str | None = None
    """The value of --shortcut that names this attribute."""
    phrases: Sequence[str] = ()
    """For each value, the phrases that the encoder was given, joined into one string."""
    question: str = ""
    """The label of a multi-label model that the rows belong to. Empty for a single-label model."""
    external: bool = False
    """Whether the attribute is known to be separate from the class's appearance, as a file's format
    is.

    An attribute that the user names also counts as separate.
    """
    trait_of: str = ""
    """For a known trait of the pictures' subject, the vocabulary's name for that subject, such as
    "people" for a person's sex.

    It is empty for an attribute of how a picture was taken.
    """
    scores: np.ndarray | None = None
    """For each of `rows`, the numbers from which its value was read, if there are any."""
    is_exact: bool = False
    """Whether an edit can change it and nothing else, as inserting a word does.

    That edit is tried however weakly the attribute goes with the class, and it has the last word.
    """
    words: np.ndarray | None = None
    """For a list of words, a table of which of the commoner ones each of `rows` has."""
    pattern: str = ""
    """A regular expression for the part of a text that gives the attribute its value."""

    @property
    def title(self) -> str:
        return f"{self.name}, for {self.question}" if self.question else self.name

    def among(self, rows: np.ndarray, question: str = "") -> "Attribute":
        """Return the attribute restricted to `rows`, which are about the label `question`."""
        kept = np.isin(self.rows, rows)
        return replace(
            self,
            rows=self.rows[kept],
            codes=self.codes[kept],
            weights=self.weights[kept],
            scores=None if self.scores is None else self.scores[kept],
            words=None if self.words is None else self.words[kept],
            question=question,
        )

    def at(self, rows: np.ndarray) -> np.ndarray:
        """Return the codes of those rows, with UNKNOWN for any that the attribute doesn't cover."""
        places = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[places] == rows, self.codes[places], UNKNOWN)

    def table(self, labels: np.ndarray, among: np.ndarray, power: int = 1) -> np.ndarray:
        """Return a class × value table of the total weight of the rows where `among` is True.

        `labels` and `among` cover all the data. Each weight is raised to `power`, so 0 counts rows.
        """
        kept = among[self.rows] & (self.codes != UNKNOWN)
        table = np.zeros((labels.max() + 1, len(self.values)))
        np.add.at(table, (labels[self.rows[kept]], self.codes[kept]), self.weights[kept] ** power)
        return table

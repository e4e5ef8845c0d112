"""An attribute of the rows, such as their background, which may be a shortcut."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

UNKNOWN = -1


@dataclass(frozen=True)
class Attribute:
    name: str
    source: str
    """Where the values come from: "words", "file", "column", "text", "strings", "terms" for
    a word that goes with a class, "clusters" for a group that was found in the data, or "examples"
    for one that was learned from a review."""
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
    clarity: float = 0.0
    """If a probe gave the values, how clearly its rare rows lie apart. From 1 it is clear."""
    is_exact: bool = False
    """Whether an edit can change it and nothing else, as inserting a word does.

    That edit is tried however weakly the attribute goes with the class.
    """
    words: np.ndarray | None = None
    """For a list of words, a table of which of the commoner ones each of `rows` has."""
    pattern: str = ""
    """A regular expression for the part of a text that gives the attribute its value."""
    swaps: Sequence[Sequence[str]] = ()
    """For a list of words, the sets of those that can stand in for each other."""
    kinds: Sequence[str] = ()
    """For each of those sets, the kind of neutral sentence that it fits, if those suit the data."""
    is_topical: bool = False
    """Whether having any of its words may be the class's evidence, as naming a country is for
    foreign news. Only the difference between its words is then tested."""
    wanted: Sequence[str] = ()
    """The words of that list which the texts have or which the user named, in folded case."""
    quote: str = ""
    """The piece of the user's texts that its name or its values repeat, in double quotes."""
    lasting_form: str = ""
    """What a review file has in place of `shortcut`, if that quotes a text."""
    certainty: np.ndarray | None = None
    """If the values were found or learned, how sure each row's is. Only the order matters."""
    reliability: float = 1.0
    """If the values were learned from examples, how well they are known, from 0 to 1."""
    is_source: bool = False
    """Whether it is metadata that tells a class from the others, as that of two sources does."""
    alias: str = ""
    """The name that a review gives it."""
    decision: str = ""
    """What a review has decided: "repair" or "ignore"."""
    edit: str = ""
    """The only kind of edit to try, if a review names one."""

    @property
    def is_clear(self) -> bool:
        return self.clarity >= 1

    @property
    def is_estimated(self) -> bool:
        """Whether a model gave the values, or a sample of the rows stands for all."""
        is_read = self.source in ("words", "clusters") or self.scores is not None
        return is_read or bool((self.weights != 1).any())

    @property
    def title(self) -> str:
        name = self.alias or self.name
        return f"{name}, for {self.question}" if self.question else name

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
            certainty=None if self.certainty is None else self.certainty[kept],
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


def distinct_titles(attributes: Iterable[Attribute]) -> list[str]:
    """Return each attribute's title, with a number after any that an earlier one has too."""
    titles, seen = [], Counter[str]()
    for title in (each.title for each in attributes):
        seen[title] += 1
        titles.append(title if seen[title] == 1 else f"{title} ({seen[title]})")
    return titles

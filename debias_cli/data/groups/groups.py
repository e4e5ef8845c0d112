"""All that training, selection and the report know about a shortcut."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from debias_cli.base.task import SINGLE_LABEL, Task
from debias_cli.data.attribute import UNKNOWN

FEWEST = 5
"""The fewest rows from which a group can be measured or learned."""
COLUMNS = ("rows", "labels", "values", "conflicting", "alignment")


@dataclass(frozen=True)
class Groups:
    """Rows divided by their value of a possible shortcut. Each array has an entry for each row."""

    rows: np.ndarray
    labels: np.ndarray
    values: np.ndarray
    """A number for the row's value, or UNKNOWN."""
    conflicting: np.ndarray
    """Whether the row breaks the shortcut."""
    description: str = ""
    """Ends the sentence "The groups are ..."."""
    columns: list[str] = field(default_factory=list)
    """The table's columns that hold the values. If there are none, the groups are estimates."""
    bias: tuple[np.ndarray, np.ndarray] | None = None
    """What `bias_prediction` returns, if the source of the groups predicts a class itself."""
    alignment: np.ndarray | None = None
    """From 0 to 1, how well the row follows the shortcut, for a source that can grade that."""
    named: bool = False
    """Whether the values are those of an attribute, and not a sign of how hard a row is."""
    error: float | None = None
    """How often `bias_prediction` is wrong on the training rows, which needn't be these rows."""
    task: Task = SINGLE_LABEL
    reliability: float = 1.0
    """That of the least reliable attribute which gave the values."""

    @classmethod
    def joined(cls, parts: Sequence["Groups"], task: Task) -> "Groups":
        """Join the groups of each question, so that no two questions share a value.

        A question is one label of a multi-label model. A single-label model has just one.
        """
        first, order = parts[0], np.argsort(np.concatenate([part.rows for part in parts]))
        if not task.multi_label:
            return first

        def whole(pieces: Iterable[np.ndarray]) -> np.ndarray:
            return np.concatenate([*pieces])[order]

        names = [name for name in COLUMNS if getattr(first, name) is not None]
        columns: dict[str, Any] = {n: whole(getattr(part, n) for part in parts) for n in names}
        columns["values"] = whole(
            np.where(part.values == UNKNOWN, UNKNOWN, part.values * len(parts) + number)
            for number, part in enumerate(parts)
        )
        if first.bias:
            columns["bias"] = tuple(
                map(whole, zip(*(p.bias_prediction() for p in parts), strict=True))
            )
        return replace(first, **columns, task=task)

    def where(self, kept: np.ndarray) -> "Groups":
        columns = {n: v[kept] for n, v in vars(self).items() if n in COLUMNS and v is not None}
        return replace(self, **columns, bias=self.bias and (self.bias[0][kept], self.bias[1][kept]))

    def as_classes(self) -> "Groups":
        """Return the same rows grouped only by class, with none of them bias-conflicting."""
        values, task = self.task.questions(self.labels), self.task
        return Groups(
            self.rows, self.labels, values, values < 0, "the classes", named=True, task=task
        )

    @cached_property
    def cells(self) -> np.ndarray:
        """Each row's group number: by class × value, or by class × (aligned, conflicting)."""
        if self.bias or not (self.columns or self.named):
            return 2 * self.labels + self.conflicting
        return cells_of(self.labels, self.values)

    @property
    def can_teach(self) -> bool:
        """Whether the typical class has enough rows that break the shortcut to learn from.

        Training memorises one or two, and may learn the shortcut better from all the rest.
        """
        return bool(np.median(self.conflicting_by_class()[1]) >= FEWEST)

    def conflicting_by_class(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the classes, and how many rows of each break the shortcut."""
        classes, index = np.unique(self.labels, return_inverse=True)
        return classes, np.bincount(index, self.conflicting)

    def bias_prediction(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the class that the shortcut alone points to for each row, and its probability if
        the classes were equally large."""
        if self.bias:
            return self.bias
        values = np.unique(self.values, return_inverse=True)[1]
        shares = np.zeros((values.max() + 1, self.labels.max() + 1))
        np.add.at(shares, (values, self.labels), 1 / np.bincount(self.labels)[self.labels])
        return shares.argmax(axis=1)[values], (shares.max(axis=1) / shares.sum(axis=1))[values]


def cells_of(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Number each row's class × value consecutively from 0. An UNKNOWN value stays UNKNOWN."""
    known, cells = values != UNKNOWN, np.full(len(labels), UNKNOWN)
    pairs = labels * (int(values.max()) + 1) + values
    cells[known] = np.unique(pairs[known], return_inverse=True)[1]
    return cells

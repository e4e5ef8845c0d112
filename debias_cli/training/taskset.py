"""Task sets: the rows that a repair learns from, and how often each is drawn."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from debias_cli.data.groups.groups import Groups, cells_of

MARGIN, SUREST = 0.5, 0.99
TEMPER = 0.5
"""The power to which tempering raises each row's chance of being drawn."""
SMALL_CELL = 100
"""Among texts, a cell of this many rows is drawn half as often as a large one."""
COLUMNS = ("row", "cluster", "hard", "weight", "margin", "environment", "odds", "bias_label")
"""The names under which a task set's arrays are stored, in order."""


@dataclass(frozen=True)
class TaskSet:
    rows: np.ndarray
    groups: np.ndarray
    """Each row's value in its `Groups`, which the contrastive loss pairs rows by."""
    conflicting: np.ndarray
    weights: np.ndarray
    """Each row's chance of being drawn."""
    margins: np.ndarray
    """How far the row's own logit must lead before the row counts as learned."""
    environments: np.ndarray
    """Each row's environment, which an objective such as DRO compares, numbered from 0."""
    bias_odds: np.ndarray
    bias_labels: np.ndarray
    """The class that the shortcut points to, with those log-odds, for logit adjustment."""

    @classmethod
    def of(cls, groups: Groups, weights: np.ndarray | None = None) -> "TaskSet":
        """Take every row, in one environment and with no margin. By default all weigh the same."""
        zeros, (predicted, probability) = np.zeros(len(groups.rows)), groups.bias_prediction()
        weights = zeros + 1 if weights is None else weights
        sure, others = probability.clip(max=SUREST), max(1, groups.task.choices(groups.labels) - 1)
        odds = np.log(sure * others / (1 - sure)).round(4)
        sampling = weights / weights.sum(), zeros, zeros.astype(np.int64)
        return cls(groups.rows, groups.values, groups.conflicting, *sampling, odds, predicted)

    @classmethod
    def of_table(cls, table: pd.DataFrame) -> "TaskSet":
        table = table.astype({"hard": bool}).reindex(columns=COLUMNS, fill_value=0)
        return cls(*(table[name].to_numpy() for name in COLUMNS))

    def as_table(self) -> pd.DataFrame:
        columns = dict(zip(COLUMNS, vars(self).values(), strict=True))
        return pd.DataFrame(columns).astype({"hard": int})

    @classmethod
    def balanced(cls, groups: Groups) -> "TaskSet":
        """Take every row, to be drawn evenly over class × (aligned, conflicting).

        The rarer of a class's two cells gets a margin: its few rows are drawn so often that they
        are soon fitted, and then teach nothing.
        """
        labels, cells = groups.labels, cells_of(groups.labels, groups.conflicting)
        sizes = np.bincount(cells)[cells]
        other_sizes = np.bincount(labels)[labels] - sizes
        margins = MARGIN * np.log(np.maximum(other_sizes / sizes, 1))
        return replace(cls.of(groups), weights=evenly(labels, cells), margins=margins)

    def tempered(self, labels: np.ndarray) -> "TaskSet":
        """Draw each class's rare rows less often, given the `labels` of all the task set's rows.

        A few dozen rows that fill half of every batch are soon memorised.
        """
        return replace(self, weights=equalised(labels, self.weights**TEMPER))

    def around(self, labels: np.ndarray, marked: np.ndarray) -> "TaskSet":
        """Draw the `marked` rows, whose words are swapped, as often as the rest of their class.

        A swap undoes what made a row rare, so small cells are drawn less, and none has a margin.
        """
        cells = 3 * labels + np.where(self.conflicting, 2, marked)
        weights = 1 / (np.bincount(cells)[cells] + SMALL_CELL)
        return replace(self, weights=equalised(labels, weights), margins=0 * self.margins)

    def where(self, kept: np.ndarray) -> "TaskSet":
        return TaskSet(**{name: column[kept] for name, column in vars(self).items()})

    def among(self, environments: np.ndarray) -> "TaskSet":
        """Return the task set with these environments, each drawn as often as any other."""
        numbers = np.unique(environments, return_inverse=True)[1]
        return replace(self, weights=equalised(numbers, self.weights), environments=numbers)


class BiasLogits(NamedTuple):
    """The logits that the shortcut alone gives to the rows of a task set.

    They are those of the row's value, which may favour many classes at once. A row whose own odds
    are higher than is usual for its value has them magnified.
    """

    table: np.ndarray
    """The logits of each value."""
    values: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, task_set: TaskSet, labels: np.ndarray, classes: int) -> "BiasLogits":
        """Work them out from the `labels` of the task set's rows."""
        values = np.unique(task_set.groups, return_inverse=True)[1]
        sizes = np.bincount(values)
        counts = np.repeat(sizes[:, None] / len(values), classes, axis=1)  # a prior worth one row
        np.add.at(counts, (values, labels), 1)
        shares = counts / counts.sum(axis=0)
        table = np.log((shares / shares.max(axis=1, keepdims=True)).clip(min=1 / SUREST - 1))
        odds = task_set.bias_odds.clip(min=1e-6)
        return cls(table, values, odds / (np.bincount(values, odds) / sizes)[values])

    def at(self, places: np.ndarray) -> np.ndarray:
        return np.asarray(self.table[self.values[places]] * self.factors[places, None])


def evenly(labels: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return chances that are equal between classes, and between the cells of one class."""
    return equalised(labels, 1 / np.bincount(cells)[cells])


def equalised(parts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return these weights as chances, with the same total for each part."""
    weights = weights / np.bincount(parts, weights)[parts]
    return weights / weights.sum()

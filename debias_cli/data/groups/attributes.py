"""Groups from named attributes, and how strongly an attribute is associated with the class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from debias_cli.data.attribute import UNKNOWN, Attribute
from debias_cli.data.groups.groups import Groups

PURE = 0.98
"""A word gives a class away if this share of the rows that have the word are of that class."""
ROUNDS = 30
"""The iterations of k-means in `centres_of`."""


def from_attributes(
    attributes: Sequence[Attribute], labels: np.ndarray, training: np.ndarray
) -> Groups:
    """Return the groups that these attributes give, for all rows.

    A row is bias-conflicting if, for any attribute, its cell is conflicting in the training rows.
    """
    rows = np.arange(len(labels))
    codes = np.stack([attribute.at(rows) for attribute in attributes])
    known, conflicting = (codes != UNKNOWN).all(axis=0), np.zeros(len(rows), dtype=bool)
    for attribute, own in zip(attributes, codes, strict=True):
        conflicting |= known & conflicting_cells(attribute.table(labels, training))[labels, own]
    values = np.where(known, np.unique(codes, axis=1, return_inverse=True)[1].ravel(), UNKNOWN)
    names = [attribute.name for attribute in attributes]
    columns = names if all(attribute.source == "column" for attribute in attributes) else []
    description = "each class's rows by the values of the shortcut that was named"
    groups = Groups(rows, labels, values, conflicting, description, columns, named=True)
    return replace(groups, reliability=min(attribute.reliability for attribute in attributes))


def shares(table: np.ndarray) -> np.ndarray:
    """Return the share of each class that has each value, from a table of class by value."""
    return table / table.sum(axis=1, keepdims=True).clip(min=1e-12)


def conflicting_cells(table: np.ndarray) -> np.ndarray:
    """Return a table that is True where a value is rarer in a class than in the average class."""
    present = table.any(axis=1)
    return shares(table) < shares(table).sum(axis=0) / max(1, present.sum()) - 1e-12


def association(table: np.ndarray, squares: np.ndarray) -> float:
    """Return Cramér's V, as if the classes were equally large, less what chance alone would give.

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


def gives_class(words: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether the words give away most rows of some class, and hardly ever mislead.

    `words` is a table of which words each row has. Each row is judged by what the other rows say of
    its words, since a rare word can belong to one class by chance.
    """
    own = labels[:, None] == np.unique(labels)
    counts, right, spoken = words.T @ own.astype(float), [], []
    for label, rows in enumerate(own.T):
        others = (counts - (np.arange(own.shape[1]) == label)).clip(min=0)
        told = words[rows] @ (shares(others / own.sum(axis=0)) >= PURE)
        right.append(told[:, label].mean())
        spoken.append(told.any(axis=1).mean())
    return bool(max(right) > 0.5 and sum(right) >= PURE * sum(spoken))


def centres_of(scores: np.ndarray) -> np.ndarray:
    """Return the typical scores of each value's rows. Each column of `scores` scores one value.

    This is k-means, started from each row's highest score once the columns are centred. A phrase's
    raw scores have an offset of their own, so the highest of those would mislead.
    """
    codes = (scores - scores.mean(axis=0)).argmax(axis=1)
    centres = np.tile(scores.mean(axis=0), (scores.shape[1], 1))
    for _ in range(ROUNDS):
        for code in np.unique(codes):
            centres[code] = scores[codes == code].mean(axis=0)
        codes = nearest(scores, centres)
    return centres


def nearest(scores: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return scipy.cluster.vq.vq(scores.astype(float), centres.astype(float))[0].astype(np.int64)

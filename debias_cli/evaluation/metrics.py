"""Accuracy by group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from debias_cli.data.labels import loosely


@dataclass(frozen=True)
class Group:
    """A class, together with one value of an attribute or with none."""

    label: str
    attributes: dict[str, str]
    samples: int
    accuracy: float
    interval: tuple[float, float]
    """Wilson's 95% interval for the accuracy."""


def by_class(hits: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> list[Group]:
    return [_group(classes[label], {}, hits[labels == label]) for label in np.unique(labels)]


def by_attribute(
    hits: np.ndarray, labels: np.ndarray, classes: Sequence[str], name: str, values: np.ndarray
) -> list[Group]:
    """One group for each class and value that occur together. An empty value is unknown."""
    rows = pd.DataFrame({"hit": hits, "label": labels, "value": values})[values != ""]
    rows["key"] = rows["value"].map(loosely)
    spelling = rows.groupby("key")["value"].first()
    rows["number"] = pd.to_numeric(rows["key"], errors="coerce")  # so that 2 comes before 10
    ordered = rows.sort_values(["label", "number", "key"]).groupby(["label", "key"], sort=False)
    return [
        _group(classes[cell["label"].iloc[0]], {name: spelling[key]}, cell["hit"].to_numpy())
        for (_, key), cell in ordered
    ]


def _group(label: str, attributes: dict[str, str], hits: np.ndarray) -> Group:
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return Group(label, attributes, len(hits), float(hits.mean()), (float(low), float(high)))

"""What a repair does to each class."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binom

from debias_cli.evaluation.metrics import difference
from debias_cli.evaluation.results import Difference

LEVEL = 0.05


@dataclass(frozen=True)
class ClassChange:
    label: str
    samples: int
    before: float
    after: float
    difference: Difference
    fell: bool
    """Whether it clearly did."""
    seen: bool
    """Whether the checkpoint was trained on these rows, which flatters `before`."""
    false_alarms: tuple[float, float] | None = None
    """Before and after, the share of the other classes' validation rows that are taken for it."""
    auroc: tuple[float, float] | None = None
    """Before and after, that of a multi-label model's label, beside its class yes."""

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "ClassChange":
        """From report.json."""
        pairs = {key: tuple(value) for key, value in stored.items() if isinstance(value, list)}
        return cls(**{**stored, **pairs, "difference": Difference.of(stored["difference"])})


def class_changes(
    labels: np.ndarray, before: np.ndarray, after: np.ndarray, names: list[str], seen: np.ndarray
) -> list[ClassChange]:
    """`before`, `after` and `seen` have a boolean for each row."""
    counts = (
        np.bincount(labels, w).astype(int).tolist()
        for w in (None, before, after, before & ~after, seen)
    )
    found = []
    for name, (size, was, now, lost, known) in zip(names, zip(*counts, strict=True), strict=False):
        if size:
            change = difference(now - was + lost, lost, size)
            found.append(
                ClassChange(name, size, was / size, now / size, change, change.is_fall, known > 0)
            )
    return found


def given_up(labels: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The classes that keep under half of their accuracy, beyond chance: by a sign test, with
    Bonferroni's correction, since among many classes some will always seem to."""
    lost, gained, was, now = (
        np.bincount(labels, each) for each in (before & ~after, after & ~before, before, after)
    )
    chance = binom.cdf(gained, gained + lost, 0.5) * len(np.unique(labels))
    return np.flatnonzero((now < was / 2) & (chance <= LEVEL))

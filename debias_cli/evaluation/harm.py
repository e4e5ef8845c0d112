"""Measuring how a repair changes the accuracy of each class."""

from dataclasses import dataclass

import numpy as np

from debias_cli.base.sign_test import sign_test
from debias_cli.evaluation.grouping import Labelled, group_by
from debias_cli.evaluation.metrics import by_group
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
    """Whether the accuracy fell by more than chance would explain."""
    seen: bool
    """Whether the checkpoint was trained on these rows, which makes `before` too optimistic."""
    false_alarms: tuple[float, float] | None = None
    """The class's false positive rate on the validation rows, before and after."""
    auroc: tuple[float, float] | None = None
    """For the "yes" class of a multi-label model's label, the label's AUROC before and after."""


def class_changes(
    rows: Labelled, before: np.ndarray, after: np.ndarray, names: list[str], seen: np.ndarray
) -> list[ClassChange]:
    """Return each class's change in accuracy.

    For each row, `before` and `after` say whether it was classified correctly, and `seen` whether
    the checkpoint was trained on it.
    """
    classes, found = group_by([], rows, None, names), []
    counts = zip(classes.count(before).tolist(), classes.count(seen).tolist(), strict=True)
    for group, (was, known) in zip(by_group(classes, after, before), counts, strict=True):
        if group.accuracy is not None and (change := group.difference):
            found.append(
                ClassChange(
                    label=group.label,
                    samples=group.samples,
                    before=was / group.samples,
                    after=group.accuracy,
                    difference=change,
                    fell=change.is_fall,
                    seen=known > 0,
                )
            )
    return found


def given_up(
    labels: np.ndarray, before: np.ndarray, after: np.ndarray, subjects: np.ndarray | None = None
) -> np.ndarray:
    """Return the classes that lose over half of their accuracy, if that is statistically clear.

    The test is a sign test over subjects. A class with too few subjects for that still counts if
    every one of them is worse off and a sign test over its rows agrees.
    """
    was, now = np.bincount(labels, before), np.bincount(labels, after)
    change, count = after.astype(int) - before, len(was)
    subjects = np.arange(len(labels)) if subjects is None else subjects
    pairs, pair = np.unique(subjects * count + labels, return_inverse=True)
    of_subjects, their_labels = np.bincount(pair, change), pairs % count
    unanimous = np.bincount(their_labels, of_subjects >= 0) == 0
    clear = _has_fallen(their_labels, of_subjects) | (unanimous & _has_fallen(labels, change))
    return np.flatnonzero((now < was / 2) & clear)


def _has_fallen(labels: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Run a sign test in each class, with Bonferroni's correction for the number of classes."""
    gained, lost = np.bincount(labels, changes > 0), np.bincount(labels, changes < 0)
    return sign_test(lost, gained + lost) * len(np.unique(labels)) <= LEVEL

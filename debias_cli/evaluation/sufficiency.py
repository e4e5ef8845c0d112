"""Checking whether the scored rows are enough for a gate's pass to mean something.

Rows that may have trained or chosen the model don't count, and nor do copies of another row.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from debias_cli.base.errors import listed
from debias_cli.data.attribute import UNKNOWN
from debias_cli.evaluation.grouping import Grouping
from debias_cli.evaluation.intervals import effective_sizes, paired, wilson
from debias_cli.evaluation.metrics import by_group
from debias_cli.evaluation.per_label import auroc
from debias_cli.evaluation.results import TINY

TOLERANCE = 0.2
"""A pass stands if its 95% interval reaches no further than this past the threshold. About thirty
independent rows are usually enough for that."""
FEWEST = 5
"""With fewer independent rows than this, a pass never stands, however well the model does."""
SLACK = 1e-12
"""A tolerance for rounding, so that a drop from 0.8 to 0.7 counts as a drop of 0.1."""
MOST_NAMED = 3


@dataclass(frozen=True)
class Scored:
    """The results from which gates are judged. Each array has an entry for every scored row."""

    classes: Grouping
    groupings: Sequence[Grouping]
    """Every division of the rows that the gates on groups cover."""
    estimates: Sequence[Grouping]
    """Those of them that come from --shortcut, and may cover only a random sample of the rows."""
    correct: np.ndarray
    baseline_correct: np.ndarray | None
    scores: np.ndarray
    """For a multi-label model, each row's logit for the answer yes."""
    baseline_scores: np.ndarray | None
    outputs: dict[int, str]
    """The names of a multi-label model's outputs that the gates cover, by index."""
    unseen: np.ndarray
    """False where the row's input or subject is among those that trained or chose the model."""
    distinct: np.ndarray
    """False where an earlier row has the same input and the same class."""
    counted_in: str
    """The word for an independent observation: "examples" or "subjects"."""

    @property
    def counted(self) -> np.ndarray:
        return self.unseen & self.distinct

    def is_estimate(self, grouping: Grouping) -> bool:
        return any(grouping is each for each in self.estimates)


class Support(NamedTuple):
    """What the rows that count say of a gate's pass."""

    reason: str | None
    """What is missing and about how many rows would be enough, or None if the pass stands."""
    margin: float
    """How far the worst end of any 95% interval lies on the passing side of the threshold."""


class _Margin(NamedTuple):
    """How far the figure of one group lies on the passing side of its threshold."""

    name: str
    size: float
    """The number of independent observations."""
    value: float = 0
    lowest: float = -math.inf
    """The lower end of the value's 95% interval."""

    @classmethod
    def of(
        cls, name: str, size: float, value: float, lowest: float, threshold: float, is_drop: bool
    ) -> "_Margin":
        """Make a margin from an accuracy or its change, and the lower end of that figure's
        interval.
        """
        least_allowed, least_possible = (-threshold, -1) if is_drop else (threshold, 0)
        lowest = lowest if size >= FEWEST else least_possible
        return cls(name, size, value - least_allowed, lowest - least_allowed)

    @property
    def is_clear(self) -> bool:
        return self.value >= -SLACK and self.lowest >= -TOLERANCE

    @property
    def needed(self) -> int:
        """The size that would decide the gate, given that an interval narrows as 1 / sqrt(size)."""
        if self.size < FEWEST:
            return TINY
        excess = (self.value - self.lowest) / (max(0, self.value) + TOLERANCE)
        return max(TINY, math.ceil(self.size * excess**2))


def of_all_rows(scored: Scored, threshold: float, is_drop: bool) -> Support:
    """Check a gate on the plain accuracy."""
    classes = scored.classes
    if (train := classes.train_counts) is not None:
        absent = np.flatnonzero((classes.count() == 0) & (train > 0))
        if train[absent].sum() > TOLERANCE * train.sum():
            return _support([_Margin(classes.names[label][0], 0) for label in absent], scored)
    whole = Grouping.whole(len(scored.correct), classes.subjects)
    return _support(list(_margins(whole, scored, threshold, is_drop)), scored)


def of_groups(scored: Scored, threshold: float, is_drop: bool) -> Support:
    """Check a gate that every class and every group must meet."""
    margins = [
        margin
        for grouping in (*scored.groupings, scored.classes)
        for margin in _margins(grouping, scored, threshold, is_drop)
    ]
    support = _support(margins, scored)
    reasons = chain(
        (_of_blank_cells(each, scored, threshold, is_drop) for each in scored.groupings),
        [support.reason],
        map(_of_confounding, scored.groupings),
    )
    return support._replace(reason=next(filter(None, reasons), None))


def of_labels(scored: Scored, threshold: float, is_drop: bool) -> Support:
    """Check a gate on every label's AUROC, whose precision depends on the rarer of yes and no."""
    labels, margins = scored.classes.groups, []
    for output, name in scored.outputs.items():
        rows = np.flatnonzero(scored.counted & (labels // 2 == output))
        subjects = None if (every := scored.classes.subjects) is None else every[rows]
        sizes = effective_sizes(labels[rows] % 2, subjects, 2)
        rarer, size = f"{name}={('no', 'yes')[sizes.argmin()]}", float(sizes.min())
        if (now := auroc(labels[rows], scored.scores[rows])) is None:
            margins.append(_Margin(rarer, 0))
        elif is_drop:
            assert scored.baseline_scores is not None, "a drop gate has a baseline"
            change = now - (auroc(labels[rows], scored.baseline_scores[rows]) or 0)
            lowest = paired(max(0, change) * size, max(0, -change) * size, size)[0]
            margins.append(_Margin.of(rarer, size, change, lowest, threshold, is_drop))
        else:
            lowest = wilson(now * size, size)[0]
            margins.append(_Margin.of(rarer, size, now, lowest, threshold, is_drop))
    return _support(margins, scored)


def _margins(
    grouping: Grouping, scored: Scored, threshold: float, is_drop: bool
) -> Iterator[_Margin]:
    """Yield the margin of every group, except those that the data shows not to exist."""
    unseen = grouping.among(scored.counted)
    groups = by_group(unseen, scored.correct, scored.baseline_correct)
    covered = {
        scored.classes.names[2 * place + yes][0] for place in scored.outputs for yes in (0, 1)
    }
    for group, size, rows in zip(groups, unseen.effective_sizes(), grouping.count(), strict=True):
        if group.accuracy is None or group.interval is None:
            is_covered = not scored.outputs or group.label in covered
            if rows or (is_covered and group.train_samples != 0):
                yield _Margin(group.name, 0)
        elif is_drop:
            assert group.difference, "a drop gate has a baseline"
            change, lowest = group.difference.value, group.difference.interval[0]
            yield _Margin.of(group.name, size, change, lowest, threshold, is_drop)
        else:
            yield _Margin.of(
                group.name, size, group.accuracy, group.interval[0], threshold, is_drop
            )


def _support(margins: list[_Margin], scored: Scored) -> Support:
    return Support(_explained(margins, scored), min(each.lowest for each in margins))


def _explained(margins: list[_Margin], scored: Scored) -> str | None:
    if not (unclear := sorted((m for m in margins if not m.is_clear), key=lambda m: m.size)):
        return None
    units, needed = scored.counted_in, max(margin.needed for margin in unclear)
    if unclear[0].name:
        counts = (f"[{each.name}] has {round(each.size) or 'none'}" for each in unclear)
        lack = f"too few {units} to judge: {listed(counts, MOST_NAMED)}"
        remedy = (
            f"About {needed:,} {units} {'in each' if unclear[1:] else 'in that group'} would be "
            "enough."
        )
    else:
        lack = f"too few {units} to judge: {round(unclear[0].size) or 'none'}"
        remedy = f"About {needed:,} would be enough."
    if scored.counted.all():
        return f"There are {lack}. {remedy}"
    causes = {
        "the same example or subject is among the training rows, or those that chose the model": (
            scored.unseen
        ),
        "they are copies of other rows": scored.distinct | ~scored.unseen,
    }
    because = ", or because ".join(cause for cause, free in causes.items() if not free.all())
    seen = f"{(~scored.counted).mean():.0%} of the scored rows can't be counted, because {because}."
    if not scored.unseen.all():
        remedy += " If the model was trained on no part of DATA, give --unseen."
    if failing := [each for each in unclear if each.value < -SLACK]:
        return (
            f"{seen} Without them the gate would fail. Score at least {failing[0].needed:,} "
            f"different {units} that the model has never seen."
        )
    return f"{seen} That leaves {lack}. {remedy}"


def _of_blank_cells(
    grouping: Grouping, scored: Scored, threshold: float, is_drop: bool
) -> str | None:
    """Check that no group would fail if its class's rows with a blank cell all belonged to it."""
    blank = grouping.groups == UNKNOWN
    if scored.is_estimate(grouping) or not blank.any():
        return None
    before = scored.baseline_correct if is_drop else None
    margins = scored.correct - (threshold if before is None else before - threshold)
    labels, count = scored.classes.groups, len(scored.classes.names)
    of_blank = np.bincount(labels[blank], margins[blank], count)
    of_known = np.bincount(grouping.groups[~blank], margins[~blank], len(grouping.names))
    filled, firsts = np.unique(grouping.groups[~blank], return_index=True)
    totals = of_known[filled] + of_blank[labels[~blank][firsts]]
    if totals.min() >= -SLACK * len(margins):
        return None
    return (
        f"The model does worse on the {blank.sum():,} rows where {listed(grouping.columns)} is "
        "blank, and the gate would fail if they belonged to one group. Fill those cells in."
    )


def _of_confounding(grouping: Grouping) -> str | None:
    """Check that some class occurs with two attribute values.

    Otherwise the groups are the classes.
    """
    labels = [grouping.names[group][0] for group in np.flatnonzero(grouping.count())]
    if len({*labels}) < len(labels):
        return None
    return (
        f"Each class has only one value of {listed(grouping.columns)}, so no scored row can show "
        f"a shortcut. Add about {TINY} examples of each class that have another value."
    )

"""Gates: the thresholds by which a script accepts or rejects a model."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from debias_cli.base.errors import DebiasError, did_you_mean
from debias_cli.evaluation import sufficiency
from debias_cli.evaluation.grouping import Grouping
from debias_cli.evaluation.metrics import by_group
from debias_cli.evaluation.results import Evaluation, Gate, Outcome
from debias_cli.evaluation.sufficiency import SLACK, Scored

SPARSITY = "min-sparsity"
WORST_GROUP_DROP = "max-worst-group-drop"
GROUP_DROP = "max-group-drop"
FLIP_RATE = "max-flip-rate"
OF_LABELS = ("min-auroc", "max-auroc-drop")
GATES = (
    "min-worst-group",
    "min-accuracy",
    SPARSITY,
    WORST_GROUP_DROP,
    "max-accuracy-drop",
    GROUP_DROP,
    FLIP_RATE,
    *OF_LABELS,
)


def checked(given: Mapping[str, float], groups: bool, baseline: bool) -> dict[str, float]:
    """Validate the gates, so that one that can't be computed is refused before any work is done."""
    gates = {name.replace("_", "-"): threshold for name, threshold in given.items()}
    for name, threshold in gates.items():
        if name not in GATES:
            raise DebiasError(f"No gate {name!r}.{did_you_mean(name, GATES)}")
        if not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
            raise DebiasError(
                f"--{name} must be a fraction from 0 to 1, such as 0.8 for 80%, not {threshold!r}."
            )
        if ("worst-group" in name or name == FLIP_RATE) and not groups:
            raise DebiasError(
                f"--{name} needs {'a shortcut' if name == FLIP_RATE else 'groups'}. Give --review "
                "a file that accepts a shortcut, name a column of group labels with --group, or "
                "describe the groups in words with --shortcut."
            )
        if "drop" in name and not baseline:
            raise DebiasError(f"--{name} needs a model to compare with. Give --baseline.")
    return {name: float(threshold) for name, threshold in gates.items()}


def rest_on_answers(limits: Mapping[str, float]) -> bool:
    """Return whether any of these gates depends on the model's predictions being right."""
    return any(
        threshold < 1 if name.startswith("max-") else threshold > 0
        for name, threshold in limits.items()
        if name != SPARSITY
    )


class _Figure(NamedTuple):
    """One of the figures that a gate compares with its threshold."""

    value: float
    group: str | None = None
    estimated: bool = False


def judge(result: Evaluation, limits: Mapping[str, float], scored: Scored) -> list[Gate]:
    """Compare each figure with its threshold, and let a pass stand only if the rows support it.

    The gate on flips is left out, since it needs edited examples.
    """
    gates = []
    for name, threshold in limits.items():
        if name == FLIP_RATE:
            continue
        gate = _compared(name, threshold, _figures(result, name, scored))
        gates.append(_supported(gate, scored) if gate.passed and name != SPARSITY else gate)
    return gates


def _compared(name: str, threshold: float, figures: list[_Figure]) -> Gate:
    if not figures:
        # `judge` then makes the gate inconclusive, because no label has rows to score.
        return Gate(name, threshold, None, "passed")
    is_drop = "drop" in name
    worst = (max if is_drop else min)(figures, key=lambda each: each.value)
    margin = threshold - worst.value if is_drop else worst.value - threshold
    outcome: Outcome = "passed" if margin >= -SLACK else "failed"
    return Gate(name, threshold, worst.value, outcome, worst.estimated, worst.group)


def _figures(result: Evaluation, name: str, scored: Scored) -> list[_Figure]:
    """Return every figure that must meet the gate.

    Each attribute has figures of its own, so that adding an attribute can only add to them.
    """
    if name == GROUP_DROP:
        return [
            _Figure(0 - group.difference.value, group.name, scored.is_estimate(grouping))
            for grouping in (*scored.groupings, scored.classes)
            for group in by_group(grouping, scored.correct, scored.baseline_correct)
            if group.difference
        ]
    if "worst-group" in name:
        found = []
        for grouping in scored.groupings:
            now = _lowest(grouping, scored.correct)
            value = _lowest(grouping, scored.baseline_correct) - now if "drop" in name else now
            found.append(_Figure(value, estimated=scored.is_estimate(grouping)))
        return found
    if "drop" in name:
        assert result.baseline, "checked() refuses a drop gate without a baseline"
        floor = name.replace("max-", "min-").removesuffix("-drop")
        before = {each.group: each.value for each in _figures(result.baseline, floor, scored)}
        after = (each for each in _figures(result, floor, scored) if each.group in before)
        return [_Figure(before[each.group] - each.value, each.group) for each in after]
    if name in OF_LABELS:
        return [_Figure(each.auroc, each.name) for each in result.labels if each.auroc is not None]
    return [_Figure(result.sparsity if name == SPARSITY else result.accuracy)]


def _lowest(grouping: Grouping, correct: np.ndarray | None) -> float:
    """Return the accuracy of the worst group."""
    assert correct is not None, "checked() refuses a drop gate without a baseline"
    sizes = grouping.count()
    return float((grouping.count(correct)[sizes > 0] / sizes[sizes > 0]).min())


def _supported(gate: Gate, scored: Scored) -> Gate:
    """Return a passed gate with the bound that the rows prove, or else make it inconclusive."""
    is_drop, threshold = "drop" in gate.name, gate.threshold
    if gate.name in OF_LABELS:
        checks = [sufficiency.of_labels(scored, threshold, is_drop)]
    elif "group" not in gate.name:
        checks = [sufficiency.of_all_rows(scored, threshold, is_drop)]
    elif gate.name == WORST_GROUP_DROP:  # every group must stay near the baseline's worst
        checks = [
            sufficiency.of_groups(
                replace(scored, groupings=[each]),
                _lowest(each, scored.baseline_correct) - threshold,
                is_drop=False,
            )
            for each in scored.groupings
        ]
    else:
        checks = [sufficiency.of_groups(scored, threshold, is_drop)]
    if reason := next((each.reason for each in checks if each.reason), None):
        return replace(gate, outcome="inconclusive", reason=reason)
    margin = min(each.margin for each in checks)
    return replace(gate, bound=threshold - margin if is_drop else threshold + margin)

"""Gates: the thresholds by which a script accepts or rejects a model."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

from debias_cli.base.errors import DebiasError, did_you_mean
from debias_cli.evaluation import sufficiency
from debias_cli.evaluation.results import Evaluation, Gate, Outcome
from debias_cli.evaluation.sufficiency import SLACK, Scored

SPARSITY = "min-sparsity"
FIGURES = {
    "min-worst-group": "worst_group_accuracy",
    "min-accuracy": "accuracy",
    SPARSITY: "sparsity",
}
GROUP_DROP = "max-group-drop"
OF_LABELS = ("min-auroc", "max-auroc-drop")
GATES = (*FIGURES, "max-worst-group-drop", "max-accuracy-drop", GROUP_DROP, *OF_LABELS)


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
        if "worst-group" in name and not groups:
            raise DebiasError(
                f"--{name} needs groups. Name a column of group labels with --group, or describe "
                "the groups in words with --shortcut."
            )
        if "drop" in name and not baseline:
            raise DebiasError(f"--{name} needs a model to compare with. Give --baseline.")
    return {name: float(threshold) for name, threshold in gates.items()}


def rest_on_answers(limits: Mapping[str, float]) -> bool:
    """Return whether any of these gates depends on the model's predictions being right."""
    return any(
        threshold < 1 if "drop" in name else threshold > 0
        for name, threshold in limits.items()
        if name != SPARSITY
    )


def judge(result: Evaluation, limits: Mapping[str, float], scored: Scored) -> list[Gate]:
    """Compare each figure with its threshold, and let a pass stand only if the rows support it."""
    gates = []
    for name, threshold in limits.items():
        gate = _compared(result, name, threshold, scored.are_estimates)
        if gate.passed and (reason := _missing(result, gate, scored)):
            gate = replace(gate, outcome="inconclusive", reason=reason)
        gates.append(gate)
    return gates


def _compared(result: Evaluation, name: str, threshold: float, are_estimates: bool) -> Gate:
    estimated, is_drop = are_estimates and "group" in name, "drop" in name
    values = _values(result, name, estimated)
    if not values:
        # `judge` then makes the gate inconclusive, because no label has rows to score.
        return Gate(name, threshold, None, "passed")
    worst = (max if is_drop else min)(values, key=values.__getitem__)
    margin = threshold - values[worst] if is_drop else values[worst] - threshold
    outcome: Outcome = "passed" if margin >= -SLACK else "failed"
    return Gate(name, threshold, values[worst], outcome, estimated, worst or None)


def _values(result: Evaluation, name: str, estimated: bool) -> dict[str, float]:
    """Return the gate's figure for each group or label. A single figure has an empty name."""
    if name == GROUP_DROP:
        groups = [*(result.estimated_groups if estimated else result.groups), *result.classes]
        return {group.name: 0 - group.difference.value for group in groups if group.difference}
    if "drop" in name:
        assert result.baseline, "checked() refuses a drop gate without a baseline"
        floor = name.replace("max-", "min-").removesuffix("-drop")
        before, after = (_values(each, floor, estimated) for each in (result.baseline, result))
        return {key: before[key] - after[key] for key in after if key in before}
    if name in OF_LABELS:
        return {label.name: label.auroc for label in result.labels if label.auroc is not None}
    return {"": getattr(result, f"estimated_{FIGURES[name]}" if estimated else FIGURES[name])}


def _missing(result: Evaluation, gate: Gate, scored: Scored) -> str | None:
    """Return why the rows are too few to support this gate's pass, or None if they are enough."""
    is_drop = "drop" in gate.name
    if gate.name == SPARSITY:
        return None
    if gate.name in OF_LABELS:
        return sufficiency.of_labels(scored, gate.threshold, is_drop)
    if "group" not in gate.name:
        return sufficiency.of_all_rows(scored, gate.threshold, is_drop)
    if gate.name == "max-worst-group-drop":  # every group must stay near the baseline's worst
        assert result.baseline, "checked() refuses a drop gate without a baseline"
        worst = _values(result.baseline, "min-worst-group", gate.estimated)[""]
        return sufficiency.of_groups(scored, worst - gate.threshold, is_drop=False)
    return sufficiency.of_groups(scored, gate.threshold, is_drop)

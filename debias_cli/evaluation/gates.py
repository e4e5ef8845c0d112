"""Thresholds by which a script accepts or rejects a model."""

from collections.abc import Mapping
from numbers import Real

from debias_cli.errors import DebiasError, did_you_mean
from debias_cli.evaluation.results import Evaluation, Gate

FIGURES = {
    "min-worst-group": "worst_group_accuracy",
    "min-accuracy": "accuracy",
    "min-sparsity": "sparsity",
    "max-worst-group-drop": "worst_group_accuracy",
    "max-accuracy-drop": "accuracy",
}
GROUP_DROP = "max-group-drop"
OF_LABELS = ("min-auroc", "max-auroc-drop")
GATES = (*FIGURES, GROUP_DROP, *OF_LABELS)
SLACK = 1e-12
"""So that a drop from 0.8 to 0.7 is a drop of 0.1."""


def checked(given: Mapping[str, float], groups: bool, baseline: bool) -> dict[str, float]:
    """Refuses a gate that won't be computable, before any work is done."""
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
                f"--{name} needs true groups, or groups in words. Name their column with "
                "--group, or their values with --shortcut."
            )
        if "drop" in name and not baseline:
            raise DebiasError(f"--{name} needs a model to compare with. Give --baseline.")
    return {name: float(threshold) for name, threshold in gates.items()}


def judge(result: Evaluation, gates: Mapping[str, float], in_words: bool = False) -> list[Gate]:
    """`in_words` says that the estimated groups are those of a shortcut that the user named."""
    judged = []
    for name, threshold in gates.items():
        if name == GROUP_DROP:
            judged.append(_group_drop(result, threshold, in_words and not result.groups))
            continue
        if name in OF_LABELS:
            judged.append(_auroc(result, name, threshold))
            continue
        estimated = "group" in name and result.worst_group_accuracy is None
        figure = f"estimated_{FIGURES[name]}" if estimated else FIGURES[name]
        value = getattr(result, figure)
        if "drop" in name:
            value = getattr(result.baseline, figure) - value
        margin = threshold - value if "drop" in name else value - threshold
        judged.append(Gate(name, threshold, value, margin >= -SLACK, estimated))
    return judged


def _group_drop(result: Evaluation, threshold: float, estimated: bool) -> Gate:
    groups = [*(result.estimated_groups if estimated else result.groups), *result.classes]
    drops = [(0 - group.difference.value, group.name) for group in groups if group.difference]
    drop, name = max(drops, key=lambda pair: pair[0])
    return Gate(GROUP_DROP, threshold, drop, threshold - drop >= -SLACK, estimated, name)


def _auroc(result: Evaluation, name: str, threshold: float) -> Gate:
    """On the label that does worst."""
    before = result.baseline.labels if result.baseline and "drop" in name else []
    was = {label.name: label.auroc or 0 for label in before}
    values = {
        label.name: was[label.name] - label.auroc if before else label.auroc
        for label in result.labels
        if label.auroc is not None
    }
    if not values:
        raise DebiasError(f"--{name} needs --multi-label, and a label that has both answers.")
    label = (max if before else min)(values, key=values.__getitem__)
    margin = threshold - values[label] if before else values[label] - threshold
    return Gate(name, threshold, values[label], margin >= -SLACK, group=label)

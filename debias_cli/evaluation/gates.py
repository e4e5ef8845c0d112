"""Thresholds by which a script accepts or rejects a model."""

from collections.abc import Mapping

from debias_cli.errors import DebiasError, did_you_mean
from debias_cli.evaluation.results import Evaluation, Gate

FIGURES = {
    "min-worst-group": "worst_group_accuracy",
    "min-accuracy": "accuracy",
    "min-sparsity": "sparsity",
    "max-worst-group-drop": "worst_group_accuracy",
    "max-accuracy-drop": "accuracy",
}
SLACK = 1e-12
"""So that a drop from 0.8 to 0.7 is a drop of 0.1."""


def checked(given: Mapping[str, float], groups: bool, baseline: bool) -> dict[str, float]:
    """Refuses a gate that won't be computable, before any work is done."""
    gates = {name.replace("_", "-"): threshold for name, threshold in given.items()}
    for name, threshold in gates.items():
        if name not in FIGURES:
            raise DebiasError(f"No gate {name!r}.{did_you_mean(name, FIGURES)}")
        if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
            raise DebiasError(
                f"--{name} must be a fraction from 0 to 1, such as 0.8 for 80%, not {threshold!r}."
            )
        if "group" in name and not groups:
            raise DebiasError(
                f"--{name} needs true groups, or groups in words. Name their column with "
                "--group, or their values with --shortcut."
            )
        if "drop" in name and not baseline:
            raise DebiasError(f"--{name} needs a model to compare with. Give --baseline.")
    return gates


def judge(result: Evaluation, gates: Mapping[str, float]) -> list[Gate]:
    judged = []
    for name, threshold in gates.items():
        estimated = "group" in name and result.worst_group_accuracy is None
        figure = f"estimated_{FIGURES[name]}" if estimated else FIGURES[name]
        value = getattr(result, figure)
        if "drop" in name:
            value = getattr(result.baseline, figure) - value
        margin = threshold - value if "drop" in name else value - threshold
        judged.append(Gate(name, float(threshold), value, margin >= -SLACK, estimated))
    return judged

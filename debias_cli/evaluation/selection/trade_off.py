"""What would be exported under tighter bounds on the drop in accuracy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from debias_cli.evaluation.selection.choice import ORIGINAL, Contender, Policy, choose

BOUNDS = (0.2, 0.1, 0.05, 0.03, 0.02, 0.01, 0.0)


@dataclass(frozen=True)
class Option:
    """The model that one bound would export, with its figures on the validation rows."""

    max_accuracy_drop: float | None
    """The bound, or None for no bound."""
    candidate: str
    accuracy: float
    estimated_worst_group_accuracy: float
    """It includes the edited examples that stand in for a group which those rows lack."""


def trade_off(
    repairs: Mapping[str, Contender], policy: Policy, on_edits: Callable[[str, int], float]
) -> list[Option]:
    """Return what each tighter bound would export, if that is more accurate than the last.

    `on_edits` takes a model's name and point, and returns its lowest accuracy on edited stand-ins.
    """
    found: list[Option] = []
    for bound in (None, *BOUNDS):
        name, _, points = choose(repairs, replace(policy, max_accuracy_drop=bound))
        point = points.get(name, 0)
        correct = policy.original if name == ORIGINAL else repairs[name].points[point]
        scores = policy.validation.scores(correct)
        if not found or scores.accuracy > found[-1].accuracy:
            worst = min(scores.estimated_worst_group_accuracy, on_edits(name, point))
            found.append(Option(bound, name, scores.accuracy, worst))
    return found

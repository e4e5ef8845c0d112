"""What would be exported under tighter bounds on the drop in accuracy."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from debias_cli.selection.choice import ORIGINAL, Selector

BOUNDS = (0.2, 0.1, 0.05, 0.03, 0.02, 0.01, 0.0)


@dataclass(frozen=True)
class Option:
    """The model that one bound would export, with its figures on the validation rows."""

    max_accuracy_drop: float | None
    """The bound, or None for no bound."""
    candidate: str
    accuracy: float
    estimated_worst_group_accuracy: float


def trade_off(
    selector: Selector,
    repairs: Mapping[str, np.ndarray],
    auto: bool,
    guard: bool,
    giving_up: Collection[str],
) -> list[Option]:
    """Return what each tighter bound would export, if that is more accurate than the last."""
    found: list[Option] = []
    for bound in (None, *BOUNDS):
        selection = replace(selector, max_accuracy_drop=bound).select(
            repairs, auto, guard, giving_up
        )
        name = selection.selected
        correct = selector.original if name == ORIGINAL else repairs[name][selection.points[name]]
        scores = selector.validation.scores(correct)
        if not found or scores.accuracy > found[-1].accuracy:
            found.append(
                Option(bound, name, scores.accuracy, scores.estimated_worst_group_accuracy)
            )
    return found

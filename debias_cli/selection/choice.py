"""Choosing between repairs, and whether to keep the checkpoint, with allowance for noise."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from debias_cli.base.runtime import random_stream
from debias_cli.data.sample import Sample
from debias_cli.selection.score import Validation

ORIGINAL = "original"
CHECKED, FEWEST_CHECKED = 600, 8
"""The validation rows that a model is checked on while it trains, and the fewest of a group."""
CAUTION = 5
"""How hard a repair is steered back as its accuracy nears the least that is allowed."""
COLLAPSED, TOO_COSTLY, UNPROVEN = "collapsed", "too costly", "no clear gain"
GIVES_UP = "gives up a class"




class ValidationResult(NamedTuple):
    """On a model that is still training."""

    score: float
    constrained_score: float
    """What its steps are compared by. One that costs too much is below any that doesn't."""
    standard_error: float
    """By how much its constrained score may fall short of an earlier step's by chance."""
    accuracy_gap: float
    """Above zero where the shortcut should be corrected harder, and below where less hard."""
    shortfall: float = 0
    """How much its score must still rise, for it to be exported in place of its rivals."""


class Ruling(NamedTuple):
    selected: str
    objections: dict[str, str]
    points: dict[str, int]
    """For each repair, the point of its trade-off that was judged."""


@dataclass(frozen=True)
class Selector:
    validation: Validation
    original: np.ndarray
    """Whether the checkpoint gets each row right."""
    max_accuracy_drop: float | None = None
    thorough: bool = False
    """Whether a tie goes to the most thorough repair, and not to the gentlest."""
    is_fair: bool = True
    """Whether the rows can compare repairs. If not, all are tied."""
    rivals: Sequence[tuple[np.ndarray, bool]] = ()
    """For each repair that is trained already: the same as `original`, and if it is gentler."""

    @cached_property
    def checked(self) -> np.ndarray:
        """The places of the rows that `validate` takes. A bound on accuracy needs them all."""
        cells = self.validation.cells
        size = max(CHECKED, FEWEST_CHECKED * cells.max())
        size = size if self.max_accuracy_drop is None else len(cells)
        return Sample.of(cells, size, random_stream(0, "checks")).rows

    def validate(self, checked: np.ndarray) -> ValidationResult:
        rows, correct = self.validation, self._filled(checked)
        score, slack, shortfall = rows.score(correct), self._slack(correct), 0.0
        gap = min(rows.accuracy_gap(correct), CAUTION * slack)
        for hits, is_gentler in self.rivals:
            rival, sign = self._filled(hits[self.checked]), -1 if is_gentler == self.thorough else 1
            shortfall = max(shortfall, rows.score(rival) + sign * self._noise(rival) - score)
        if slack < 0:
            return ValidationResult(score, slack, 0, gap, shortfall)
        return ValidationResult(score, score, rows.standard_error(correct), gap, shortfall)

    def point(self, points: np.ndarray) -> int:
        """The first that is within the bound on accuracy, if any is."""
        return next((n for n, correct in enumerate(points) if self._slack(correct) >= 0), 0)

    def select(
        self, repairs: Mapping[str, np.ndarray], auto: bool, guard: bool, giving_up: Collection[str]
    ) -> Ruling:
        """`repairs` runs from the gentlest to the most thorough. Each has, for the points of its
        trade-off, whether it gets each row right.

        Under the `guard` the checkpoint competes, but loses a tie. Without `auto` there are no
        ties, and a repair that has collapsed is still exported, if there is no other.
        """
        points = {name: self.point(each) for name, each in repairs.items()}
        correct = {name: repairs[name][point] for name, point in points.items()}
        found = {n: self._objection(correct[n], n in giving_up) for n in repairs}
        objections = {name: why for name, why in found.items() if why}
        names = [name for name in repairs if name not in objections]
        names = names or [name for name in repairs if not auto and found[name] == COLLAPSED]
        rivals = {name: correct[name] for name in names}
        rivals |= {ORIGINAL: self.original} if guard or not names else {}
        scores = {name: self.validation.score(each) for name, each in rivals.items()}
        best = max(scores, key=scores.__getitem__)
        least = scores[best] - (self._noise(rivals[best]) if auto else 0)
        tied = [name for name in names if scores[name] >= least] or [ORIGINAL]
        selected = tied[-1 if self.thorough else 0]
        if guard and selected == ORIGINAL:
            objections |= dict.fromkeys(names, UNPROVEN)
        elif guard and self.thorough and scores[selected] <= scores[ORIGINAL] + self._error():
            objections[selected] = UNPROVEN
        return Ruling(selected, objections, points)

    def _objection(self, correct: np.ndarray, gives_up: bool) -> str | None:
        if self._slack(correct) < 0:
            return TOO_COSTLY
        return GIVES_UP if gives_up else COLLAPSED if self._has_collapsed(correct) else None

    def _noise(self, correct: np.ndarray) -> float:
        return self.validation.noise(correct) if self.is_fair else np.inf

    def _error(self) -> float:
        return self.validation.standard_error(self.original)

    def _filled(self, checked: np.ndarray) -> np.ndarray:
        """A row that wasn't checked is as right as those of its group that were."""
        cells, weights = self.validation.cells, self.validation.weights[self.checked]
        right, totals = (np.bincount(cells[self.checked], w) for w in (weights * checked, weights))
        correct = (right / totals)[cells]
        correct[self.checked] = checked
        return correct

    def _slack(self, correct: np.ndarray) -> float:
        """How much more accuracy may be lost."""
        allowed = 1 if self.max_accuracy_drop is None else self.max_accuracy_drop
        return round(float(correct.mean() - self.original.mean()) + allowed, 12)

    def _has_collapsed(self, correct: np.ndarray) -> bool:
        """Whether a repair has lost over half of the checkpoint's lead on guessing.

        A model that guesses is even over the groups, so it can outscore one that fails a group.
        """
        chance = 1 / self.validation.groups.task.choices(self.validation.groups.labels)
        after, before = (
            self.validation.scores(each).mean_class_accuracy - chance
            for each in (correct, self.original)
        )
        return before > 0 and after < before / 2



"""Choosing between repairs, and whether to keep the checkpoint, with allowance for noise."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from debias_cli.evaluation.validation import PSEUDO_COUNTS, Scores, Validation

ORIGINAL = "original"
STANDARD_ERRORS = 1.0
"""How clear a repair's gain must be before it replaces the checkpoint."""
HARMLESS_DROP = 0.01
"""The mean class accuracy that a repair may lose, and still count as costing next to nothing."""
CAUTION = 5
"""How hard a repair is steered back as its accuracy nears the least that is allowed."""
COLLAPSED, TOO_COSTLY, UNPROVEN = "collapsed", "too costly", "no clear gain"
GIVES_UP = "gives up a class"


@dataclass(frozen=True)
class CandidateSummary:
    """A model as it scores on the validation split, and the labels that it learned from."""

    method: str
    sparsity: float
    validation: Scores
    masked: bool = False
    """Whether a mask pruned it. Any other zeros are the checkpoint's own."""
    groups: list[str] = field(default_factory=list)
    """The columns of true groups."""
    environment: str | None = None
    cross_validated: bool = False
    """Whether it learned from the validation rows, and so was scored fold by fold."""
    steered_by: list[str] = field(default_factory=list)
    """The columns of true groups on the validation rows that steered its training."""

    @property
    def labels(self) -> str:
        """In a phrase, the labels that it used beyond the classes. Empty where it used none."""
        used = {"groups": " × ".join(self.groups), "environments": self.environment}
        used["validation groups"] = " × ".join(self.steered_by)
        return ", ".join(f"{kind} ({columns})" for kind, columns in used.items() if columns)


class ValidationResult(NamedTuple):
    """On a model that is still training."""

    score: float
    constrained_score: float
    """What its steps are compared by. One that costs too much is below any that doesn't."""
    standard_error: float
    """By how much its constrained score may fall short of an earlier step's by chance."""
    accuracy_gap: float
    """Above zero where the shortcut should be corrected harder, and below where less hard."""


@dataclass(frozen=True)
class Selector:
    validation: Validation
    original: np.ndarray
    """Whether the checkpoint gets each row right."""
    max_accuracy_drop: float | None = None

    def validate(self, correct: np.ndarray) -> ValidationResult:
        score, slack = self.validation.score(correct), self._slack(correct)
        gap = min(self.validation.accuracy_gap(correct), CAUTION * slack)
        if slack < 0:
            return ValidationResult(score, slack, 0, gap)
        return ValidationResult(score, score, self.validation.standard_error(correct), gap)

    def objection(self, correct: np.ndarray, guard: bool) -> str | None:
        """Why this repair shouldn't be exported. Only under the `guard` must it prove a gain."""
        if self._slack(correct) < 0:
            return TOO_COSTLY
        if self._has_collapsed(correct):
            return COLLAPSED
        return UNPROVEN if guard and not self._is_better(correct) else None

    def select(
        self,
        repairs: Mapping[str, np.ndarray],
        guard: bool,
        favoured: Collection[str] = (),
        named: bool | None = None,
        giving_up: Collection[str] = (),
    ) -> tuple[str, dict[str, str]]:
        """The model to export, and each objection to a repair. The `favoured` win a near tie.

        Only a repair that the user `named` is exported though it has collapsed, and none of those
        that are `giving_up` a class.
        """
        named = not guard if named is None else named
        objections = {name: self.objection(correct, guard) for name, correct in repairs.items()}
        for name in giving_up:
            if objections[name] != TOO_COSTLY and (named or objections[name] != COLLAPSED):
                objections[name] = GIVES_UP
        sound = [name for name in repairs if not objections[name]]
        names = sound or [n for n in repairs if self._is_excused(repairs[n], objections[n], named)]
        best = self._best({name: repairs[name] for name in names}, favoured) if names else ORIGINAL
        return best, {name: why for name, why in objections.items() if why}

    def _best(self, repairs: Mapping[str, np.ndarray], favoured: Collection[str]) -> str:
        scores = {name: self.validation.score(correct) for name, correct in repairs.items()}
        leader = max(scores, key=scores.__getitem__)
        least = scores[leader] - self.validation.tie_margin(repairs[leader])
        tied = [name for name in scores if name in favoured and scores[name] >= least]
        return max(tied, key=scores.__getitem__, default=leader)

    @property
    def can_miss_a_gain(self) -> bool:
        """Whether a class has so few conflicting rows that its worst group may be missed."""
        return self.validation.scarcest()[1] < PSEUDO_COUNTS

    def _is_excused(self, correct: np.ndarray, objection: str | None, named: bool) -> bool:
        """Where no gain could show, it is enough that no harm does."""
        if objection != UNPROVEN:
            return objection == COLLAPSED and named
        gain, error = self.validation.gain(correct, self.original)
        cheap = self._class_drop(correct) <= HARMLESS_DROP
        return self.can_miss_a_gain and cheap and gain > -STANDARD_ERRORS * error

    def _is_better(self, correct: np.ndarray) -> bool:
        """The more a repair costs, the more it must show."""
        rows = self.validation
        rise = rows.score(correct) - rows.score(self.original)
        if rise <= 0 or correct.sum() >= self.original.sum():
            return rise > 0
        slight = max(HARMLESS_DROP, rows.class_error(correct, self.original))
        if self._class_drop(correct) <= slight and rise > rows.standard_error(self.original):
            return True
        # Even with no shortcut, accuracy can be traded for a gain on rows that are merely hard.
        gain, error = rows.gain(correct, self.original)
        return gain > STANDARD_ERRORS * error + rows.expected_gap

    def _class_drop(self, correct: np.ndarray) -> float:
        after, before = self._class_accuracies(correct)
        return round(float(before - after), 12)

    def _slack(self, correct: np.ndarray) -> float:
        """How much more accuracy may be lost."""
        allowed = 1 if self.max_accuracy_drop is None else self.max_accuracy_drop
        return round(float(correct.mean() - self.original.mean()) + allowed, 12)

    def _has_collapsed(self, correct: np.ndarray) -> bool:
        """Whether a repair has lost over half of the checkpoint's lead on guessing.

        A model that guesses is even over the groups, so it can outscore one that fails a group.
        """
        chance = 1 / len(np.unique(self.validation.groups.labels))
        after, before = self._class_accuracies(correct) - chance
        return before > 0 and after < before / 2

    def _class_accuracies(self, correct: np.ndarray) -> np.ndarray:
        """The repair's mean over classes, and the checkpoint's."""
        both = correct, self.original
        return np.array([self.validation.scores(each).mean_class_accuracy for each in both])


def outcomes(
    scored: Mapping[str, CandidateSummary],
    selected: str,
    objections: Mapping[str, str],
    guard: bool,
    held_out: bool,
) -> dict[str, str]:
    """In a few words for each model, why it was or wasn't exported."""
    scores = {n: each.validation.estimated_score for n, each in scored.items() if n != ORIGINAL}
    if selected == ORIGINAL:
        return {n: objections.get(n, "exported: no sound repair") for n in scored}
    ahead = [n for n in scores if scores[n] > scores[selected]]
    found = {n: objections.get(n, "near tie" if n in ahead else "lower score") for n in scores}
    if selected in objections:
        why = "shows no harm" if objections[selected] == UNPROVEN else "named"
    elif any(name not in objections for name in ahead):
        why = "mixing wins a near tie"
    else:
        why = "best sound repair" if len(scores) > 1 or guard or held_out else "named"
    below = scored[ORIGINAL].validation.estimated_score < scores[selected]
    own = "trained on these rows" if held_out else "lower score" if below else "not compared"
    own = "may hide a shortcut" if guard and not below else own
    return {ORIGINAL: own, **found, selected: f"exported: {why}"}

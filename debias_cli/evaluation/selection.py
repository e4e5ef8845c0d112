"""Choosing between repairs, and whether to keep the checkpoint, with allowance for noise."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from debias_cli.evaluation.validation import PRIOR_ROWS, Scores, Validation

ORIGINAL = "original"
STANDARD_ERRORS = 1.0
"""How clear a repair's gain must be before it replaces the checkpoint."""
HARMLESS_DROP = 0.01
"""The mean class accuracy that a repair may lose, and still count as costing next to nothing."""
CAUTION = 5
"""How hard a repair is steered back as its accuracy nears the least that is allowed."""
COLLAPSED, TOO_COSTLY, UNPROVEN = "collapsed", "too costly", "no clear gain"


@dataclass(frozen=True)
class Candidate:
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


class Verdict(NamedTuple):
    """On a model that is still training."""

    score: float
    merit: float
    """What its steps are compared by. One that costs too much is below any that doesn't."""
    noise: float
    """By how much its merit may fall short of an earlier step's by chance."""
    lag: float
    """Above zero where the shortcut should be corrected harder, and below where less hard."""


@dataclass(frozen=True)
class Rule:
    validation: Validation
    original: np.ndarray
    """Whether the checkpoint gets each row right, as `hits` are for any other model."""
    max_accuracy_drop: float | None = None

    def verdict(self, hits: np.ndarray) -> Verdict:
        score, spare = self.validation.score(hits), self._spare(hits)
        lag = min(self.validation.lag(hits), CAUTION * spare)
        if spare < 0:
            return Verdict(score, spare, 0, lag)
        return Verdict(score, score, self.validation.noise(hits), lag)

    def objection(self, hits: np.ndarray, guard: bool) -> str | None:
        """Why this repair shouldn't be exported. Only under the `guard` must it prove a gain."""
        if self._spare(hits) < 0:
            return TOO_COSTLY
        if self._has_collapsed(hits):
            return COLLAPSED
        return UNPROVEN if guard and not self._is_better(hits) else None

    def select(
        self, repairs: Mapping[str, np.ndarray], guard: bool, favoured: Collection[str] = ()
    ) -> tuple[str, dict[str, str]]:
        """The model to export, and each objection to a repair. The `favoured` win a near tie."""
        objections = {name: self.objection(hits, guard) for name, hits in repairs.items()}
        sound = [name for name in repairs if not objections[name]]
        names = sound or [n for n in repairs if self._is_excused(repairs[n], objections[n], guard)]
        best = self._best({name: repairs[name] for name in names}, favoured) if names else ORIGINAL
        return best, {name: why for name, why in objections.items() if why}

    def _best(self, repairs: Mapping[str, np.ndarray], favoured: Collection[str]) -> str:
        scores = {name: self.validation.score(hits) for name, hits in repairs.items()}
        leader = max(scores, key=scores.__getitem__)
        least = scores[leader] - self.validation.doubt(repairs[leader])
        tied = [name for name in scores if name in favoured and scores[name] >= least]
        return max(tied, key=scores.__getitem__, default=leader)

    @property
    def can_miss_a_gain(self) -> bool:
        """Whether some class has so few hard rows that its worst group may not be among them."""
        return self.validation.scarcest()[1] < PRIOR_ROWS

    def _is_excused(self, hits: np.ndarray, objection: str | None, guard: bool) -> bool:
        """Where no gain could show, it is enough that no harm does."""
        if objection != UNPROVEN:
            return objection == COLLAPSED and not guard
        gain, error = self.validation.gain(hits, self.original)
        cheap = self._class_drop(hits) <= HARMLESS_DROP
        return self.can_miss_a_gain and cheap and gain > -STANDARD_ERRORS * error

    def _is_better(self, hits: np.ndarray) -> bool:
        """The more a repair costs, the more it must show."""
        rows = self.validation
        rise = rows.score(hits) - rows.score(self.original)
        if rise <= 0 or hits.sum() >= self.original.sum():
            return rise > 0
        slight = max(HARMLESS_DROP, rows.class_error(hits, self.original))
        if self._class_drop(hits) <= slight and rise > rows.noise(self.original):
            return True
        # Even with no shortcut, accuracy can be traded for a gain on rows that are merely hard.
        gain, error = rows.gain(hits, self.original)
        return gain > STANDARD_ERRORS * error + rows.expected_lag

    def _class_drop(self, hits: np.ndarray) -> float:
        after, before = self._class_accuracies(hits)
        return round(float(before - after), 12)

    def _spare(self, hits: np.ndarray) -> float:
        """How much more accuracy may be lost."""
        allowed = 1 if self.max_accuracy_drop is None else self.max_accuracy_drop
        return round(float(hits.mean() - self.original.mean()) + allowed, 12)

    def _has_collapsed(self, hits: np.ndarray) -> bool:
        """Whether a repair has lost over half of the checkpoint's lead on guessing.

        A model that guesses is even over the groups, so it can outscore one that fails a group.
        """
        chance = 1 / len(np.unique(self.validation.labels))
        after, before = self._class_accuracies(hits) - chance
        return before > 0 and after < before / 2

    def _class_accuracies(self, hits: np.ndarray) -> np.ndarray:
        """The repair's mean over classes, and the checkpoint's."""
        both = hits, self.original
        return np.array([self.validation.scores(each).mean_class_accuracy for each in both])

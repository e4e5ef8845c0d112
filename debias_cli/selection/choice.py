"""Choosing between repairs, and whether to keep the checkpoint, with allowance for noise."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from debias_cli.selection.score import Validation, accuracy_slack

ORIGINAL = "original"
COLLAPSED = "collapsed"
TOO_COSTLY = "too costly"
UNPROVEN = "no clear gain"
GIVES_UP = "gives up a class"
GROWS = "grows a shortcut"
WORSE_EDITS = "worse on edited examples"
SLACK = 0.02
"""How much of the mean over groups an unproven repair may lose, as pruning alone can."""


class Selection(NamedTuple):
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
    grows: Callable[[np.ndarray], bool] = lambda correct: False
    """Whether a model that gets these rows right has a shortcut that the checkpoint lacked."""
    proven: Collection[str] = ()
    """The repairs that have beaten the checkpoint on edited copies of a group that these rows lack.
    If there are any, the others don't compete, since the score can't see that group."""
    worse_on_edits: Collection[str] = ()
    """The repairs that are clearly worse than the checkpoint on edited copies of these rows."""

    def point(self, points: np.ndarray) -> int:
        """Return the first point of a trade-off to which there is no objection, or else 0."""
        sound = (not self._objection(each, gives_up=False) for each in points)
        return next((number for number, is_sound in enumerate(sound) if is_sound), 0)

    def select(
        self, repairs: Mapping[str, np.ndarray], auto: bool, guard: bool, giving_up: Collection[str]
    ) -> Selection:
        """Choose the model to export, and note the objections to any repair.

        `repairs` runs from the gentlest to the most thorough. For each point of a repair's
        trade-off, it says whether each row is right. `giving_up` names those that give up a class.

        With `guard` the checkpoint competes, and only the gentlest repair wins a tie with it: at
        the point where it is most like the checkpoint, and if it keeps the mean over groups there.
        Without `auto` there are no near ties, and a repair that has collapsed is still exported if
        there is no other.
        """
        points = {name: self.point(each) for name, each in repairs.items()}
        correct = {name: repairs[name][point] for name, point in points.items()}
        found = {n: self._objection(correct[n], n in giving_up) for n in repairs}
        objections = {name: WORSE_EDITS for name in repairs if name in self.worse_on_edits}
        objections |= {name: why for name, why in found.items() if why}
        names = [name for name in repairs if name not in objections]
        names = names or [name for name in repairs if not auto and found[name] == COLLAPSED]
        proven = [name for name in names if name in self.proven]
        names, guard = proven or names, guard and not proven
        rivals = {name: correct[name] for name in names}
        rivals |= {ORIGINAL: self.original} if guard or not names else {}
        scores = {name: self.validation.score(each) for name, each in rivals.items()}
        best = max(scores, key=scores.__getitem__)
        least = scores[best] - (self.noise(rivals[best]) if auto else 0)
        tied = [name for name in names if scores[name] >= least] or [ORIGINAL]
        selected = tied[-1 if self.thorough else 0]
        if guard and self.thorough and selected != ORIGINAL:
            unproven = [name for name in tied if scores[name] <= scores[ORIGINAL] + self._error()]
            if selected in unproven:
                # These rows mostly follow the shortcut, so they hide what training has harmed.
                objections |= dict.fromkeys(unproven, UNPROVEN)
                gentlest = next(iter(repairs))
                if gentlest in unproven:
                    points[gentlest] = self._nearest(repairs[gentlest], points[gentlest])
                mildest = repairs[gentlest][points[gentlest]]
                is_harmless = gentlest in tied and not self._lowers_mean(mildest)
                selected = gentlest if is_harmless else ORIGINAL
        if guard and selected == ORIGINAL:
            objections |= dict.fromkeys(names, UNPROVEN)
        return Selection(selected, objections, points)

    def _nearest(self, points: np.ndarray, sound: int) -> int:
        """Return the point with no objection that agrees most with the checkpoint, or `sound`."""
        order = np.argsort((points != self.original).sum(axis=1), kind="stable")
        return next((int(n) for n in order if not self._objection(points[n], False)), sound)

    def _objection(self, correct: np.ndarray, gives_up: bool) -> str | None:
        if self._slack(correct) < 0:
            return TOO_COSTLY
        if gives_up:
            return GIVES_UP
        return COLLAPSED if self._has_collapsed(correct) else GROWS if self.grows(correct) else None

    def noise(self, correct: np.ndarray) -> float:
        """Return how far another score may lie from this model's, and still be tied with it."""
        return self.validation.noise(correct) if self.is_fair else np.inf

    def _lowers_mean(self, correct: np.ndarray) -> bool:
        before, after = map(self.validation.scores, (self.original, correct))
        return after.estimated_mean_group_accuracy < before.estimated_mean_group_accuracy - SLACK

    def _error(self) -> float:
        return self.validation.standard_error(self.original)

    def _slack(self, correct: np.ndarray) -> float:
        """Return how much more accuracy the model may lose."""
        return accuracy_slack(correct, self.original, self.max_accuracy_drop)

    def _has_collapsed(self, correct: np.ndarray) -> bool:
        """Return whether a repair has lost over half of the checkpoint's lead over chance.

        A model that guesses is even over the groups, so it can outscore one that fails a group.
        The checkpoint owes some of its accuracy to the shortcut, so its lead is taken to lie
        halfway between that over the classes and that over the groups.
        """
        groups = self.validation.groups
        chance = 1 / groups.task.choices(groups.labels)
        before, after = map(self.validation.scores, (self.original, correct))
        lead = (before.mean_class_accuracy + before.estimated_mean_group_accuracy) / 2 - chance
        return lead > 0 and after.mean_class_accuracy - chance < lead / 2

"""Choosing between repairs, and whether to keep the checkpoint, with allowance for noise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from debias_cli.evaluation.intervals import paired
from debias_cli.evaluation.selection.score import Validation, accuracy_slack

ORIGINAL = "original"
COLLAPSED = "collapsed"
TOO_COSTLY = "too costly"
UNPROVEN = "no clear gain"
GIVES_UP = "gives up a class"
GROWS = "grows a shortcut"
WORSE_EDITS = "worse on edited examples"
SLACK = 0.02
"""How much of the mean over groups an unproven repair may lose, as pruning alone can."""


@dataclass(frozen=True)
class Contender:
    """A repair, as all that the choice needs to know of it."""

    points: np.ndarray
    """For each point of its trade-off, whether it gets each validation row right."""
    gives_up: bool = False
    """Whether it gives up a class, and the user hasn't allowed that."""
    is_worse_on_edits: bool = False
    """Whether it is clearly worse than the checkpoint on edited copies of the rows."""
    is_proven_on_edits: bool = False
    """Whether it has beaten the checkpoint on edited copies of a group that the rows lack. If any
    repair has, the others don't compete, since the score can't see that group."""
    boldest: int = 0
    """The first point that may be exported, since the earlier ones failed a check."""


@dataclass(frozen=True)
class Policy:
    validation: Validation
    original: np.ndarray
    """Whether the checkpoint gets each row right."""
    max_accuracy_drop: float | None = None
    is_default: bool = True
    """Whether the user left the choice to debias. If not, there are no near ties, and a repair
    that has collapsed is still exported if there is no other."""
    thorough: bool = False
    """Whether a tie goes to the most thorough repair, and not to the gentlest."""
    is_reviewed: bool = False
    """Whether a person has accepted a shortcut, which is surer than a few rare rows can be, and
    the training rows break it often enough to teach a repair."""
    is_fair: bool = True
    """Whether the rows can compare repairs. If not, all are tied."""
    grows: Callable[[np.ndarray], bool] = lambda correct: False
    """Whether a model that gets these rows right has a shortcut that the checkpoint lacked."""

    @property
    def guard(self) -> bool:
        """Whether the checkpoint competes."""
        return self.is_default and self.is_fair


class Decision(NamedTuple):
    selected: str
    objections: dict[str, str]
    """For each repair that failed a check, the first one."""
    points: dict[str, int]
    """For each repair, the point of its trade-off that was judged."""


def _is_too_costly(_: Contender, correct: np.ndarray, policy: Policy) -> bool:
    return accuracy_slack(correct, policy.original, policy.max_accuracy_drop) < 0


def _has_collapsed(_: Contender, correct: np.ndarray, policy: Policy) -> bool:
    """Return whether a repair has lost over half of the checkpoint's lead over chance.

    A model that guesses is even over the groups, so it can outscore one that fails a group.
    The checkpoint owes some of its accuracy to the shortcut, so its lead is taken to lie
    halfway between that over the classes and that over the groups.
    """
    groups = policy.validation.groups
    chance = 1 / groups.task.choices(groups.labels)
    before, after = map(policy.validation.scores, (policy.original, correct))
    lead = (before.mean_class_accuracy + before.estimated_mean_group_accuracy) / 2 - chance
    return lead > 0 and after.mean_class_accuracy - chance < lead / 2


CHECKS: dict[str, Callable[[Contender, np.ndarray, Policy], bool]] = {
    TOO_COSTLY: _is_too_costly,
    GIVES_UP: lambda repair, *_: repair.gives_up,
    COLLAPSED: _has_collapsed,
    GROWS: lambda _, correct, policy: policy.guard and policy.grows(correct),
    WORSE_EDITS: lambda repair, _, policy: policy.is_default and repair.is_worse_on_edits,
}
"""What bars a repair, by name. Each takes it, its answers at one point, and the policy."""


def choose(repairs: Mapping[str, Contender], policy: Policy) -> Decision:
    """Choose the model to export, among `repairs` that run from the gentlest to the most thorough.

    If the checkpoint competes, only the gentlest repair wins a tie with it: at the point where it
    is most like the checkpoint, and if it keeps the mean over groups there. After a review, the
    most thorough repair wins unless the rows show that it harms, or a gentler one is as sound and
    proven on edits.
    """
    validation = policy.validation
    points = {name: sound_point(e.points, policy, e.boldest) for name, e in repairs.items()}
    correct = {name: each.points[points[name]] for name, each in repairs.items()}
    failed = {name: _objection(each, correct[name], policy) for name, each in repairs.items()}
    objections = {name: why for name, why in failed.items() if why}
    names = [name for name in repairs if name not in objections]
    if not (names or policy.is_default):
        names = [name for name in repairs if objections[name] == COLLAPSED]
    proven = [name for name in names if policy.is_default and repairs[name].is_proven_on_edits]
    if policy.guard and policy.is_reviewed:
        sound = [name for name in names if _holds_its_own(correct[name], policy)]
        if sound and sound[-1] == names[-1] and not {*proven} & {*sound[:-1]}:
            return Decision(names[-1], objections, points)
    names, guard = proven or names, policy.guard and not proven

    rivals = {name: correct[name] for name in names}
    rivals |= {ORIGINAL: policy.original} if guard or not names else {}
    scores = {name: validation.score(each) for name, each in rivals.items()}
    best = max(scores, key=scores.__getitem__)
    noise = validation.noise(rivals[best]) if policy.is_fair else np.inf
    least = scores[best] - (noise if policy.is_default else 0)
    tied = [name for name in names if scores[name] >= least] or [ORIGINAL]
    selected = tied[-1 if policy.thorough else 0]

    doubted = [name for name in tied if guard and policy.thorough and name != ORIGINAL]
    if selected in (unproven := [name for name in doubted if not _gains(correct[name], policy)]):
        # These rows mostly follow the shortcut, so they hide what training has harmed.
        objections |= dict.fromkeys(unproven, UNPROVEN)
        gentlest, own = next((name, each.points) for name, each in repairs.items())
        if gentlest in unproven:
            nearest_first = np.argsort((own != policy.original).sum(axis=1), kind="stable")
            points[gentlest] = int(nearest_first[sound_point(own[nearest_first], policy)])
        is_harmless = _change_in_mean(own[points[gentlest]], policy) >= -SLACK
        selected = gentlest if gentlest in tied and is_harmless else ORIGINAL
    if guard and selected == ORIGINAL:
        objections |= dict.fromkeys(names, UNPROVEN)
    return Decision(selected, objections, points)


def sound_point(points: np.ndarray, policy: Policy, start: int = 0) -> int:
    """Return the first point from `start` whose answers pass every check, or else `start`."""
    sound = (not _objection(Contender(points), each, policy) for each in points[start:])
    return next((number for number, is_sound in enumerate(sound, start) if is_sound), start)


def _objection(repair: Contender, correct: np.ndarray, policy: Policy) -> str | None:
    return next((name for name, fails in CHECKS.items() if fails(repair, correct, policy)), None)


def _holds_its_own(correct: np.ndarray, policy: Policy) -> bool:
    """Return whether a repair may gain as much on the rare rows as it loses on the common ones.

    The rare rows are few, and some of them are common ones that were misread. So they get the
    benefit of the doubt, which is the top of their 95% interval.
    """
    rare, changes = policy.validation.groups.conflicting, 1 * correct - policy.original
    gain = paired((changes[rare] > 0).sum(), (changes[rare] < 0).sum(), rare.sum())[1]
    return bool(gain + changes[~rare].sum() / max(1, (~rare).sum()) >= 0)


def _gains(correct: np.ndarray, policy: Policy) -> bool:
    """Return whether a repair clearly outscores the checkpoint, and keeps the mean over groups.

    One that lifts the worst group but lowers the mean has only moved errors between these groups.
    It has given up evidence, and so leans harder on any shortcut that they don't show.
    """
    validation, original = policy.validation, policy.original
    bar = validation.score(original) + validation.standard_error(original)
    return validation.score(correct) > bar and _change_in_mean(correct, policy) >= 0


def _change_in_mean(correct: np.ndarray, policy: Policy) -> float:
    before, after = map(policy.validation.scores, (policy.original, correct))
    return after.estimated_mean_group_accuracy - before.estimated_mean_group_accuracy

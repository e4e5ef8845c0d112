"""Choosing the model to export, from the candidates' answers and the audit's edited copies."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from debias_cli.auditing.changes import grown
from debias_cli.auditing.copies import Copies, edited_copies, rechecked
from debias_cli.auditing.findings import EditCheck
from debias_cli.auditing.verdict import Audited
from debias_cli.evaluation.intervals import paired
from debias_cli.evaluation.selection.choice import (
    ORIGINAL,
    Contender,
    Decision,
    Policy,
    choose,
    sound_point,
)
from debias_cli.evaluation.selection.trade_off import Option, trade_off
from debias_cli.export.candidate import Candidate
from debias_cli.export.class_check import ClassCheck

RULES = 4
"""The version of the rules by which a model is chosen. Under another, it is chosen again."""
STRIDE = 4
"""A repair that is worse on edited copies is tried again this many points along its trade-off."""


@dataclass(frozen=True)
class Choice:
    """The model to export, and the grounds on which it was chosen."""

    candidates: dict[str, Candidate]
    """The checkpoint and the repairs, each at the point of its trade-off that was judged."""
    policy: Policy
    decision: Decision
    lost_classes: dict[str, np.ndarray]
    trade_off: list[Option]
    check: ClassCheck
    audited: Audited
    """The audit of the checkpoint, with the shortcuts that the user named for any candidate."""
    edits: list[EditCheck]
    """How the selected model does on edited copies of validation rows."""

    @property
    def selected(self) -> Candidate:
        return self.candidates[self.decision.selected]


def choice_among(
    given: Mapping[str, Candidate],
    policy: Policy,
    audited: Audited,
    check: ClassCheck,
    allow_class_loss: bool,
) -> Choice:
    """Measure what `choose` needs to know of the checkpoint and its repairs, and call it.

    Where the validation rows lack the group that breaks a shortcut, edited copies stand in for it.
    """
    rows, copies = policy.validation.groups.rows, edited_copies(audited)
    policy = replace(policy, grows=lambda correct: bool(grown(audited, rows, correct)))

    @cache
    def on_copies(name: str, point: int) -> list[np.ndarray]:
        if not copies:
            return []
        classifier = given[name].at(point).classifier()
        return [each.correct(audited, classifier) for each in copies]

    def on_stand_ins(name: str, point: int) -> float:
        pairs = zip(copies, on_copies(name, point), strict=True)
        return min((float(own.mean()) for each, own in pairs if each.stand_in), default=1)

    def edits(each: Candidate) -> list[EditCheck]:
        before, after = on_copies(ORIGINAL, 0), on_copies(each.name, each.point)
        return [*map(Copies.check, copies, before, after)]

    def is_worse(each: Candidate) -> bool:
        return policy.is_default and any(own.is_worse for own in edits(each))

    @cache
    def sound(name: str, start: int) -> Candidate:
        return given[name].at(sound_point(given[name].points, policy, start))

    def boldest_of(each: Candidate) -> int:
        """Evening out the groups costs the common ones accuracy, and so their edited copies too."""
        starts = range(0, len(each.points), STRIDE)
        return next((start for start in starts if not is_worse(sound(each.name, start))), 0)

    boldest = {name: boldest_of(each) for name, each in given.items()}
    judged = {name: sound(name, start) for name, start in boldest.items()}
    repairs = [each for name, each in judged.items() if name != ORIGINAL]
    lost = {each.name: check.lost_by(each) for each in repairs}
    correct = {n: on_copies(n, each.point) for n, each in judged.items() if policy.is_default}
    proven = _proven(correct, copies, policy.is_fair) if correct else []
    contenders = {
        each.name: Contender(
            each.points,
            gives_up=bool(len(lost[each.name])) and not allow_class_loss,
            is_worse_on_edits=is_worse(each),
            is_proven_on_edits=each.name in proven,
            boldest=boldest[each.name],
        )
        for each in sorted(repairs, key=lambda each: each.thoroughness)
    }
    while True:
        decision = choose(contenders, policy)
        judged |= {name: given[name].at(point) for name, point in decision.points.items()}
        winner = judged[decision.selected]
        checks = edits(winner)
        if checks and winner.name != ORIGINAL:
            checks = rechecked(audited, checks, judged[ORIGINAL].classifier(), winner.classifier())
        # The verdict would advise against a winner that fails this closer look, so it is barred.
        if not (policy.is_default and any(each.is_worse for each in checks)):
            break
        contenders[winner.name] = replace(contenders[winner.name], is_worse_on_edits=True)
    options = trade_off(contenders, policy, on_stand_ins) if policy.is_fair else []
    return Choice(judged, policy, decision, lost, options, check, audited, checks)


def _proven(correct: dict[str, list[np.ndarray]], copies: list[Copies], is_fair: bool) -> list[str]:
    """Return the repairs that are clearly better than the checkpoint on the copies that stand in
    for validation rows, and that no other repair is clearly better than."""
    deciding = [
        n for n, each in enumerate(copies) if each.is_repaired and (each.stand_in or not is_fair)
    ]
    if not deciding:
        return []
    joined = {name: np.concatenate([each[n] for n in deciding]) for name, each in correct.items()}

    def beats(one: np.ndarray, other: np.ndarray) -> bool:
        return paired((one > other).sum(), (one < other).sum(), len(one))[0] > 0

    return [
        name
        for name, own in joined.items()
        if beats(own, joined[ORIGINAL]) and not any(beats(each, own) for each in joined.values())
    ]

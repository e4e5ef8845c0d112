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
from debias_cli.export.candidate import Candidate
from debias_cli.export.class_check import ClassCheck
from debias_cli.selection.choice import ORIGINAL, Selection, Selector
from debias_cli.selection.trade_off import Option, trade_off

RULES = 1
"""The version of the rules by which a model is chosen. Under another, it is chosen again."""


@dataclass(frozen=True)
class Choice:
    """The model to export, and the grounds on which it was chosen."""

    candidates: dict[str, Candidate]
    """The checkpoint and the repairs, each at the point of its trade-off that was judged."""
    selector: Selector
    selection: Selection
    guard: bool
    """Whether the checkpoint took part in the selection."""
    lost_classes: dict[str, np.ndarray]
    trade_off: list[Option]
    check: ClassCheck
    audited: Audited
    """The audit of the checkpoint, with the shortcuts that the user named for any candidate."""
    edits: list[EditCheck]
    """How the selected model does on edited copies of validation rows."""


def choose(
    given: Mapping[str, Candidate],
    selector: Selector,
    audited: Audited,
    check: ClassCheck,
    is_default: bool,
    allow_class_loss: bool,
) -> Choice:
    """Choose the model to export, among the checkpoint and its repairs.

    A repair that gives up a class is barred, unless the user allows it. By default so is one in
    which a shortcut has grown or that is worse on edited copies, and the checkpoint competes too,
    unless it was trained on the validation rows. Where those rows lack the group that breaks a
    shortcut, the edited copies stand in for it.
    """
    names, guard = [name for name in given if name != ORIGINAL], is_default and selector.is_fair
    if guard:
        rows = selector.validation.groups.rows
        selector = replace(selector, grows=lambda correct: bool(grown(audited, rows, correct)))

    gentlest_first = sorted(names, key=lambda name: given[name].thoroughness)
    points = {name: given[name].points for name in gentlest_first}
    repairs = {name: given[name].at(selector.point(points[name])) for name in names}

    lost = {name: check.lost_by(candidate) for name, candidate in repairs.items()}
    barred = [name for name in names if len(lost[name]) and not allow_class_loss]

    candidates, copies = {ORIGINAL: given[ORIGINAL], **repairs}, edited_copies(audited)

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

    if is_default:
        correct = {name: on_copies(name, each.point) for name, each in candidates.items()}
        worse = [name for name in names if any(each.is_worse for each in edits(repairs[name]))]
        proven = _proven(correct, copies, selector.is_fair)
        selector = replace(selector, proven=proven, worse_on_edits=worse)

    rules = points, is_default, guard, barred
    selection = selector.select(*rules)
    candidates |= {name: given[name].at(point) for name, point in selection.points.items()}
    checks = edits(candidates[selection.selected])
    if checks and selection.selected != ORIGINAL:
        models = (candidates[name].classifier() for name in (ORIGINAL, selection.selected))
        checks = rechecked(audited, checks, *models)
    return Choice(
        candidates=candidates,
        selector=selector,
        selection=selection,
        guard=guard,
        lost_classes=lost,
        trade_off=trade_off(selector, *rules, on_stand_ins) if selector.is_fair else [],
        check=check,
        audited=audited,
        edits=checks,
    )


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

"""The repair from start to finish, and the policy of the default.

The stages do the work, and skip what is up to date. This file decides their order, and what is
different when the user has named no method. Its inputs were checked by `api`.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from debias_cli.auditing.changes import grown
from debias_cli.auditing.copies import Copies, Edits, edited_copies, rechecked
from debias_cli.auditing.findings import EditCheck
from debias_cli.auditing.groups import find_groups
from debias_cli.auditing.search import Search
from debias_cli.auditing.verdict import judge
from debias_cli.base.runtime import Runtime
from debias_cli.evaluation.intervals import paired
from debias_cli.export.caveats import looks_seen
from debias_cli.export.class_check import ClassCheck
from debias_cli.export.repair import Repair
from debias_cli.options.settings import Settings
from debias_cli.selection.choice import ORIGINAL, Selector
from debias_cli.selection.score import Validation
from debias_cli.selection.summary import CandidateSummary
from debias_cli.selection.trade_off import trade_off
from debias_cli.stages.export import Choice, export
from debias_cli.stages.finetune import finetune
from debias_cli.stages.mask import mask
from debias_cli.stages.request import REPAIR, Request
from debias_cli.stages.results import TaskSetSize
from debias_cli.stages.scoring_groups import scoring_groups
from debias_cli.stages.taskset import taskset
from debias_cli.stages.training import plan_for
from debias_cli.store.candidate import Candidate
from debias_cli.store.fingerprints import fingerprint
from debias_cli.store.folder import FINETUNE_STAGE, TASKSET_STAGE
from debias_cli.store.workspace import Workspace


def repair(workspace: Workspace, request: Request) -> Repair:
    """Repair a checkpoint whose data is embedded and clustered.

    By default one network is trained, `remix`, and only if there is a shortcut. Beside it stands
    `refit`, which is only pruned, as the gentlest model to fall back on.
    """
    # The audit finds the shortcuts, and marks each row as following them or breaking them.
    search = find_groups(workspace, request.settings, request.runtime)
    request = needed(workspace, request)
    # The task set draws those groups evenly, and the audit's edits make more of the rare ones.
    build_task_sets(search, request)
    # A mask chooses the weights to prune, with the contrastive loss, while all of them are frozen.
    learn_masks(workspace, request)
    # The weights that are left are trained, and the head is moved to even out the groups.
    finetune_all(workspace, request)
    # The validation rows and edited copies of them judge the result, and may keep the checkpoint.
    choice = choose(search, request)
    # The choice is written in the checkpoint's own format, read back and measured.
    return export(choice, request)


def needed(workspace: Workspace, request: Request) -> Request:
    """Leave out the default's `remix` if no shortcut was confirmed or named."""
    if _is_known(workspace, request.settings) or not request.is_optional:
        return request
    return replace(request, methods={n: m for n, m in request.methods.items() if n != REPAIR})


def build_task_sets(search: Search, request: Request) -> dict[str, TaskSetSize]:
    """The default repairs only what the audit found, unless true groups imply a shortcut."""
    workspace, settings, runtime = search.workspace, request.settings, request.runtime
    only_findings = request.is_default and not settings.select_group

    def edits(shortcuts: list[str]) -> Edits:
        return Edits.of(judge(search, shortcuts))

    return {
        name: taskset(workspace, name, method, settings, runtime, only_findings, edits)
        for name, method in request.methods.items()
    }


def learn_masks(workspace: Workspace, request: Request) -> None:
    for name in filter(workspace.folder.is_masked, request.methods):
        mask(Candidate(workspace, name), request.settings, request.runtime)


def finetune_all(workspace: Workspace, request: Request) -> dict[str, CandidateSummary]:
    return {name: _finetune(Candidate(workspace, name), request) for name in request.methods}


def choose(search: Search, request: Request) -> Choice:
    """Choose the model to export.

    A repair that gives up a class is barred, unless the user allows it. By default so is one in
    which a shortcut has grown or that is worse on edited copies, and the checkpoint competes too,
    unless it was trained on the validation rows. Where those rows lack the group that breaks a
    shortcut, the edited copies stand in for it.
    """
    workspace, names, settings = search.workspace, [*request.methods], request.settings
    folder = workspace.folder
    designs = (folder.entry(TASKSET_STAGE, name).settings for name in names)
    shortcuts = [*dict.fromkeys(each for design in designs for each in design.get("shortcut", []))]
    scoring = settings.model_copy(update={"shortcut": shortcuts})
    selector = _selector(workspace, scoring, request.runtime, only_findings=request.is_default)
    guard, audited = request.is_default and selector.is_fair, judge(search, shortcuts)
    if guard:
        rows = selector.validation.groups.rows
        selector = replace(selector, grows=lambda correct: bool(grown(audited, rows, correct)))

    gentlest_first = sorted(names, key=lambda name: Candidate(workspace, name).thoroughness())
    points = {name: Candidate(workspace, name).points() for name in gentlest_first}
    repairs = {name: Candidate(workspace, name, selector.point(points[name])) for name in names}

    trained_at = folder.entry(FINETUNE_STAGE, names[0]).settings["batch_size"]
    check = ClassCheck(workspace, settings.given.get("batch_size", trained_at), request.runtime)
    lost = {name: check.lost_by(candidate) for name, candidate in repairs.items()}
    barred = [name for name in names if len(lost[name]) and not settings.allow_class_loss]

    candidates, copies = {ORIGINAL: Candidate(workspace), **repairs}, edited_copies(audited)

    @cache
    def on_copies(name: str, point: int) -> list[np.ndarray]:
        if not copies:
            return []
        classifier = Candidate(workspace, name, point).classifier()
        return [each.correct(audited, classifier) for each in copies]

    def on_stand_ins(name: str, point: int) -> float:
        pairs = zip(copies, on_copies(name, point), strict=True)
        return min((float(own.mean()) for each, own in pairs if each.stand_in), default=1)

    def edits(each: Candidate) -> list[EditCheck]:
        before, after = on_copies(ORIGINAL, 0), on_copies(each.name, each.point)
        return [*map(Copies.check, copies, before, after)]

    if request.is_default:
        correct = {name: on_copies(name, each.point) for name, each in candidates.items()}
        worse = [name for name in names if any(each.is_worse for each in edits(repairs[name]))]
        proven = _proven(correct, copies, selector.is_fair)
        selector = replace(selector, proven=proven, worse_on_edits=worse)

    rules = points, request.is_default, guard, barred
    selection = selector.select(*rules)
    candidates |= {n: Candidate(workspace, n, point) for n, point in selection.points.items()}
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


def _is_known(workspace: Workspace, settings: Settings) -> bool:
    """Return whether the audit has confirmed a shortcut, or the user has named one."""
    return bool(settings.select_group or settings.shortcut or workspace.shortcuts)


def _selector(
    workspace: Workspace, settings: Settings, runtime: Runtime, only_findings: bool
) -> Selector:
    """A tie goes to the most thorough repair if a shortcut is known, and else to the gentlest."""
    groups = scoring_groups(workspace, settings, runtime, only_findings)
    is_known = _is_known(workspace, settings)
    return Selector(
        validation=Validation(groups, workspace.subject_of_rows[groups.rows]),
        original=Candidate(workspace).correct(),
        max_accuracy_drop=settings.max_accuracy_drop,
        thorough=is_known,
        is_fair=not (workspace.folder.data.held_out or (is_known and looks_seen(workspace))),
    )


def _finetune(candidate: Candidate, request: Request) -> CandidateSummary:
    workspace, plan = candidate.workspace, plan_for(candidate, FINETUNE_STAGE, request.settings)
    by_class = workspace.folder.entry(TASKSET_STAGE, candidate.name).result.by_class
    validation = _selector(workspace, plan.settings, request.runtime, by_class).validation
    if validation.groups.columns:
        plan = plan.depending_on(fingerprint(validation.groups.cells.tolist()))
    return finetune(candidate, plan, validation, request.runtime)

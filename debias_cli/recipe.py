"""The repair from start to finish, and the policy of the default.

The stages do the work, and skip what is up to date. This file decides their order, and what is
different when the user has named no method. Its inputs were checked by `api`.
"""

from dataclasses import replace

import numpy as np

from debias_cli.auditing.groups import find_groups
from debias_cli.base.runtime import Runtime
from debias_cli.export.class_check import ClassCheck
from debias_cli.export.repair import Repair
from debias_cli.methods.registry import AUTO_METHODS
from debias_cli.options.settings import Settings
from debias_cli.selection.choice import ORIGINAL, Selector
from debias_cli.selection.score import Validation
from debias_cli.selection.summary import CandidateSummary
from debias_cli.selection.trade_off import trade_off
from debias_cli.stages.export import Choice, export
from debias_cli.stages.finetune import finetune
from debias_cli.stages.mask import mask
from debias_cli.stages.request import Request
from debias_cli.stages.results import TaskSetSize
from debias_cli.stages.scoring_groups import scoring_groups
from debias_cli.stages.taskset import taskset
from debias_cli.stages.training import plan_for
from debias_cli.store.candidate import Candidate
from debias_cli.store.fingerprints import fingerprint
from debias_cli.store.folder import FINETUNE_STAGE, TASKSET_STAGE
from debias_cli.store.workspace import Workspace
from debias_cli.training.monitor import Monitor


def repair(workspace: Workspace, request: Request) -> Repair:
    """Repair a checkpoint whose data is embedded and clustered.

    By default there are three candidates: `refit`, `remix` and `adjust`.
    """
    # The audit names the shortcuts, and marks each row as following them or breaking them.
    audit = find_groups(workspace, request.settings, request.runtime)
    # Each candidate gets the rows to learn from, weighted so that those groups are even.
    build_task_sets(workspace, request)
    # A mask chooses the weights to prune, while all of them are frozen.
    learn_masks(workspace, request)
    # The weights that are left are trained, and the head is moved to even out the groups.
    finetune_all(workspace, request)
    # The validation rows choose among the candidates, and may keep the checkpoint.
    choice = choose(workspace, request)
    # The choice is written in the checkpoint's own format, read back and measured.
    return export(choice, audit, request)


def build_task_sets(workspace: Workspace, request: Request) -> dict[str, TaskSetSize]:
    """The default repairs only what the audit found, unless true groups imply a shortcut."""
    only_findings = request.is_default and not request.settings.select_group
    return {
        name: taskset(workspace, name, method, request.settings, request.runtime, only_findings)
        for name, method in request.methods.items()
    }


def learn_masks(workspace: Workspace, request: Request) -> None:
    for name in filter(workspace.folder.is_masked, request.methods):
        mask(Candidate(workspace, name), request.settings, request.runtime)


def finetune_all(workspace: Workspace, request: Request) -> dict[str, CandidateSummary]:
    """The default's candidates go first, and each stops early if it can't beat those before it."""
    defaults = [method.name for method in AUTO_METHODS] if request.is_default else []
    racing = [Candidate(workspace, name) for name in defaults if name in request.methods]
    summaries = {
        candidate.name: _finetune(candidate, racing[:place], request)
        for place, candidate in enumerate(racing)
    }
    others = [name for name in request.methods if name not in summaries]
    return summaries | {name: _finetune(Candidate(workspace, name), [], request) for name in others}


def choose(workspace: Workspace, request: Request) -> Choice:
    """Choose the model to export.

    By default the checkpoint competes too, unless it was trained on the validation rows. A repair
    that gives up a class is barred, unless the user allows it.
    """
    folder, names, settings = workspace.folder, [*request.methods], request.settings
    designs = (folder.entry(TASKSET_STAGE, name).settings for name in names)
    shortcuts = [*dict.fromkeys(each for design in designs for each in design.get("shortcut", []))]
    scoring = settings.model_copy(update={"shortcut": shortcuts})
    selector = _selector(workspace, scoring, request.runtime, only_findings=request.is_default)
    guard = request.is_default and selector.is_fair

    gentlest_first = sorted(names, key=lambda name: Candidate(workspace, name).thoroughness())
    points = {name: Candidate(workspace, name).points() for name in gentlest_first}
    repairs = {name: Candidate(workspace, name, selector.point(points[name])) for name in names}

    trained_at = folder.entry(FINETUNE_STAGE, names[0]).settings["batch_size"]
    check = ClassCheck(workspace, settings.given.get("batch_size", trained_at), request.runtime)
    lost = {name: check.lost_by(candidate) for name, candidate in repairs.items()}
    barred = [name for name in names if len(lost[name]) and not settings.allow_class_loss]

    rules = points, request.is_default, guard, barred
    return Choice(
        candidates={ORIGINAL: Candidate(workspace), **repairs},
        selector=selector,
        selection=selector.select(*rules),
        guard=guard,
        lost_classes=lost,
        trade_off=trade_off(selector, *rules) if selector.is_fair else [],
        check=check,
        shortcuts=shortcuts,
    )


def _selector(
    workspace: Workspace, settings: Settings, runtime: Runtime, only_findings: bool
) -> Selector:
    """A tie goes to the most thorough repair if a shortcut is known, and else to the gentlest."""
    groups = scoring_groups(workspace, settings, runtime, only_findings)
    is_fair = not workspace.folder.data.held_out
    is_known = settings.select_group or settings.shortcut or (workspace.shortcuts and is_fair)
    return Selector(
        validation=Validation(groups, workspace.subject_of_rows[groups.rows]),
        original=Candidate(workspace).correct(),
        max_accuracy_drop=settings.max_accuracy_drop,
        thorough=bool(is_known),
        is_fair=is_fair,
    )


def _finetune(candidate: Candidate, rivals: list[Candidate], request: Request) -> CandidateSummary:
    """Train a candidate, with the score that would beat its trained `rivals` as its target."""
    workspace, plan = candidate.workspace, plan_for(candidate, FINETUNE_STAGE, request.settings)
    by_class = workspace.folder.entry(TASKSET_STAGE, candidate.name).result.by_class
    selector = _selector(workspace, plan.settings, request.runtime, only_findings=by_class)
    validation = selector.validation
    monitor = Monitor(validation, selector.original, selector.max_accuracy_drop)
    if validation.groups.columns:
        plan = plan.depending_on(fingerprint(validation.groups.cells.tolist()))
    if rivals:
        answers = [points[selector.point(points)] for points in map(Candidate.points, rivals)]
        own = bool(plan.settings.mix), plan.settings.finetune_steps
        are_gentler = [rival.thoroughness() <= own for rival in rivals]
        plan = plan.depending_on(fingerprint(np.stack(answers).tolist(), are_gentler))
        seen = [monitor.extrapolated(each[monitor.checked]) for each in answers]
        monitor = replace(monitor, target=max(map(selector.score_to_beat, seen, are_gentler)))
    return finetune(candidate, plan, monitor, request.runtime)

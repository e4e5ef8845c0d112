"""The export stage: choose a candidate, write its model folder, and score what was written."""

import hashlib
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import safetensors.torch
from torch import Tensor

from debias_cli import files
from debias_cli.data.manifest import VAL
from debias_cli.errors import DebiasError
from debias_cli.evaluation.selection import (
    COLLAPSED,
    ORIGINAL,
    UNPROVEN,
    CandidateSummary,
    Selector,
)
from debias_cli.evaluation.validation import Scores, Validation
from debias_cli.export.card import CARD, model_card
from debias_cli.inference import InferenceLoop
from debias_cli.options.settings import Settings
from debias_cli.results import SCHEMA, Repair, validation_entry
from debias_cli.run import judging, origin
from debias_cli.run.fingerprints import fingerprint
from debias_cli.run.folder import (
    CLUSTER_STAGE,
    FINETUNE_STAGE,
    MODEL,
    PAGE,
    REPORT,
    TASKSET_STAGE,
    WEIGHTS,
    RunFolder,
)
from debias_cli.run.training import trained
from debias_cli.run.workspace import Workspace
from debias_cli.runtime import Runtime

log = logging.getLogger(__name__)


def export(
    workspace: Workspace, names: list[str], auto: bool, options: Mapping[str, Any], runtime: Runtime
) -> Repair:
    """Under `auto` the checkpoint competes too, unless it has seen the validation rows."""
    folder, checkpoint = workspace.folder, workspace.checkpoint
    held_out = folder.record["data"]["held_out"]
    guard, rule = auto and not held_out, judging.rule(workspace, Settings.of(options))
    correct = {name: judging.correct(workspace, name) for name in names}
    candidates = {ORIGINAL: original(workspace, rule.validation)}
    for name in names:
        scores = rule.validation.scores(correct[name])
        candidates[name] = replace(trained(workspace, FINETUNE_STAGE, name), validation=scores)
    # Mixing helps on kinds of image that the validation split is too small to hold.
    mixed = [name for name in names if auto and settings(folder, name).get("mix")]
    selected, objections = rule.select(correct, guard, mixed)
    tensors = weights(workspace, selected)
    record, model = folder.record["model"], checkpoint.classifier(tensors).network
    source = record["path"], origin.evaluation_options(record)
    repair = Repair(
        selected,
        candidates,
        guard,
        held_out,
        *source,
        folder.file(MODEL),
        model,
        objections=objections,
        select_group=rule.validation.columns,
        max_accuracy_drop=rule.max_accuracy_drop,
    )
    _warn(repair)
    _warn_of_doubt(workspace, repair, rule)

    inputs = _inputs(folder, names, guard)
    ruling = fingerprint(
        repair.select_group, rule.validation.groups.tolist(), rule.max_accuracy_drop
    )
    if folder.record.get("export") == _record(folder, inputs, ruling):
        exported = json.loads(folder.file(REPORT).read_bytes())
        if exported["selected"] == selected:  # another version's rule may have chosen otherwise
            log.info("export is up to date.")
            reported = exported["candidates"][selected]
            return _rescored(repair, reported["sparsity"], Scores(**reported["validation"]))
    size = (
        options.get("batch_size")
        or folder.entry(FINETUNE_STAGE, names[0])["settings"]["batch_size"]
    )
    repair = _write(workspace, repair, rule.validation, tensors, size, runtime)
    files.remove(folder.file(PAGE))  # which was of another model
    folder.record["export"] = _record(folder, inputs, ruling)
    folder.save()
    return repair


def original(workspace: Workspace, validation: Validation) -> CandidateSummary:
    scores = validation.scores(judging.correct(workspace, ORIGINAL))
    return CandidateSummary(ORIGINAL, workspace.checkpoint.classifier().sparsity(), scores)


def settings(folder: RunFolder, name: str) -> dict[str, Any]:
    """Those that had an effect on the candidate, and what it worked out for itself."""
    if name == ORIGINAL:
        return {}
    used: dict[str, Any] = {}
    for stage in (TASKSET_STAGE, *reversed(folder.training_stages(name))):
        entry = folder.entry(stage, name)
        used |= entry["settings"] | entry["result"].get("found", {})
    if "k" in used:
        used["k"] = used["k"] or folder.entry(CLUSTER_STAGE)["result"]["k"]
    return {key: value for key, value in sorted(used.items()) if value not in (None, [])}


def weights(workspace: Workspace, name: str) -> dict[str, Tensor]:
    if name == ORIGINAL:
        return workspace.checkpoint.weights_of(workspace.checkpoint.model.network)
    return safetensors.torch.load_file(workspace.folder.file(WEIGHTS, name))


def current(folder: RunFolder) -> dict[str, Any]:
    """report.json, if it is of the candidates as they now are."""
    with suppress(OSError, ValueError, KeyError):
        exported = json.loads(folder.file(REPORT).read_bytes())
        names = [name for name in exported["candidates"] if name != ORIGINAL]
        fresh = folder.record["export"]["inputs"] == _inputs(folder, names, exported["guard"])
        if fresh and all(folder.is_done(FINETUNE_STAGE, name) for name in names):
            return exported
    raise DebiasError(
        f"{folder.path} has no export that is up to date. First run: debias prune {folder.quoted}"
    )


def _inputs(folder: RunFolder, names: list[str], guard: bool) -> str:
    return fingerprint(guard, [(n, folder.entry(FINETUNE_STAGE, n)["fingerprint"]) for n in names])


def _warn(repair: Repair) -> None:
    for name, objection in repair.objections.items():
        if objection == COLLAPSED:
            log.warning(
                "%s has collapsed: it is nearer to guessing than to the checkpoint. %s",
                name,
                "Prune less, lower --beta, or raise --finetune-steps."
                if repair.candidates[name].masked
                else "Lower --finetune-lr, or the weight of its penalty.",
            )
    before, after = (repair.candidates[name].validation for name in (ORIGINAL, repair.selected))
    if not (repair.held_out or repair.guard) and after.estimated_score < before.estimated_score:
        log.warning(
            "%s has a lower estimated score than the checkpoint. It is exported because you "
            "named it; without --method, the better of the two is kept.",
            repair.selected,
        )


def _warn_of_doubt(workspace: Workspace, repair: Repair, rule: Selector) -> None:
    unproven = [name for name, objection in repair.objections.items() if objection == UNPROVEN]
    label, count = rule.validation.scarcest()
    few = (
        f"{f'only {count}' if count else 'none'} of the validation images of class "
        f"{workspace.classes[label]} seem to break the shortcut"
    )
    if repair.selected in unproven:
        log.warning(
            "The gain is unproven: %s. %s is exported since it shows no harm. Check it on true "
            "groups.",
            few,
            repair.selected,
        )
    elif repair.selected == ORIGINAL and unproven:
        scores = {name: each.validation.estimated_score for name, each in repair.candidates.items()}
        best = max(unproven, key=scores.__getitem__)
        anyway = f"check it on true groups: debias export {workspace.folder.quoted} --name {best}"
        if rule.can_miss_a_gain:
            log.warning(
                "A gain may have gone unseen: %s. Add more, or export a repair without that proof "
                "and %s",
                few,
                anyway,
            )
        elif scores[best] > scores[ORIGINAL]:
            log.warning(
                "%s scores higher than the checkpoint, but it costs accuracy, and could score so "
                "with no shortcut to repair. If you know of one, export it and %s",
                best,
                anyway,
            )


def _write(
    workspace: Workspace,
    repair: Repair,
    validation: Validation,
    tensors: dict[str, Tensor],
    batch_size: int,
    runtime: Runtime,
) -> Repair:
    folder, checkpoint = workspace.folder, workspace.checkpoint
    with files.staged(folder.file(REPORT)) as report, files.staged(repair.path) as draft:
        draft.mkdir()
        reloaded = checkpoint.write(tensors, draft)
        selected = repair.candidates[repair.selected]
        scores = selected.validation
        if not selected.cross_validated:  # or the export would be scored on its own training rows
            scoring = InferenceLoop.over(workspace.rows(VAL), batch_size, "Scoring the export")
            answers = scoring.predictions(reloaded, workspace.rereadable, runtime)
            scores = validation.scores(answers == validation.labels)
        repair = _rescored(repair, reloaded.sparsity(), scores)
        card = model_card(repair, checkpoint, settings(folder, repair.selected))
        (draft / CARD).write_text(card, encoding="utf-8")
        report.write_bytes(files.as_json(_report(workspace, repair)))
    return repair


def _rescored(repair: Repair, sparsity: float, scores: Scores) -> Repair:
    exported = replace(repair.candidates[repair.selected], sparsity=sparsity, validation=scores)
    return replace(repair, candidates=repair.candidates | {repair.selected: exported})


def _record(folder: RunFolder, inputs: str, ruling: str) -> dict[str, str]:
    """Covers what was written too: scripts move, edit and delete these files."""
    digest = hashlib.sha256()
    for path in [*sorted(folder.file(MODEL).glob("*")), folder.file(REPORT)]:
        digest.update(path.read_bytes() if path.is_file() else b"")
    return {"inputs": inputs, "ruling": ruling, "outputs": digest.hexdigest()}


def _report(workspace: Workspace, repair: Repair) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "selected": repair.selected,
        "guard": repair.guard,
        "validation": validation_entry(
            len(workspace.rows(VAL)), repair.held_out, repair.select_group
        ),
        "accuracy_drop": repair.accuracy_drop,
        "max_accuracy_drop": repair.max_accuracy_drop,
        "objections": repair.objections,
        "candidates": {
            name: asdict(candidate) | {"settings": settings(workspace.folder, name)}
            for name, candidate in repair.candidates.items()
        },
    }

"""The export stage: choose a candidate, write its model folder, and score what was written."""

import hashlib
import json
import logging
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import safetensors.torch
from torch import Tensor

from debias_cli.data.manifest import VAL
from debias_cli.errors import DebiasError
from debias_cli.evaluation.selection import Candidate, Scores, has_collapsed
from debias_cli.pipeline import files, origin
from debias_cli.pipeline.card import CARD, model_card
from debias_cli.pipeline.folder import (
    CLUSTER_STAGE,
    FINETUNE_STAGE,
    MODEL,
    PAGE,
    REPORT,
    TASKSET_STAGE,
    WEIGHTS,
    RunFolder,
    fingerprint,
)
from debias_cli.pipeline.results import ORIGINAL, SCHEMA, Repair, validation_entry
from debias_cli.pipeline.training import trained
from debias_cli.pipeline.workspace import Workspace
from debias_cli.runtime import Runtime

log = logging.getLogger(__name__)


def export(
    workspace: Workspace, names: list[str], auto: bool, batch_size: int | None, runtime: Runtime
) -> Repair:
    """Under `auto` the checkpoint competes too, unless it has seen the validation rows."""
    folder, checkpoint = workspace.folder, workspace.checkpoint
    held_out = folder.record["data"]["held_out"]
    guard = auto and not held_out
    candidates = {ORIGINAL: original(workspace)}
    candidates |= {name: trained(workspace, FINETUNE_STAGE, name) for name in names}
    classes = len(np.unique(workspace.labels[workspace.rows(VAL)]))
    selected = _select(candidates, classes, guard)
    if not held_out and _score(candidates[selected]) < _score(candidates[ORIGINAL]):
        log.warning(
            "%s has a lower estimated score than the checkpoint. It is exported because you "
            "named it; without --method, the better of the two is kept.",
            selected,
        )
    tensors = weights(workspace, selected)
    record, model = folder.record["model"], checkpoint.classifier(tensors).network
    source = record["path"], origin.evaluation_options(record)
    repair = Repair(selected, candidates, guard, held_out, *source, folder.file(MODEL), model)

    inputs = _inputs(folder, names, guard)
    if folder.record.get("export") == _record(folder, inputs):
        log.info("export is up to date.")
        reported = json.loads(folder.file(REPORT).read_bytes())["candidates"][selected]
        return _rescored(repair, reported["sparsity"], Scores(**reported["validation"]))
    batch_size = batch_size or folder.entry(FINETUNE_STAGE, names[0])["settings"]["batch_size"]
    repair = _write(workspace, repair, tensors, batch_size, runtime)
    files.remove(folder.file(PAGE))  # which was of another model
    folder.record["export"] = _record(folder, inputs)
    folder.save()
    return repair


def original(workspace: Workspace) -> Candidate:
    rows = workspace.rows(VAL)
    scores = workspace.scores(workspace.embedded("predictions", rows) == workspace.labels[rows])
    return Candidate(ORIGINAL, workspace.checkpoint.classifier().sparsity(), scores)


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
    return {key: value for key, value in sorted(used.items()) if value is not None}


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


def _select(candidates: dict[str, Candidate], classes: int, guard: bool) -> str:
    """The best score among the models that haven't collapsed. A tie keeps the checkpoint."""
    original, sound = candidates[ORIGINAL].validation, {}
    for name, candidate in candidates.items():
        if guard or name != ORIGINAL:
            sound[name] = not has_collapsed(candidate.validation, original, classes)
            if not sound[name]:
                log.warning(
                    "%s has collapsed: it is nearer to guessing than to the checkpoint. %s",
                    name,
                    "Prune less, lower --beta, or raise --finetune-steps."
                    if candidate.masked
                    else "Lower --finetune-lr, or the weight of its penalty.",
                )
    return max(sound, key=lambda name: (sound[name], _score(candidates[name])))


def _write(
    workspace: Workspace,
    repair: Repair,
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
            scores = workspace.validate(reloaded, batch_size, runtime, "Scoring the export")
        repair = _rescored(repair, reloaded.sparsity(), scores)
        card = model_card(repair, checkpoint, settings(folder, repair.selected))
        (draft / CARD).write_text(card, encoding="utf-8")
        report.write_bytes(files.as_json(_report(workspace, repair)))
    return repair


def _rescored(repair: Repair, sparsity: float, scores: Scores) -> Repair:
    exported = replace(repair.candidates[repair.selected], sparsity=sparsity, validation=scores)
    return replace(repair, candidates=repair.candidates | {repair.selected: exported})


def _score(candidate: Candidate) -> float:
    return candidate.validation.estimated_score


def _record(folder: RunFolder, inputs: str) -> dict[str, str]:
    """Covers what was written too: scripts move, edit and delete these files."""
    digest = hashlib.sha256()
    for path in [*sorted(folder.file(MODEL).glob("*")), folder.file(REPORT)]:
        digest.update(path.read_bytes() if path.is_file() else b"")
    return {"inputs": inputs, "outputs": digest.hexdigest()}


def _report(workspace: Workspace, repair: Repair) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "selected": repair.selected,
        "guard": repair.guard,
        "validation": validation_entry(len(workspace.rows(VAL)), repair.held_out),
        "candidates": {
            name: asdict(candidate) | {"settings": settings(workspace.folder, name)}
            for name, candidate in repair.candidates.items()
        },
    }

"""The export stage: choose a candidate, write its model folder, and score what was written."""

import hashlib
import json
import logging
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

import safetensors.torch

from debias_cli.data.manifest import VAL
from debias_cli.evaluation.selection import Scores
from debias_cli.pipeline import files
from debias_cli.pipeline.card import CARD, model_card
from debias_cli.pipeline.folder import (
    CLUSTER_STAGE,
    FINETUNE_STAGE,
    MASK_STAGE,
    MODEL,
    REPORT,
    TASKSET_STAGE,
    WEIGHTS,
    RunFolder,
    fingerprint,
)
from debias_cli.pipeline.results import ORIGINAL, SCHEMA, Candidate, Repair
from debias_cli.pipeline.sources import as_path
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
    candidates = {ORIGINAL: _original(workspace)}
    candidates |= {name: trained(workspace, FINETUNE_STAGE, name) for name in names}
    # The first of equals wins, so a tie keeps the checkpoint.
    selected = max(candidates if guard else names, key=lambda name: _score(candidates[name]))
    weights = (
        checkpoint.weights_of(checkpoint.network)
        if selected == ORIGINAL
        else safetensors.torch.load_file(folder.file(WEIGHTS, selected))
    )
    inputs = fingerprint(
        guard, [(n, folder.entry(FINETUNE_STAGE, n)["fingerprint"]) for n in names]
    )
    source = as_path(folder.record["model"]["path"])
    repair = Repair(
        selected, candidates, guard, held_out, source, folder.file(MODEL), checkpoint.network
    )
    if folder.record["stages"].get("export") == _entry(folder, inputs):
        log.info("export is up to date.")
        scores = json.loads(folder.file(REPORT).read_bytes())["candidates"][selected]["validation"]
        candidates[selected] = replace(candidates[selected], validation=Scores(**scores))
        classifier = checkpoint.classifier(weights)
    else:
        size = batch_size or folder.entry(FINETUNE_STAGE, names[0])["settings"]["batch_size"]
        with ExitStack() as staging:
            draft = staging.enter_context(files.staged(repair.path))
            draft.mkdir()
            classifier = checkpoint.write(weights, draft)
            reloaded = workspace.validate(classifier, size, runtime, "Scoring the export")
            candidates[selected] = Candidate(
                candidates[selected].method, classifier.sparsity(), reloaded
            )
            card = model_card(repair, checkpoint, _settings(folder, selected))
            (draft / CARD).write_text(card, encoding="utf-8")
            report = staging.enter_context(files.staged(folder.file(REPORT)))
            report.write_bytes(files.as_json(_report(workspace, repair)))
        folder.record["stages"]["export"] = _entry(folder, inputs)
        folder.save()
    if not held_out and _score(candidates[selected]) < _score(candidates[ORIGINAL]) and not guard:
        log.warning(
            "%s has a lower estimated score than the checkpoint. It is exported because you "
            "named it; without --method, the better of the two is kept.",
            selected,
        )
    return replace(repair, model=classifier.network.cpu())


def _score(candidate: Candidate) -> float:
    return candidate.validation.estimated_score


def _original(workspace: Workspace) -> Candidate:
    hits = workspace.embedded("predictions") == workspace.labels
    scores = workspace.scores(hits[workspace.rows(VAL)])
    return Candidate(ORIGINAL, workspace.checkpoint.classifier().sparsity(), scores)


def _entry(folder: RunFolder, inputs: str) -> dict[str, Any]:
    """Covers what was written too: scripts move, edit and delete these files."""
    digest = hashlib.sha256()
    for path in [*sorted(folder.file(MODEL).glob("*")), folder.file(REPORT)]:
        digest.update(path.read_bytes() if path.is_file() else b"")
    return {"options": {}, "inputs": inputs, "outputs": digest.hexdigest()}


def _settings(folder: RunFolder, name: str) -> dict[str, Any]:
    if name == ORIGINAL:
        return {}
    settings = {"k": folder.entry(CLUSTER_STAGE)["result"]["k"]}
    for stage in (TASKSET_STAGE, FINETUNE_STAGE, MASK_STAGE):
        settings |= folder.entry(stage, name)["settings"]
    return dict(sorted(settings.items()))


def _report(workspace: Workspace, repair: Repair) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "selected": repair.selected,
        "guard": repair.guard,
        "validation": {
            "samples": len(workspace.rows(VAL)),
            "held_out": repair.held_out,
            "groups": "inferred",
        },
        "candidates": {
            name: asdict(candidate) | {"settings": _settings(workspace.folder, name)}
            for name, candidate in repair.candidates.items()
        },
    }

"""Writing DIR/model and report.json, and knowing whether they are up to date."""

import hashlib
import json
import logging
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from debias_cli import files
from debias_cli.data.manifest import VAL
from debias_cli.errors import DebiasError
from debias_cli.evaluation.selection import ORIGINAL
from debias_cli.evaluation.validation import Scores, Validation
from debias_cli.export.card import CARD, model_card
from debias_cli.groups.groups import Groups
from debias_cli.inference import InferenceLoop
from debias_cli.results import SCHEMA, Repair, validation_entry
from debias_cli.run.candidate import Candidate
from debias_cli.run.fingerprints import fingerprint
from debias_cli.run.folder import FINETUNE_STAGE, MODEL, PAGE, REPORT, RunFolder
from debias_cli.run.record import ExportRecord
from debias_cli.run.workspace import Workspace
from debias_cli.runtime import Runtime

log = logging.getLogger(__name__)


def write(
    workspace: Workspace, repair: Repair, validation: Validation, batch_size: int, runtime: Runtime
) -> Repair:
    """The repair, with the selected model's figures as it was read back from disk."""
    folder, checkpoint, groups = workspace.folder, workspace.checkpoint, validation.groups
    inputs = _inputs(folder, list(repair.candidates), repair.guard)
    ruling = fingerprint(
        groups.columns,
        groups.cells.tolist(),
        repair.max_accuracy_drop,
        *map(asdict, repair.shortcuts),
    )
    if folder.record.export == _record(folder, inputs, ruling):
        exported = json.loads(folder.file(REPORT).read_bytes())
        if exported["selected"] == repair.selected:  # another release may have chosen otherwise
            log.info("export is up to date.")
            reported = exported["candidates"][repair.selected]
            return _rescored(repair, reported["sparsity"], Scores(**reported["validation"]))
    candidate, summary = Candidate(workspace, repair.selected), repair.candidates[repair.selected]
    with files.staged(folder.file(REPORT)) as report, files.staged(repair.path) as draft:
        draft.mkdir()
        reloaded, scores = checkpoint.write(candidate.weights(), draft), summary.validation
        if not summary.cross_validated:  # or the export would be scored on its own training rows
            scoring = InferenceLoop.over(groups.rows, batch_size, "Scoring the export")
            logits = scoring.logits(reloaded, workspace.rereadable, runtime)
            scores = validation.scores(workspace.task.correct(logits, groups.labels))
        repair = _rescored(repair, reloaded.sparsity(), scores)
        card = model_card(repair, checkpoint, candidate.settings(), groups.description)
        (draft / CARD).write_text(card, encoding="utf-8")
        report.write_bytes(files.as_json(_report(workspace, repair, groups)))
    files.remove(folder.file(PAGE))  # which was of another model
    folder.record.export = _record(folder, inputs, ruling)
    folder.save()
    return repair


def current(folder: RunFolder) -> dict[str, Any]:
    """report.json, if it is of the candidates as they now are."""
    with suppress(OSError, ValueError, KeyError):
        exported, stored = json.loads(folder.file(REPORT).read_bytes()), folder.record.export
        names = list(exported["candidates"])
        done = all(name == ORIGINAL or folder.is_done(FINETUNE_STAGE, name) for name in names)
        if done and stored and stored.inputs == _inputs(folder, names, exported["guard"]):
            return exported
    raise DebiasError(
        f"{folder.path} has no export that is up to date. First run: debias prune {folder.quoted}"
    )


def _inputs(folder: RunFolder, names: list[str], guard: bool) -> str:
    return fingerprint(
        guard, [(n, folder.entry(FINETUNE_STAGE, n).fingerprint) for n in names if n != ORIGINAL]
    )


def _rescored(repair: Repair, sparsity: float, scores: Scores) -> Repair:
    exported = replace(repair.candidates[repair.selected], sparsity=sparsity, validation=scores)
    return replace(repair, candidates=repair.candidates | {repair.selected: exported})


def _record(folder: RunFolder, inputs: str, ruling: str) -> ExportRecord:
    """Covers what was written too: scripts move, edit and delete these files."""
    digest = hashlib.sha256()
    for path in [*sorted(folder.file(MODEL).glob("*")), folder.file(REPORT)]:
        digest.update(path.read_bytes() if path.is_file() else b"")
    return ExportRecord(inputs=inputs, ruling=ruling, outputs=digest.hexdigest())


def _report(workspace: Workspace, repair: Repair, groups: Groups) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "selected": repair.selected,
        "guard": repair.guard,
        "validation": validation_entry(
            len(workspace.rows(VAL)), repair.held_out, repair.select_group
        )
        | ({"description": groups.description} if groups.named else {}),
        "accuracy_drop": repair.accuracy_drop,
        "max_accuracy_drop": repair.max_accuracy_drop,
        "objections": repair.objections,
        "shortcuts": [asdict(change) for change in repair.shortcuts],
        "candidates": {
            name: asdict(summary) | {"settings": Candidate(workspace, name).settings()}
            for name, summary in repair.candidates.items()
        },
    }

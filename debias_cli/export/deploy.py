"""DIR/deploy: the export with its channels really gone, as ONNX, or quantised."""

import io
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from debias_cli import files
from debias_cli.data.loader import load
from debias_cli.data.manifest import TRAIN, VAL
from debias_cli.errors import DebiasError, listed
from debias_cli.evaluation.costs import Deployed, latencies, multiply_adds
from debias_cli.evaluation.harm import given_up
from debias_cli.evaluation.validation import Scores, Validation
from debias_cli.export import graphs
from debias_cli.groups.sample import Sample
from debias_cli.inference import in_batches
from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import as_logits
from debias_cli.models.onnx_file import Session
from debias_cli.options.settings import Settings
from debias_cli.pruning import channels
from debias_cli.pruning.channel_mask import budget_for
from debias_cli.results import SCHEMA, Repair
from debias_cli.run.candidate import Candidate
from debias_cli.run.folder import DEPLOY, DEPLOYED, PAGE, RunFolder
from debias_cli.run.workspace import Workspace
from debias_cli.runtime import Runtime, random_stream

PT2, ONNX, INT8, CHECKPOINT = "model.pt2", "model.onnx", "model.int8.onnx", "checkpoint"
RUNTIMES = {PT2: "PyTorch", ONNX: "ONNX Runtime", INT8: "ONNX Runtime"}
TOLERANCES = {PT2: channels.TOLERANCE, ONNX: 1e-3}
CALIBRATION, BATCH, EXAMPLES = 256, 32, 7


class _File(NamedTuple):
    content: bytes
    run: Callable[[Tensor], Tensor]
    """From inputs to what the network itself returns."""


def check(workspace: Workspace, settings: Settings) -> None:
    """Refuses, before any training, a network whose files couldn't be made."""
    if not (settings.pattern == "channels" or settings.onnx or settings.int8):
        return
    classifier, example = workspace.checkpoint.classifier(), workspace.manifest.inputs[0]
    try:
        if settings.pattern == "channels":
            budget_for(classifier, example, settings.sparsity)
        _made(ONNX if settings.onnx or settings.int8 else PT2, classifier, workspace)
    except DebiasError as error:
        raise DebiasError(f"{workspace.folder.model.architecture}: {error}") from error


def deploy(
    candidate: Candidate,
    repair: Repair,
    validation: Validation,
    settings: Settings,
    runtime: Runtime,
) -> list[Deployed]:
    """Each file is run before it is kept. Those of an earlier export go."""
    workspace, folder = candidate.workspace, candidate.workspace.folder
    asked = {PT2: candidate.pattern == "channels", ONNX: settings.onnx, INT8: settings.int8}
    names = [name for name, wanted in asked.items() if wanted]
    if (found := stored(folder)) and names == [e.name for e in found if e.name != CHECKPOINT]:
        return found
    clear(folder)
    if not names:
        return []
    example, task = workspace.manifest.inputs[0], "Writing the files to deploy"
    before, after = workspace.checkpoint.classifier(), candidate.classifier()
    small = after
    if asked[PT2]:
        widths, keep = channels.find_widths(before, example), candidate.mask() or {}
        small = channels.compacted(after, widths, [channels.in_use(w, keep) for w in widths])
    made: dict[str, _File] = {}
    for name in names:
        runtime.progress(task, len(made), len(names) + 1)
        made[name] = _made(name, small, workspace, made.get(ONNX), runtime)
        _check_logits(name, made[name], after, workspace)
    kinds = {RUNTIMES[name]: PT2 if name == PT2 else ONNX for name in names}
    made |= {kind: _made(name, before, workspace) for kind, name in kinds.items()}
    times = latencies({name: each.run for name, each in made.items()}, example)
    sizes = multiply_adds(before, example), multiply_adds(small, example)
    found = []
    for kind in kinds:
        figures = len(made[kind].content), sizes[0], times[kind]
        found.append(
            Deployed(CHECKPOINT, kind, *figures, validation.scores(Candidate(workspace).correct()))
        )
        for name in (name for name in names if RUNTIMES[name] == kind):
            scores = repair.candidates[repair.selected].validation
            if name != PT2:
                scores = _scored(name, made[name], candidate, validation, runtime)
            found.append(
                Deployed(name, kind, len(made[name].content), sizes[1], times[name], scores)
            )
    for name in names:
        files.write(folder.file(DEPLOY) / name, made[name].content)
    record = {"schema": SCHEMA, "export": _export(folder), "files": [*map(asdict, found)]}
    files.write(folder.file(DEPLOYED), files.as_json(record))
    files.remove(folder.file(PAGE))
    runtime.progress(task, len(names) + 1, len(names) + 1)
    return found


def stored(folder: RunFolder) -> list[Deployed]:
    """What DIR/deploy holds, if it is whole, and of the present export."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(folder.file(DEPLOYED).read_bytes())
        found = [Deployed(**e | {"validation": Scores(**e["validation"])}) for e in record["files"]]
        own = [(folder.file(DEPLOY) / e.name, e.bytes) for e in found if e.name != CHECKPOINT]
        if record["export"] == _export(folder) and all(p.stat().st_size == n for p, n in own):
            return found
    return []


def clear(folder: RunFolder) -> None:
    """Only what an export wrote there: the folder may hold the user's own files too."""
    if folder.file(DEPLOYED).exists():
        for path in (
            *(folder.file(DEPLOY) / name for name in RUNTIMES),
            folder.file(DEPLOYED),
            folder.file(PAGE),
        ):
            files.remove(path)


def _export(folder: RunFolder) -> str:
    return folder.record.export.outputs if folder.record.export else ""


def _made(
    name: str,
    classifier: Classifier,
    workspace: Workspace,
    whole: _File | None = None,
    runtime: Runtime | None = None,
) -> _File:
    example, checkpoint = workspace.manifest.inputs[0], workspace.checkpoint
    if name == PT2:
        content = graphs.as_pt2(graphs.traced(classifier, example))
        return _File(content, torch.export.load(io.BytesIO(content)).module())
    content = whole.content if whole else graphs.as_onnx(classifier, example, checkpoint)
    if name == INT8 and runtime:
        groups = workspace.groups(TRAIN)
        rows = groups.rows[Sample.of(groups.cells, CALIBRATION, random_stream(0, "int8")).rows]
        batches = load(workspace.manifest, in_batches(rows, BATCH), runtime)
        content = graphs.quantised(content, batches, checkpoint)
    try:
        return _File(content, Session(content).raw)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise DebiasError(
            f"ONNX Runtime can't run {name} ({str(error).splitlines()[0][:200]}). Leave out "
            f"{'--int8' if name == INT8 else '--onnx and --int8'}."
        ) from error


@torch.no_grad()
def _check_logits(name: str, made: _File, planned: Classifier, workspace: Workspace) -> None:
    rows = workspace.rows(VAL)[:EXAMPLES].tolist()
    inputs = torch.stack([workspace.manifest.inputs[row] for row in rows])
    wanted = graphs.OneOutput(planned)(inputs.clone())
    gap = float((made.run(inputs) - wanted).abs().max())
    if not gap <= TOLERANCES.get(name, np.inf) * max(1, float(wanted.abs().max())):
        raise DebiasError(
            f"{name} wasn't kept: its logits differ from those of the exported model by {gap:.3g}."
        )


def _scored(
    name: str, made: _File, candidate: Candidate, validation: Validation, runtime: Runtime
) -> Scores:
    workspace, groups = candidate.workspace, validation.groups
    batches = load(workspace.manifest, in_batches(groups.rows, BATCH), runtime)
    scores = torch.cat([made.run(inputs) for inputs in batches])
    layers = workspace.checkpoint.layers
    # Of a softmax's probabilities, as of its logits, the highest wins.
    logits = as_logits(scores - 0.5 * layers.squashed, multi_label=layers.multi_label)
    correct = workspace.task.correct(logits.numpy(), groups.labels)
    if len(lost := given_up(groups.labels, candidate.correct(), correct)):
        raise DebiasError(
            f"{name} wasn't kept: it gives up the class "
            f"{listed(workspace.classes[n] for n in lost)}. Export again without --int8."
        )
    return validation.scores(correct)

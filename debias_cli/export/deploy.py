"""The files to deploy: the exported model with its pruned channels removed, as ONNX, or in int8."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from debias_cli.base.errors import DebiasError, first_line
from debias_cli.base.options.settings import Settings
from debias_cli.base.runtime import Runtime, random_stream
from debias_cli.base.tensors import Tensors, mapped, single
from debias_cli.data.groups.groups import Groups
from debias_cli.data.loader import load
from debias_cli.data.manifest import TRAIN, VAL
from debias_cli.data.rows import Rows
from debias_cli.data.sample import Sample
from debias_cli.evaluation.harm import given_up
from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.evaluation.selection.score import Scores, Validation
from debias_cli.export import graphs, int8
from debias_cli.export.candidate import Candidate
from debias_cli.export.formats import INT8, ONNX, PT2
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import Classifier
from debias_cli.models.inference import in_batches
from debias_cli.models.onnx_file import Session
from debias_cli.report.deployed import Deployed, latencies, multiply_adds
from debias_cli.report.harm import giving_up
from debias_cli.report.record import RepairRecord
from debias_cli.training.pruning import channels
from debias_cli.training.pruning.channel_mask import budget_for

CHECKPOINT = "checkpoint"
RUNTIMES = {PT2: "PyTorch", ONNX: "ONNX Runtime", INT8: "ONNX Runtime"}
TOLERANCES = {PT2: channels.TOLERANCE, ONNX: 1e-3}
BATCH, EXAMPLES = 32, 7
CALIBRATION_ROWS = 256
TRIAL_ROWS = 1024
"""The validation rows on which the ways to quantise are compared."""
LARGEST_LOSS = 0.05
"""An int8 file isn't kept if it loses more than this of the float model's validation accuracy."""
TASK = "Writing the files to deploy"


class _File(NamedTuple):
    path: Path
    run: Callable[[Tensors], Tensor]
    """Runs the file on a batch, and returns the network's own output."""


class Deployment(NamedTuple):
    files: list[Path]
    """The files that were made, with any external data before the file that needs it."""
    figures: list[Deployed]
    failures: list[DebiasError]
    """Why each of the other files that were asked for couldn't be made."""


def asked(pattern: str | None, settings: Settings) -> list[str]:
    """Return the names of the files to deploy."""
    wanted = {PT2: pattern == "channels", ONNX: settings.onnx, INT8: settings.int8}
    return [name for name in wanted if wanted[name]]


def check(checkpoint: Checkpoint, rows: Rows, names: list[str], sparsity: float) -> None:
    """Refuse, before any training, a network of which these files couldn't be made."""
    classifier = checkpoint.classifier()
    example = _example(rows)
    try:
        if PT2 in names:
            budget_for(classifier, single(example, "--pattern channels"), sparsity)
        with TemporaryDirectory(prefix="debias-") as scratch:
            _made(Path(scratch) / (PT2 if names == [PT2] else ONNX), classifier, checkpoint, rows)
    except DebiasError as error:
        raise DebiasError(f"{checkpoint.model.format.architecture}: {error}") from error


def deploy(
    candidate: Candidate,
    names: list[str],
    record: RepairRecord,
    validation: Validation,
    groups: Groups,
    home: Path,
    runtime: Runtime,
) -> Deployment:
    """Write these files into the folder `home`, and run each one before it is accepted.

    `groups` has the inferred group of every row.
    """
    drafts, scores, failures = _Drafts(home, candidate, groups, runtime), {}, []
    for done, name in enumerate(names):
        runtime.progress(TASK, done, len(names) + 1)
        try:
            _check_logits(drafts.file(name), drafts.exported, candidate.rows)
            scores[name] = (
                record.candidates[record.selected].validation
                if name == PT2
                else validation.scores(drafts.checked_answers(name, validation.groups.rows))
            )
        except DebiasError as error:
            failures.append(error)
    figures = drafts.measured(scores, record.candidates[ORIGINAL].validation) if scores else []
    runtime.progress(TASK, len(names) + 1, len(names) + 1)
    parts = [part for name in scores for part in reversed([*graphs.parts_of(home / name)])]
    return Deployment(parts, figures, failures)


@dataclass
class _Drafts:
    """The files of one export, each made in a scratch folder when it is first needed."""

    home: Path
    candidate: Candidate
    groups: Groups
    runtime: Runtime
    made: dict[str, _File] = field(default_factory=dict)

    @property
    def checkpoint(self) -> Checkpoint:
        return self.candidate.checkpoint

    @property
    def rows(self) -> Rows:
        return self.candidate.rows

    @cached_property
    def exported(self) -> Classifier:
        return self.candidate.classifier()

    @cached_property
    def compact(self) -> Classifier:
        """The exported model without any channels that were pruned."""
        if self.candidate.pattern != "channels":
            return self.exported
        keep = self.candidate.read_mask() or {}
        example = single(_example(self.rows), "--pattern channels")
        widths = channels.find_widths(self.checkpoint.classifier(), example)
        return channels.compacted(self.exported, widths, [channels.in_use(w, keep) for w in widths])

    def file(self, name: str) -> _File:
        if name not in self.made:
            self.made[name] = self._quantised() if name == INT8 else self._made(name, self.compact)
        return self.made[name]

    def checked_answers(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return which rows an ONNX file gets right. Raise an error if int8 makes it much worse."""
        after = self._correct(self.file(name), rows)
        if name != INT8:
            return after
        before = self._correct(self.file(ONNX), rows)
        if len(lost := given_up(self.rows.labels[rows], before, after)):
            harm = "".join(giving_up([self.rows.classes[label] for label in lost]))
        elif (loss := before.mean() - after.mean()) > LARGEST_LOSS:
            harm = f"loses {100 * loss:.1f} points of validation accuracy"
        else:
            return after
        raise DebiasError(
            f"{name} wasn't kept: even with the best int8 settings, the model {harm}. Use --onnx "
            "without --int8."
        )

    def measured(self, scores: dict[str, Scores], original: Scores) -> list[Deployed]:
        """Return the figures of these files, after those of the checkpoint in the same runtime."""
        before, example = self.checkpoint.classifier(), _example(self.rows)
        kinds = {RUNTIMES[name]: ".pt2" if name == PT2 else ".onnx" for name in scores}
        made = {name: self.file(name) for name in scores}
        for kind, suffix in kinds.items():
            made[kind] = self._made(CHECKPOINT + suffix, before)
        times = latencies({name: each.run for name, each in made.items()}, example)
        sizes = {name: _size(each.path) for name, each in made.items()}
        was, now = multiply_adds(before, example), multiply_adds(self.compact, example)
        found = []
        for kind in kinds:
            found.append(Deployed(CHECKPOINT, kind, sizes[kind], was, times[kind], original))
            found += [
                Deployed(name, kind, sizes[name], now, times[name], scores[name])
                for name in scores
                if RUNTIMES[name] == kind
            ]
        return found

    def _made(self, name: str, classifier: Classifier) -> _File:
        return _made(self.home / name, classifier, self.checkpoint, self.rows)

    def _quantised(self) -> _File:
        rng = random_stream(0, "int8")
        calibration, trial = (
            groups.rows[Sample.of(groups.cells, count, rng).rows]
            for groups, count in (
                (self.groups.where(self.rows.of(TRAIN)), CALIBRATION_ROWS),
                (self.groups.where(self.rows.of(VAL)), TRIAL_ROWS),
            )
        )
        rows, source, path = np.union1d(calibration, trial), self.file(ONNX).path, self.home / INT8
        _check_logits(self.file(ONNX), self.exported, self.rows)
        try:
            int8.quantise(
                source,
                path,
                calibration=lambda: self._batches(calibration),
                correct=lambda file: self._correct(_opened(file), rows),
                labels=self.rows.labels[rows],
                recipes=int8.DYNAMIC if self.checkpoint.layers.padding_mask else int8.STATIC,
            )
        except (DebiasError, OSError):
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise DebiasError(
                f"{INT8} wasn't kept: ONNX Runtime can't quantise this model "
                f"({first_line(error)[:200]}). Use --onnx without --int8."
            ) from error
        graphs.label(path, self.checkpoint)
        return _opened(path)

    def _batches(self, rows: np.ndarray) -> Iterable[Tensors]:
        manifest = self.rows.manifest
        return load(manifest, in_batches(rows, BATCH), self.runtime)

    def _correct(self, made: _File, rows: np.ndarray) -> np.ndarray:
        layers = self.checkpoint.layers
        scores = torch.cat([layers.in_passes(made.run, inputs) for inputs in self._batches(rows)])
        return self.rows.task.correct(layers.logits_of(scores).numpy(), self.rows.labels[rows])


def _size(path: Path) -> int:
    return sum(part.stat().st_size for part in graphs.parts_of(path))


def _made(path: Path, classifier: Classifier, checkpoint: Checkpoint, rows: Rows) -> _File:
    """Write the network in the format that the path's suffix names, and load it again."""
    example = _example(rows)
    if path.suffix == ".pt2":
        graphs.write_pt2(graphs.traced(classifier, example), path)
        return _File(path, torch.export.load(path).module())
    graphs.write_onnx(classifier, example, checkpoint, path)
    return _opened(path)


def _opened(path: Path) -> _File:
    try:
        return _File(path, Session(path).raw)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise DebiasError(
            f"ONNX Runtime can't run {path.name} ({first_line(error)[:200]}). Leave out "
            f"{'--int8' if path.name == INT8 else '--onnx and --int8'}."
        ) from error


def _example(rows: Rows) -> Tensors:
    """Return an input to trace and to time. A padded one is made up, since lengths differ."""
    manifest = rows.manifest
    if manifest.modality.padding_mask:
        return mapped(torch.clone, manifest.modality.example())
    return single(manifest.inputs[0], "--pattern channels, --onnx or --int8")


@torch.no_grad()
def _check_logits(made: _File, planned: Classifier, rows: Rows) -> None:
    name = made.path.name
    inputs = rows.manifest.batch(rows.of(VAL)[:EXAMPLES].tolist())
    wanted = planned.layers.in_passes(graphs.OneOutput(planned), mapped(torch.clone, inputs))
    gap = float((planned.layers.in_passes(made.run, inputs) - wanted).abs().max())
    if not gap <= TOLERANCES.get(name, np.inf) * max(1, float(wanted.abs().max())):
        raise DebiasError(
            f"{name} wasn't kept: its logits differ from those of the exported model by {gap:.3g}."
        )

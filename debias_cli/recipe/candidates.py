"""The three stages that make a candidate: its task set, its mask, and its fine-tuning."""

import hashlib
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save

from debias_cli.auditing import clustering, scoring_groups
from debias_cli.auditing.copies import Edits
from debias_cli.auditing.verdict import judge
from debias_cli.base import files
from debias_cli.base.options.settings import Contrast, Mixing, Settings, Steering
from debias_cli.base.packing import fingerprint
from debias_cli.base.runtime import Runtime
from debias_cli.data.groups.groups import Groups
from debias_cli.data.groups.signals import Signals
from debias_cli.data.manifest import VAL
from debias_cli.evaluation.selection.score import Validation
from debias_cli.evaluation.selection.summary import CandidateSummary
from debias_cli.models.inference import InferenceLoop
from debias_cli.recipe import audit
from debias_cli.recipe.request import Request
from debias_cli.recipe.results import TaskSetSize
from debias_cli.recipe.store import names, origin
from debias_cli.recipe.store.folder import Made, Step, of_candidate
from debias_cli.recipe.store.record import Result
from debias_cli.recipe.store.workspace import Workspace
from debias_cli.training import balancing
from debias_cli.training.checkpointer import Checkpointer
from debias_cli.training.distributed import sharing
from debias_cli.training.job import Trained, TrainingJob
from debias_cli.training.masking import MaskLearner
from debias_cli.training.methods import jobs, task_sets
from debias_cli.training.methods.all_settings import DESIGN, in_effect
from debias_cli.training.pruning.masks import zero_pruned

log = logging.getLogger(__name__)


def taskset(workspace: Workspace, name: str, request: Request) -> TaskSetSize:
    """Define the candidate, and choose the rows that it learns from.

    The default repairs only what the audit found, unless true groups imply a shortcut. So with no
    finding, its groups are just the classes.
    """
    folder, rows, runtime = workspace.folder, workspace.rows, request.runtime
    method, asked = request.methods[name], request.settings
    folder.require("cluster")

    def make(_: object) -> Made:
        if method.refits_head:  # a model with no linear head is refused before any training
            balancing.linear_head(workspace.checkpoint, rows)
        mix, artefacts, swapped = None, None, None
        if Mixing in method.takes and (named or workspace.shortcuts):
            audited = judge(audit.auditor(workspace, runtime), settings.shortcut)
            mix, artefacts, swapped = Edits.of(audited)
        signals = _signals(workspace, settings, runtime)
        found = task_sets.task_set(name, method, settings, known, signals, groups)
        if mix == [] and settings.objective == "erm":
            found = found.tempered(rows.labels[found.rows])
        elif swapped is not None and settings.objective == "erm":
            found = found.around(rows.labels[found.rows], np.isin(found.rows, swapped))
        if Contrast in method.takes and not (by_class or mix or found.conflicting.any()):
            log.warning(
                "%s found no example that seems to break a shortcut, so it has little to learn "
                "from.",
                name,
            )
        contents = {names.TASKSET: files.as_csv(found.as_table())}
        contents |= {} if artefacts is None else {names.ARTEFACTS: save({"artefacts": artefacts})}
        result = Result(samples=len(found.rows), hard_cases=int(found.conflicting.sum()), mix=mix)
        result.masked, result.by_class = settings.mask != "none", by_class
        return _made(name, contents, result)

    with workspace.config.updated("taskset", asked, name) as options:
        settings, named, by_class = method.settings(options), None, False
        if Steering in method.takes and (settings.shortcut or "group_source" not in options):
            named = audit.named_groups(workspace, runtime, settings.shortcut)
        if workspace.review.shortcuts and not (named or method.balances):
            log.warning("%s finds its own groups, so the review doesn't guide its training.", name)
        known, groups = task_sets.known_rows(rows, method, settings, named), named
        digests = known.digests() + ["unseen"] * rows.data.unseen
        if named:
            digests.append(hashlib.sha256(named.values.data).hexdigest())
        elif method.balances:
            by_class = request.is_default and not (asked.select_group or workspace.shortcuts)
            inferred = workspace.groups.as_classes() if by_class else workspace.groups
            if by_class or inferred.alignment is not None:  # or else they are only the probe's
                groups = inferred
                digests.append(fingerprint(groups.conflicting.tolist(), groups.description))
        if Mixing in method.takes and (words := folder.file(names.VOCABULARY)).exists():
            digests.append(str(files.checksum(words)))  # training inserts its words
        digests += audit.of_review(workspace) if method.balances else []
        design = {key: value for key, value in asked.given.items() if key in DESIGN}
        used = in_effect("taskset", settings, method)
        step = Step(f"{name}/taskset", ["cluster"], used, method.name, digests, design)
        result = folder.step(step, make)
    return TaskSetSize(result.samples, result.hard_cases, result.masked)


def mask(workspace: Workspace, name: str, request: Request) -> None:
    """Learn which weights to prune, with the weights frozen."""

    def make(checkpointer: Checkpointer) -> Made:
        artefacts = workspace.tensors(name, names.ARTEFACTS).get("artefacts")
        job = jobs.masking(
            name, settings, workspace.checkpoint, workspace.task_set(name), artefacts
        )
        trained = _train(workspace, job, request.runtime, checkpointer)
        assert isinstance(trained.trainer.learner, MaskLearner)
        return _trained(name, "mask", trained, {names.MASK: save(trained.trainer.learner.keep)})

    with _planned(workspace, name, "mask", request.settings) as (step, settings):
        workspace.folder.step(step, make)


def masked(workspace: Workspace, name: str, runtime: Runtime) -> CandidateSummary:
    """Return the masked checkpoint's figures, which are measured on the first call and stored."""
    rows, entry = workspace.rows, workspace.folder.entry(f"{name}/mask")
    if not entry.result.validation:
        classifier, own = workspace.checkpoint.classifier(), rows.of(VAL)
        zero_pruned(classifier.prunable(), workspace.mask(name) or {})
        loop = InferenceLoop.over(own, entry.settings["batch_size"], f"Scoring {name}")
        correct = rows.task.correct(
            loop.logits(classifier, rows.rereadable, runtime), rows.labels[own]
        )
        entry.result.validation = workspace.validation.scores(correct)
        workspace.folder.save()
    return workspace.summary(name, "mask", entry.result.validation)


def finetune(workspace: Workspace, name: str, request: Request) -> CandidateSummary:
    """Train the weights that are left, or only the head."""
    folder, rows, runtime = workspace.folder, workspace.rows, request.runtime
    method, checkpoint, outputs = workspace.method(name), workspace.checkpoint, workspace.outputs

    def make(checkpointer: Checkpointer) -> Made:
        keep, task_set, moves = workspace.mask(name), workspace.task_set(name), None
        batches = {"batch_size": jobs.HEAD_BATCH} if method.refits_head else {}
        job = TrainingJob(
            name,
            jobs.learner_of(method, checkpoint, outputs, keep),
            task_set,
            settings.model_copy(update=batches),
            settings.finetune_steps,
            rows.subjects,
            keep if workspace.pattern(name) == "channels" else None,
            artefacts=workspace.tensors(name, names.ARTEFACTS).get("artefacts"),
        )
        trained = _train(workspace, job, runtime, checkpointer, is_shared=not method.refits_head)
        if method.balances:
            trained, moves = balancing.balanced(
                checkpoint, outputs, trained, task_set, scoring, runtime, job.artefacts
            )
        elif settings.class_shift == "even":
            trained = balancing.shifted(checkpoint, rows, trained, scoring)
        own, network = rows.of(VAL), trained.trainer.learner.classifier.network
        right = rows.task.correct(trained.logits, rows.labels[own])
        contents = {
            names.WEIGHTS: save(checkpoint.weights_of(network)),
            names.CORRECT: files.as_csv(pd.DataFrame({"row": own, "right": right.astype(int)})),
            names.LOGITS: save({"logits": torch.from_numpy(trained.logits)}),
        }
        return _trained(
            name, "finetune", trained, contents | ({names.POINTS: moves} if moves else {})
        )

    with _planned(workspace, name, "finetune", request.settings) as (step, settings):
        by_class = folder.entry(f"{name}/taskset").result.by_class
        named = audit.named_groups(workspace, runtime, settings.shortcut)
        scoring = validation(workspace, settings, named, by_class)
        digests = [fingerprint(scoring.groups.cells.tolist())] if scoring.groups.columns else []
        folder.step(replace(step, digests=digests), make)
    return workspace.candidate(name).as_trained


def validation(
    workspace: Workspace, settings: Settings, named: Groups | None, only_findings: bool = False
) -> Validation:
    """Group the validation rows by --select-group, or by the `named` groups, or as inferred.

    With `only_findings`, the classes replace the inferred groups if the audit found no shortcut.
    """
    rows, groups = workspace.rows, workspace.validation.groups
    if settings.select_group:
        groups = scoring_groups.of_columns(rows, workspace.signals, settings.select_group)
    elif named:
        groups = scoring_groups.of_shortcuts(rows, named) or groups
    elif only_findings and not workspace.shortcuts:
        groups = groups.as_classes()
    return Validation(groups, rows.subject_of_rows[groups.rows])


@contextmanager
def _planned(
    workspace: Workspace, name: str, stage: str, asked: Settings
) -> Iterator[tuple[Step, Settings]]:
    """Yield a training stage's step and its settings, and keep those if the block succeeds."""
    folder, step = workspace.folder, f"{name}/{stage}"
    defined = folder.entry(f"{name}/taskset")
    method = jobs.fitted(workspace.method(name), workspace.rows, defined.result.mix)
    with workspace.config.updated(stage, asked, name) as options:
        settings = method.settings(options | defined.design)
        yield Step(step, [folder.before(step)], in_effect(stage, settings, method)), settings


def _signals(workspace: Workspace, settings: Settings, runtime: Runtime) -> Signals:
    """Return the run's signals, with the candidate's own clusters if it has another --k."""
    if not settings.k or settings.k == workspace.folder.entry("cluster").result.k:
        return workspace.signals
    clusters = clustering.assign(workspace.outputs, settings.k, settings.seed, runtime)
    return replace(workspace.signals, clusters=clusters)


def _train(
    workspace: Workspace,
    job: TrainingJob,
    runtime: Runtime,
    checkpointer: Checkpointer,
    is_shared: bool = True,
) -> Trained:
    """Run the job, together with any other processes if it `is_shared`."""
    manifest, reopen = workspace.rows.rereadable, partial(origin.reopen, workspace.folder.model)
    with sharing(job, reopen, manifest, runtime) if is_shared else nullcontext(runtime) as joint:
        return job(workspace.checkpoint, manifest, joint, checkpointer)


def _trained(name: str, stage: str, trained: Trained, contents: dict[str, bytes]) -> Made:
    learner = trained.trainer.learner
    history = pd.DataFrame(trained.trainer.history or {"step": []})
    losses = {stage + names.LOSSES: files.as_csv(history)}
    result = Result(sparsity=learner.classifier.sparsity(), found=learner.found)
    return _made(name, contents | losses, result)


def _made(name: str, contents: Mapping[str, bytes], result: Result) -> Made:
    return Made({of_candidate(name, file): each for file, each in contents.items()}, result)

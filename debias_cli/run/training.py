"""The two stages that train a candidate: mask and finetune."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch

from debias_cli import files
from debias_cli.data.manifest import TRAIN
from debias_cli.evaluation.selection import CandidateSummary, Selector
from debias_cli.evaluation.validation import Scores
from debias_cli.methods.method import Method
from debias_cli.methods.registry import METHODS
from debias_cli.run import judging
from debias_cli.run.checkpointer import saving
from debias_cli.run.fingerprints import fingerprint
from debias_cli.run.folder import (
    FINETUNE_STAGE,
    HITS,
    MASK,
    MASK_STAGE,
    TASKSET_STAGE,
    WEIGHTS,
    Plan,
    Stage,
)
from debias_cli.run.refit import refit
from debias_cli.run.workspace import Workspace
from debias_cli.runtime import Runtime
from debias_cli.stages.taskset import read_taskset
from debias_cli.training import distributed
from debias_cli.training.job import Learned, TrainingJob
from debias_cli.training.masking import MASKS, MaskLearner

log = logging.getLogger(__name__)


def mask(
    workspace: Workspace, name: str, method: Method, options: Mapping[str, Any], runtime: Runtime
) -> CandidateSummary:
    plan = _plan(workspace, MASK_STAGE, name, method, options)
    if not workspace.folder.skip(plan):
        settings, already = plan.settings, workspace.checkpoint.classifier().sparsity()
        if settings.mask != "gumbel" and already >= settings.sparsity > 0:
            log.warning(
                "%.0f%% of the weights are zero already, so the mask can prune no more. Give a "
                "higher --sparsity.",
                100 * already,
            )
        task, kind = read_taskset(workspace, name), MASKS[settings.mask]
        job = TrainingJob(name, plan.stage.name, "Masking", kind, task, settings, settings.steps)
        with _taught(workspace, plan, job, runtime) as learned:
            learner = learned.trainer.learner
            assert isinstance(learner, MaskLearner)
            _publish(workspace, plan, learned, {MASK: safetensors.torch.save(learner.keep)})
    return trained(workspace, MASK_STAGE, name)


def finetune(
    workspace: Workspace, name: str, method: Method, options: Mapping[str, Any], runtime: Runtime
) -> CandidateSummary:
    plan = _plan(workspace, FINETUNE_STAGE, name, method, options)
    rule = judging.rule(workspace, plan.settings)
    if rule.validation.columns:
        plan = plan.depending_on(fingerprint(rule.validation.groups.tolist()))
    if not workspace.folder.skip(plan):
        with _tuned(workspace, plan, method, rule, runtime) as learned:
            weights = workspace.checkpoint.weights_of(learned.classifier.network)
            contents = {WEIGHTS: safetensors.torch.save(weights)}
            _publish(
                workspace,
                plan,
                learned,
                contents | {HITS: judging.as_file(workspace, learned.correct)},
            )
    return trained(workspace, FINETUNE_STAGE, name)


def trained(workspace: Workspace, stage: Stage, name: str) -> CandidateSummary:
    """The candidate as that stage left it."""
    folder = workspace.folder
    result, method = folder.entry(stage, name)["result"], folder.candidates()[name]
    design = folder.entry(TASKSET_STAGE, name)["settings"]
    return CandidateSummary(
        method,
        result["sparsity"],
        Scores(**result["validation"]),
        masked=folder.is_masked(name),
        groups=design.get("group", []),
        environment=design.get("environment"),
        cross_validated=METHODS[method].head is not None,
        steered_by=folder.entry(stage, name)["settings"].get("select_group", []),
    )


def _plan(
    workspace: Workspace, stage: Stage, name: str, method: Method, options: Mapping[str, Any]
) -> Plan:
    labels, train = workspace.labels, workspace.rows(TRAIN)
    hard = train[(workspace.clusters()["probe"].to_numpy() != labels)[train]]
    fitted = (workspace.embedded("predictions") == labels)[hard].mean() if len(hard) else 1
    sized = method.sized(len(train), len(np.unique(labels[train])), fitted)
    return workspace.folder.plan(stage, options, name, method=sized)


def _tuned(
    workspace: Workspace, plan: Plan, method: Method, rule: Selector, runtime: Runtime
) -> AbstractContextManager[Learned]:
    folder, name, settings = workspace.folder, plan.candidate, plan.settings
    task = read_taskset(workspace, name)
    if method.head:
        return nullcontext(Learned(*refit(workspace, plan, method.head, task, runtime)))
    keep = safetensors.torch.load_file(folder.file(MASK, name)) if folder.is_masked(name) else None
    learner, steps = partial(method.learner, keep=keep), settings.finetune_steps
    job = TrainingJob(name, plan.stage.name, "Fine-tuning", learner, task, settings, steps, rule)
    return _taught(workspace, plan, job, runtime)


@contextmanager
def _taught(
    workspace: Workspace, plan: Plan, job: TrainingJob, runtime: Runtime
) -> Iterator[Learned]:
    """Its saves are kept until the block has published the result."""
    checkpoint, manifest = workspace.checkpoint, workspace.rereadable
    with saving(workspace.folder, plan) as saves:
        with distributed.ordering(
            job, workspace.folder.record["model"], manifest, runtime
        ) as joint:
            learned = job(checkpoint, manifest, joint, saves)
        yield learned


def _publish(
    workspace: Workspace, plan: Plan, learned: Learned, contents: dict[str, bytes]
) -> None:
    trainer, classifier, correct = learned
    losses = {plan.stage.losses: files.as_csv(pd.DataFrame(trainer.history or {"step": []}))}
    scores = workspace.validation().scores(correct)
    result = {"sparsity": classifier.sparsity(), "validation": asdict(scores)}
    workspace.folder.publish(plan, contents | losses, result | {"found": trainer.learner.found})

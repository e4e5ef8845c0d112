"""The two stages that train a candidate: mask and finetune."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
from torch import Tensor

from debias_cli.data.manifest import TRAIN
from debias_cli.discovery.taskset import TaskSet
from debias_cli.evaluation.selection import Candidate
from debias_cli.evaluation.validation import Scores
from debias_cli.methods import precision
from debias_cli.methods.batches import Batches
from debias_cli.methods.loop import Judge, Learner, Trainer
from debias_cli.methods.masking import MASKS
from debias_cli.methods.method import Method
from debias_cli.methods.registry import METHODS
from debias_cli.models.classifier import Classifier
from debias_cli.pipeline import files, judging
from debias_cli.pipeline.folder import (
    FINETUNE_STAGE,
    HITS,
    MASK,
    MASK_STAGE,
    TASKSET_STAGE,
    WEIGHTS,
    Plan,
    Stage,
    fingerprint,
)
from debias_cli.pipeline.inference import NotFiniteError
from debias_cli.pipeline.refit import refit
from debias_cli.pipeline.taskset import read_taskset
from debias_cli.pipeline.workspace import Workspace
from debias_cli.pruning.masks import zero_pruned
from debias_cli.runtime import Runtime, silent

log = logging.getLogger(__name__)


def mask(
    workspace: Workspace, name: str, method: Method, options: Mapping[str, Any], runtime: Runtime
) -> Candidate:
    plan = _plan(workspace, MASK_STAGE, name, method, options)
    if not workspace.folder.skip(plan):
        classifier, settings = workspace.checkpoint.classifier().to(runtime.device), plan.settings
        already = classifier.sparsity()
        if settings.mask != "gumbel" and already >= settings.sparsity > 0:
            log.warning(
                "%.0f%% of the weights are zero already, so the mask can prune no more. Give a "
                "higher --sparsity.",
                100 * already,
            )
        task = read_taskset(workspace, name)
        learner = MASKS[settings.mask](classifier, task, settings)
        trainer = _trainer(workspace, plan, task, learner, settings.steps, "Masking", runtime)
        _fit(trainer, classifier)
        keep = learner.decide()
        zero_pruned(classifier.prunable(), keep)
        hits = _validate(workspace, trainer, classifier, f"Scoring {name}", runtime)
        _publish(workspace, plan, trainer, classifier, hits, {MASK: safetensors.torch.save(keep)})
    return trained(workspace, MASK_STAGE, name)


def finetune(
    workspace: Workspace, name: str, method: Method, options: Mapping[str, Any], runtime: Runtime
) -> Candidate:
    plan = _plan(workspace, FINETUNE_STAGE, name, method, options)
    rule = judging.rule(workspace, plan.settings)
    if rule.validation.columns:
        plan = plan.depending_on(fingerprint(rule.validation.groups.tolist()))
    if not workspace.folder.skip(plan):
        task, steps = read_taskset(workspace, name), plan.settings.finetune_steps
        if method.head:
            trainer, classifier, hits = refit(workspace, plan, method.head, task, runtime)
        else:
            classifier = workspace.checkpoint.classifier().to(runtime.device)
            keep = _kept(workspace, name, classifier)
            learner = method.learner(classifier, keep, task, plan.settings)
            trainer = _trainer(workspace, plan, task, learner, steps, "Fine-tuning", runtime)
            quiet = replace(runtime, progress=silent)
            _fit(
                trainer,
                classifier,
                lambda c: rule.verdict(_validate(workspace, trainer, c, "", quiet)),
            )
            hits = _validate(workspace, trainer, classifier, f"Scoring {name}", runtime)
        weights = safetensors.torch.save(workspace.checkpoint.weights_of(classifier.network))
        contents = {WEIGHTS: weights, HITS: judging.as_file(workspace, hits)}
        _publish(workspace, plan, trainer, classifier, hits, contents)
    return trained(workspace, FINETUNE_STAGE, name)


def trained(workspace: Workspace, stage: Stage, name: str) -> Candidate:
    """The candidate as that stage left it."""
    folder = workspace.folder
    result, method = folder.entry(stage, name)["result"], folder.candidates()[name]
    design = folder.entry(TASKSET_STAGE, name)["settings"]
    return Candidate(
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
    labels = workspace.labels[workspace.rows(TRAIN)]
    sized = method.sized(len(labels), len(np.unique(labels)))
    return workspace.folder.plan(stage, options, name, method=sized)


def _kept(workspace: Workspace, name: str, classifier: Classifier) -> dict[str, Tensor]:
    """The candidate's mask, or else one that keeps the checkpoint's own zeros."""
    if workspace.folder.is_masked(name):
        return safetensors.torch.load_file(workspace.folder.file(MASK, name))
    return {key: weight != 0 for key, weight in classifier.prunable().items() if not weight.all()}


def _trainer(
    workspace: Workspace,
    plan: Plan,
    task: TaskSet,
    learner: Learner,
    steps: int,
    verb: str,
    runtime: Runtime,
) -> Trainer:
    batches = Batches(workspace.rereadable, task, plan.stage.name, plan.settings, runtime)
    return Trainer(learner.to(runtime.device), batches, steps, f"{verb} {plan.candidate}")


def _fit(trainer: Trainer, classifier: Classifier, judge: Judge | None = None) -> None:
    exact = trainer.learner.settings.precision == "float32"
    with nullcontext() if exact else precision.reduced(classifier, trainer.first.inputs):
        trainer.fit(judge=judge)


def _validate(
    workspace: Workspace, trainer: Trainer, classifier: Classifier, task: str, runtime: Runtime
) -> np.ndarray:
    try:
        return workspace.validate(classifier, trainer.learner.settings.batch_size, runtime, task)
    except NotFiniteError as error:
        raise trainer.diverged("the model's output isn't finite on the validation rows") from error


def _publish(
    workspace: Workspace,
    plan: Plan,
    trainer: Trainer,
    classifier: Classifier,
    hits: np.ndarray,
    contents: dict[str, bytes],
) -> None:
    losses = {plan.stage.losses: files.as_csv(pd.DataFrame(trainer.history or {"step": []}))}
    scores = workspace.validation().scores(hits)
    result = {"sparsity": classifier.sparsity(), "validation": asdict(scores)}
    workspace.folder.publish(plan, contents | losses, result | {"found": trainer.learner.found})

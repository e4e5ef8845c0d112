"""The two stages that train a candidate: mask and finetune."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd
import safetensors.torch
from torch import Tensor

from debias_cli.discovery.taskset import TaskSet
from debias_cli.evaluation.selection import Candidate, Scores
from debias_cli.methods.batches import Batches
from debias_cli.methods.loop import Learner, Trainer
from debias_cli.methods.masking import MASKS
from debias_cli.methods.method import Method
from debias_cli.methods.registry import METHODS
from debias_cli.models.classifier import Classifier
from debias_cli.pipeline import files
from debias_cli.pipeline.folder import (
    FINETUNE_STAGE,
    MASK,
    MASK_STAGE,
    TASKSET_STAGE,
    WEIGHTS,
    Plan,
    Stage,
)
from debias_cli.pipeline.inference import NotFiniteError
from debias_cli.pipeline.refit import refit
from debias_cli.pipeline.taskset import read_taskset
from debias_cli.pipeline.workspace import Workspace
from debias_cli.pruning.masks import zero_pruned
from debias_cli.runtime import Runtime

log = logging.getLogger(__name__)


def mask(
    workspace: Workspace, name: str, method: Method, options: Mapping[str, Any], runtime: Runtime
) -> Candidate:
    plan = workspace.folder.plan(MASK_STAGE, options, name, method=method)
    if not workspace.folder.skip(plan):
        classifier, settings = workspace.checkpoint.classifier().to(runtime.device), plan.settings
        already = classifier.sparsity()
        if settings.mask == "threshold" and already >= settings.sparsity > 0:
            log.warning(
                "%.0f%% of the weights are zero already, so the mask can prune no more. Give a "
                "higher --sparsity.",
                100 * already,
            )
        task = read_taskset(workspace, name)
        learner = MASKS[settings.mask](classifier, task, settings)
        trainer = _train(workspace, plan, task, learner, settings.steps, "Masking", runtime)
        keep = learner.decide()
        zero_pruned(classifier.prunable(), keep)
        scores = _validate(workspace, plan, trainer, classifier)
        _publish(workspace, plan, trainer, classifier, scores, {MASK: safetensors.torch.save(keep)})
    return trained(workspace, MASK_STAGE, name)


def finetune(
    workspace: Workspace, name: str, method: Method, options: Mapping[str, Any], runtime: Runtime
) -> Candidate:
    plan = workspace.folder.plan(FINETUNE_STAGE, options, name, method=method)
    if not workspace.folder.skip(plan):
        task, steps = read_taskset(workspace, name), plan.settings.finetune_steps
        if method.head:
            trainer, classifier, scores = refit(workspace, plan, method.head, task, runtime)
        else:
            classifier = workspace.checkpoint.classifier().to(runtime.device)
            keep = _kept(workspace, name, classifier)
            learner = method.learner(classifier, keep, task, plan.settings)
            trainer = _train(workspace, plan, task, learner, steps, "Fine-tuning", runtime)
            scores = _validate(workspace, plan, trainer, classifier)
        weights = safetensors.torch.save(workspace.checkpoint.weights_of(classifier.network))
        _publish(workspace, plan, trainer, classifier, scores, {WEIGHTS: weights})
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
    )


def _kept(workspace: Workspace, name: str, classifier: Classifier) -> dict[str, Tensor]:
    """The candidate's mask, or else one that keeps the checkpoint's own zeros."""
    if workspace.folder.is_masked(name):
        return safetensors.torch.load_file(workspace.folder.file(MASK, name))
    return {key: weight != 0 for key, weight in classifier.prunable().items() if not weight.all()}


def _train(
    workspace: Workspace,
    plan: Plan,
    task: TaskSet,
    learner: Learner,
    steps: int,
    verb: str,
    runtime: Runtime,
) -> Trainer:
    batches = Batches(workspace.manifest, task, plan.stage.name, plan.settings, runtime)
    trainer = Trainer(learner.to(runtime.device), batches, steps, f"{verb} {plan.candidate}")
    trainer.fit()
    return trainer


def _validate(workspace: Workspace, plan: Plan, trainer: Trainer, classifier: Classifier) -> Scores:
    runtime, task = trainer.batches.runtime, f"Scoring {plan.candidate}"
    try:
        return workspace.validate(classifier, plan.settings.batch_size, runtime, task)
    except NotFiniteError as error:
        raise trainer.diverged("the model's output isn't finite after the last step") from error


def _publish(
    workspace: Workspace,
    plan: Plan,
    trainer: Trainer,
    classifier: Classifier,
    scores: Scores,
    contents: dict[str, bytes],
) -> None:
    losses = {plan.stage.losses: files.as_csv(pd.DataFrame(trainer.history or {"step": []}))}
    result = {"sparsity": classifier.sparsity(), "validation": asdict(scores)}
    workspace.folder.publish(plan, contents | losses, result | {"found": trainer.learner.found})

"""The two stages that train a candidate: mask and finetune."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd
import safetensors.torch

from debias_cli.evaluation.selection import Scores
from debias_cli.methods.batches import Batches
from debias_cli.methods.finetuning import FinetuneLearner
from debias_cli.methods.loop import Learner, Trainer
from debias_cli.methods.masking import MaskLearner
from debias_cli.methods.method import Method
from debias_cli.models.classifier import Classifier
from debias_cli.pipeline import files
from debias_cli.pipeline.folder import FINETUNE_STAGE, MASK, MASK_STAGE, WEIGHTS, Plan, Stage
from debias_cli.pipeline.inference import NotFiniteError
from debias_cli.pipeline.results import Candidate
from debias_cli.pipeline.taskset import read_taskset
from debias_cli.pipeline.workspace import Workspace
from debias_cli.pruning.masks import zero_pruned
from debias_cli.runtime import Runtime

log = logging.getLogger(__name__)


def mask(
    workspace: Workspace, name: str, method: Method, options: Mapping[str, Any], runtime: Runtime
) -> Candidate:
    plan = workspace.folder.plan(MASK_STAGE, options, name, defaults=method.defaults)
    if not workspace.folder.skip(plan):
        classifier = workspace.checkpoint.classifier().to(runtime.device)
        if (already := classifier.sparsity()) >= plan.settings.sparsity > 0:
            log.warning(
                "%.0f%% of the weights are zero already, so the mask can prune no more. Give a "
                "higher --sparsity.",
                100 * already,
            )
        learner = MaskLearner(classifier, plan.settings).to(runtime.device)
        trainer = _train(workspace, plan, learner, plan.settings.steps, "Masking", runtime)
        keep = learner.decide()
        zero_pruned(classifier.prunable(), keep)
        _publish(workspace, plan, trainer, classifier, {MASK: safetensors.torch.save(keep)})
    return trained(workspace, MASK_STAGE, name)


def finetune(
    workspace: Workspace, name: str, method: Method, options: Mapping[str, Any], runtime: Runtime
) -> Candidate:
    plan = workspace.folder.plan(FINETUNE_STAGE, options, name, defaults=method.defaults)
    if not workspace.folder.skip(plan):
        classifier = workspace.checkpoint.classifier().to(runtime.device)
        keep = safetensors.torch.load_file(workspace.folder.file(MASK, name))
        learner = FinetuneLearner(classifier, keep, plan.settings)
        steps = plan.settings.finetune_steps
        trainer = _train(workspace, plan, learner, steps, "Fine-tuning", runtime)
        weights = safetensors.torch.save(workspace.checkpoint.weights_of(classifier.network))
        _publish(workspace, plan, trainer, classifier, {WEIGHTS: weights})
    return trained(workspace, FINETUNE_STAGE, name)


def trained(workspace: Workspace, stage: Stage, name: str) -> Candidate:
    """The candidate as that stage left it."""
    result, method = (
        workspace.folder.entry(stage, name)["result"],
        workspace.folder.candidates()[name],
    )
    return Candidate(method, result["sparsity"], Scores(**result["validation"]))


def _train(
    workspace: Workspace, plan: Plan, learner: Learner, steps: int, verb: str, runtime: Runtime
) -> Trainer:
    task = read_taskset(workspace, plan.candidate)
    batches = Batches(workspace.manifest, task, plan.stage.name, plan.settings, runtime)
    trainer = Trainer(learner, batches, steps, f"{verb} {plan.candidate}")
    trainer.fit()
    return trainer


def _publish(
    workspace: Workspace,
    plan: Plan,
    trainer: Trainer,
    classifier: Classifier,
    contents: dict[str, bytes],
) -> None:
    runtime, task = trainer.batches.runtime, f"Scoring {plan.candidate}"
    try:
        scores = workspace.validate(classifier, plan.settings.batch_size, runtime, task)
    except NotFiniteError as error:
        raise trainer.diverged("the model's output isn't finite after the last step") from error
    losses = {plan.stage.losses: files.as_csv(pd.DataFrame(trainer.history or {"step": []}))}
    result = {"sparsity": classifier.sparsity(), "validation": asdict(scores)}
    workspace.folder.publish(plan, contents | losses, result)

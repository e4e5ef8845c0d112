"""The mask stage: learn which weights to prune, with the weights frozen."""

import logging

import safetensors.torch

from debias_cli.base.runtime import Runtime
from debias_cli.data.manifest import VAL
from debias_cli.models.inference import InferenceLoop
from debias_cli.options.settings import Settings
from debias_cli.pruning.masks import zero_pruned
from debias_cli.selection.score import Validation
from debias_cli.selection.summary import CandidateSummary
from debias_cli.stages.training import plan_for, train
from debias_cli.store.candidate import Candidate
from debias_cli.store.folder import MASK_STAGE
from debias_cli.store.names import MASK
from debias_cli.training.job import Trained, TrainingJob
from debias_cli.training.masking import MASKS, MaskLearner

log = logging.getLogger(__name__)


def mask(candidate: Candidate, asked: Settings, runtime: Runtime) -> None:
    workspace, plan = candidate.workspace, plan_for(candidate, MASK_STAGE, asked)
    if not workspace.folder.skip(plan):
        settings, already = plan.settings, workspace.checkpoint.sparsity()
        if settings.mask != "gumbel" and already >= settings.sparsity > 0:
            log.warning(
                "%.0f%% of the weights are zero already, so the mask can prune no more. Give a "
                "higher --sparsity.",
                100 * already,
            )
        learner, task_set = MASKS[settings.mask], candidate.task_set()
        job = TrainingJob(
            candidate.name,
            learner,
            task_set,
            settings,
            settings.steps,
            scored=False,
            artefacts=candidate.artefacts(),
        )
        train(workspace, plan, job, runtime, _outputs)


def summary(candidate: Candidate, asked: Settings, runtime: Runtime) -> CandidateSummary:
    """Return the masked checkpoint's figures, which are measured on the first call and stored."""
    workspace, folder = candidate.workspace, candidate.workspace.folder
    if not (result := folder.entry(MASK_STAGE, candidate.name).result).validation:
        classifier, groups = workspace.checkpoint.classifier(), workspace.groups(VAL)
        zero_pruned(classifier.prunable(), candidate.mask() or {})
        size = plan_for(candidate, MASK_STAGE, asked).settings.batch_size
        loop = InferenceLoop.over(groups.rows, size, f"Scoring {candidate.name}")
        logits = loop.logits(classifier, workspace.rereadable, runtime)
        result.validation = Validation(groups).scores(workspace.task.correct(logits, groups.labels))
        folder.save()
    return candidate.summary(stage=MASK_STAGE)


def _outputs(trained: Trained) -> tuple[dict[str, bytes], None]:
    assert isinstance(trained.trainer.learner, MaskLearner)
    return {MASK: safetensors.torch.save(trained.trainer.learner.keep)}, None

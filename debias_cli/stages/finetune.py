"""The finetune stage: train the weights that are left, or only the head."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save

from debias_cli.base import files
from debias_cli.base.runtime import Runtime
from debias_cli.data.manifest import VAL
from debias_cli.selection.score import Scores, Validation
from debias_cli.selection.summary import CandidateSummary
from debias_cli.stages.head import balanced, shifted
from debias_cli.stages.training import train
from debias_cli.store.candidate import Candidate, linear_head
from debias_cli.store.folder import Plan
from debias_cli.store.names import CORRECT, LOGITS, POINTS, WEIGHTS
from debias_cli.training.batches import StoredFeatures
from debias_cli.training.finetuning import FinetuneLearner
from debias_cli.training.head import FreshHeadLearner, HeadLearner
from debias_cli.training.job import Trained, TrainingJob
from debias_cli.training.learner import Learner
from debias_cli.training.logit_adjustment import LogitAdjustedLearner

LEARNERS: dict[str, type[Learner]] = {
    "finetune": FinetuneLearner,
    "logit adjustment": LogitAdjustedLearner,
    "head": HeadLearner,
    "fresh head": FreshHeadLearner,
}
HEAD_BATCH = 512
"""The batch size of dfr and afr, whatever --batch-size is. They hold their inputs in memory."""


def finetune(
    candidate: Candidate, plan: Plan, validation: Validation, runtime: Runtime
) -> CandidateSummary:
    """Train the candidate as planned, unless that is done already."""
    workspace, method, settings = candidate.workspace, candidate.method, plan.settings
    groups = validation.groups
    if not workspace.folder.skip(plan):
        kind: Callable[..., Learner] = LEARNERS[method.learner]
        learner = partial(kind, regulariser=method.regulariser)
        if method.refits_head:
            values = np.hstack(
                [workspace.embedded(key, groups.rows) for key in ("embeddings", "logits")]
            )
            learner = partial(
                learner, head=linear_head(workspace), stored=StoredFeatures(groups.rows, values)
            )
            settings = settings.model_copy(update={"batch_size": HEAD_BATCH})
        else:
            learner = partial(learner, keep=candidate.mask())
        steps = settings.finetune_steps
        job = TrainingJob(
            candidate.name,
            learner,
            candidate.task_set(),
            settings,
            steps,
            workspace.subjects,
            candidate.mask() if candidate.pattern == "channels" else None,
            artefacts=candidate.artefacts(),
        )
        outputs = partial(_outputs, candidate, validation, runtime)
        train(workspace, plan, job, runtime, outputs, not method.refits_head)
    return candidate.summary()


def _outputs(
    candidate: Candidate, validation: Validation, runtime: Runtime, trained: Trained
) -> tuple[dict[str, bytes], Scores]:
    workspace, points = candidate.workspace, None
    if candidate.method.balances:
        trained, points = balanced(workspace, trained, candidate.task_set(), validation, runtime)
    elif trained.trainer.learner.settings.class_shift == "even":
        trained = shifted(workspace, trained, validation)
    files.remove(workspace.folder.file(POINTS, candidate.name))
    rows, network = workspace.rows(VAL), trained.trainer.learner.classifier.network
    right = workspace.task.correct(trained.logits, workspace.labels[rows])
    contents = {
        WEIGHTS: save(workspace.checkpoint.weights_of(network)),
        CORRECT: files.as_csv(pd.DataFrame({"row": rows, "right": right.astype(int)})),
        LOGITS: save({"logits": torch.from_numpy(trained.logits)}),
    }
    return contents | ({POINTS: points} if points else {}), validation.scores(right)

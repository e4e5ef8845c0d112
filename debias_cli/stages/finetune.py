"""The finetune stage: train the weights that are left, or only the head."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save

from debias_cli import files
from debias_cli.data.manifest import VAL
from debias_cli.evaluation.selection import CandidateSummary
from debias_cli.run.candidate import Candidate
from debias_cli.run.fingerprints import fingerprint
from debias_cli.run.folder import CORRECT, FINETUNE_STAGE, LOGITS, WEIGHTS
from debias_cli.run.selector import selector_for
from debias_cli.run.training import plan_for, train
from debias_cli.run.workspace import Workspace
from debias_cli.runtime import Runtime
from debias_cli.training.batches import StoredFeatures
from debias_cli.training.finetuning import FinetuneLearner
from debias_cli.training.head import FreshHeadLearner, HeadLearner, LinearHead
from debias_cli.training.job import Trained, TrainingJob
from debias_cli.training.learner import Learner
from debias_cli.training.logit_adjustment import LogitAdjustedLearner

LEARNERS: dict[str, type[Learner]] = {
    "finetune": FinetuneLearner,
    "logit adjustment": LogitAdjustedLearner,
    "head": HeadLearner,
    "fresh head": FreshHeadLearner,
}
HEAD_BATCH, EXAMPLES = 512, 4


def finetune(
    candidate: Candidate, options: Mapping[str, Any], runtime: Runtime
) -> CandidateSummary:
    workspace, method = candidate.workspace, candidate.method
    plan = plan_for(candidate, FINETUNE_STAGE, options)
    settings, selector = plan.settings, selector_for(workspace, plan.settings, runtime)
    if (groups := selector.validation.groups).columns:
        plan = plan.depending_on(fingerprint(groups.cells.tolist()))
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
            selector,
            workspace.subjects,
        )
        train(workspace, plan, job, runtime, partial(_outputs, workspace), not method.refits_head)
    return candidate.summary()


def linear_head(workspace: Workspace) -> LinearHead:
    examples = [workspace.manifest.inputs[row] for row in workspace.rows(VAL)[:EXAMPLES].tolist()]
    return LinearHead.of(workspace.checkpoint.classifier(), torch.stack(examples))


def _outputs(workspace: Workspace, trained: Trained) -> dict[str, bytes]:
    rows, network = workspace.rows(VAL), trained.trainer.learner.classifier.network
    right = workspace.task.correct(trained.logits, workspace.labels[rows]).astype(int)
    return {
        WEIGHTS: save(workspace.checkpoint.weights_of(network)),
        CORRECT: files.as_csv(pd.DataFrame({"row": rows, "right": right})),
        LOGITS: save({"logits": torch.from_numpy(trained.logits)}),
    }

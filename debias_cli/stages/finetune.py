"""The finetune stage: train the weights that are left, or only the head."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save

from debias_cli.base import files
from debias_cli.base.runtime import Runtime
from debias_cli.data.manifest import VAL
from debias_cli.selection.score import Scores, Validation
from debias_cli.selection.summary import CandidateSummary
from debias_cli.stages.head import balanced
from debias_cli.stages.selector import selector_for
from debias_cli.stages.training import plan_for, train
from debias_cli.store.candidate import Candidate, linear_head
from debias_cli.store.fingerprints import fingerprint
from debias_cli.store.folder import CORRECT, FINETUNE_STAGE, LOGITS, POINTS, TASKSET_STAGE, WEIGHTS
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


def finetune(
    candidate: Candidate, options: Mapping[str, Any], runtime: Runtime, rivals: Sequence[Candidate]
) -> CandidateSummary:
    """It stops early if it can't catch up with the best of its `rivals`."""
    workspace, method = candidate.workspace, candidate.method
    plan = plan_for(candidate, FINETUNE_STAGE, options)
    by_class = workspace.folder.entry(TASKSET_STAGE, candidate.name).result.by_class
    settings, selector = plan.settings, selector_for(workspace, plan.settings, runtime, by_class)
    if (groups := selector.validation.groups).columns:
        plan = plan.depending_on(fingerprint(groups.cells.tolist()))
    if rivals:
        own = bool(settings.mix), settings.finetune_steps
        best = [points[selector.point(points)] for points in map(Candidate.points, rivals)]
        gentler = [rival.thoroughness() <= own for rival in rivals]
        selector = replace(selector, rivals=list(zip(best, gentler, strict=True)))
        plan = plan.depending_on(fingerprint(np.stack(best).tolist(), gentler))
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
            candidate.mask() if candidate.pattern == "channels" else None,
        )
        outputs = partial(_outputs, candidate, selector.validation, runtime)
        train(workspace, plan, job, runtime, outputs, not method.refits_head)
    return candidate.summary()


def _outputs(
    candidate: Candidate, validation: Validation, runtime: Runtime, trained: Trained
) -> tuple[dict[str, bytes], Scores]:
    workspace, points = candidate.workspace, None
    if candidate.method.balances:
        trained, points = balanced(workspace, trained, candidate.task_set(), validation, runtime)
    files.remove(workspace.folder.file(POINTS, candidate.name))
    rows, network = workspace.rows(VAL), trained.trainer.learner.classifier.network
    right = workspace.task.correct(trained.logits, workspace.labels[rows])
    contents = {
        WEIGHTS: save(workspace.checkpoint.weights_of(network)),
        CORRECT: files.as_csv(pd.DataFrame({"row": rows, "right": right.astype(int)})),
        LOGITS: save({"logits": torch.from_numpy(trained.logits)}),
    }
    return contents | ({POINTS: points} if points else {}), validation.scores(right)

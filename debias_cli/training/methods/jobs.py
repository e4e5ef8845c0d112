"""The two jobs that train a candidate, and the settings that they are given."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from debias_cli.base.options.settings import Settings
from debias_cli.data.manifest import TRAIN, VAL
from debias_cli.data.rows import Rows
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.outputs import Outputs
from debias_cli.training.balancing import linear_head
from debias_cli.training.batches import StoredFeatures
from debias_cli.training.finetuning import FinetuneLearner
from debias_cli.training.head import FreshHeadLearner, HeadLearner
from debias_cli.training.job import TrainingJob
from debias_cli.training.learner import Learner
from debias_cli.training.logit_adjustment import LogitAdjustedLearner
from debias_cli.training.masking import MASKS
from debias_cli.training.methods.method import Method
from debias_cli.training.taskset import TaskSet

log = logging.getLogger(__name__)

LEARNERS: dict[str, type[Learner]] = {
    "finetune": FinetuneLearner,
    "logit adjustment": LogitAdjustedLearner,
    "head": HeadLearner,
    "fresh head": FreshHeadLearner,
}
HEAD_BATCH = 512
"""The batch size of dfr and afr, whatever --batch-size is. They hold their inputs in memory."""


def fitted(method: Method, rows: Rows, mix: list[str] | None) -> Method:
    """Return the method with default steps that suit the data, and with the audit's mixing."""
    train = rows.of(TRAIN)
    sized = method.sized(rows.image_count(train), len(np.unique(rows.labels[train])))
    own = rows.manifest.modality.repair_defaults(rows.data.unseen) if sized.scales else {}
    mixing = {} if mix is None else {"mix": mix}
    return replace(sized, defaults={**sized.defaults, **own, **mixing})


def masking(
    name: str,
    settings: Settings,
    checkpoint: Checkpoint,
    task_set: TaskSet,
    artefacts: Tensor | None,
) -> TrainingJob:
    """Return the job that learns which weights to prune, while all of them are frozen."""
    if settings.mask != "gumbel" and (already := checkpoint.sparsity()) >= settings.sparsity > 0:
        log.warning(
            "%.0f%% of the weights are zero already, so the mask can prune no more. Give a "
            "higher --sparsity.",
            100 * already,
        )
    learner, steps = MASKS[settings.mask], settings.steps
    return TrainingJob(name, learner, task_set, settings, steps, scored=False, artefacts=artefacts)


def learner_of(
    method: Method, checkpoint: Checkpoint, outputs: Outputs, mask: dict[str, Tensor] | None
) -> Callable[..., Learner]:
    """Return what trains the weights that the mask keeps, or only the head."""
    kind: Callable[..., Learner] = LEARNERS[method.learner]
    learner = partial(kind, regulariser=method.regulariser)
    if not method.refits_head:
        return partial(learner, keep=mask)
    rows = outputs.rows.of(VAL) if method.is_cross_validated else np.arange(len(outputs.correct))
    values = np.hstack([outputs.embedded(key, rows) for key in ("embeddings", "logits")])
    head = linear_head(checkpoint, outputs.rows)
    return partial(learner, head=head, stored=StoredFeatures(rows, values))

"""Training a last-layer method, on the stored embeddings of the validation rows.

The checkpoint may have memorised the training rows, which is why these methods learn from others.
So that its score is fair, each row is judged by a head that was fitted without it.
"""

from dataclasses import replace

import numpy as np
import torch

from debias_cli.data.manifest import VAL
from debias_cli.groups.signals import cells_of
from debias_cli.models.classifier import Classifier
from debias_cli.run.folder import Plan
from debias_cli.run.workspace import Workspace
from debias_cli.runtime import Runtime, random_stream, silent
from debias_cli.training.batches import StoredBatches
from debias_cli.training.head import HeadLearner, LinearHead, move
from debias_cli.training.loop import Trainer
from debias_cli.training.taskset import TaskSet

FOLDS, BATCH, EXAMPLES = 5, 512, 4


def linear_head(workspace: Workspace) -> LinearHead:
    rows = workspace.rows(VAL)[:EXAMPLES].tolist()
    examples = torch.stack([workspace.manifest.inputs[row] for row in rows])
    return LinearHead.of(workspace.checkpoint.classifier(), examples)


def refit(
    workspace: Workspace, plan: Plan, kind: type[HeadLearner], task: TaskSet, runtime: Runtime
) -> tuple[Trainer, Classifier, np.ndarray]:
    """The last fit, which is on the whole task set; the network with its head; and its correct."""
    head, rows, name = linear_head(workspace), workspace.rows(VAL), f"Fitting {plan.candidate}"
    parts = [workspace.embedded(part, rows) for part in ("embeddings", "logits")]
    stored, places = torch.from_numpy(np.hstack(parts)), np.searchsorted(rows, task.rows)
    folds = np.full(len(rows), FOLDS)  # the last fold is the rows that aren't in the task set
    folds[places] = _folds(workspace.labels[task.rows], task, plan.settings.seed)
    settings, quiet = replace(plan.settings, batch_size=BATCH), replace(runtime, progress=silent)
    answers = np.empty_like(rows)
    for fold in range(FOLDS + 1):
        runtime.progress(name, fold, FOLDS + 1)
        seen = folds[places] != fold
        part, inputs = task.where(seen), stored[places[seen]]
        learner = kind(head, inputs, part, settings).to(runtime.device)
        batches = StoredBatches(workspace.manifest, part, "refit", settings, quiet, inputs)
        trainer = Trainer(learner, batches, settings.finetune_steps, name)
        trainer.fit()
        if (asked := folds == fold).any():
            answers[asked] = learner.logits(stored[asked].to(runtime.device)).argmax(dim=1).cpu()
    runtime.progress(name, FOLDS + 1, FOLDS + 1)
    classifier = workspace.checkpoint.classifier()
    move(classifier, *learner.change())
    return trainer, classifier, answers == workspace.labels[rows]


def _folds(labels: np.ndarray, task: TaskSet, seed: int) -> np.ndarray:
    """Each has its share of every class's hard cases."""
    shuffled = random_stream(seed, "folds").random(len(labels))
    return np.argsort(np.lexsort((shuffled, cells_of(labels, task.hard)))) % FOLDS

"""Balancing a trained candidate's head, and storing its trade-off."""

from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from debias_cli.base.errors import DebiasError
from debias_cli.base.runtime import Runtime, random_stream, silent
from debias_cli.data.groups.groups import cells_of
from debias_cli.data.manifest import VAL
from debias_cli.data.rows import Rows
from debias_cli.data.sample import Sample
from debias_cli.evaluation.selection.head_sweep import Direction, even_shift, trade_off
from debias_cli.evaluation.selection.score import Validation
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.inference import InferenceLoop, concatenated
from debias_cli.models.outputs import Outputs
from debias_cli.training import directions, threshold
from debias_cli.training.head import HeadLearner, LinearHead
from debias_cli.training.job import Trained
from debias_cli.training.learner import Learner
from debias_cli.training.taskset import BiasLogits, TaskSet

SAMPLE = 600
"""The number of training rows that a move of the head is fitted on, for each label of the model."""
RESTORING = 0.03
"""The ridge penalty on the move that undoes what pruning did to the logits."""
EXAMPLES = 4
"""The number of rows on which a model's head is checked to be linear."""


def linear_head(checkpoint: Checkpoint, rows: Rows) -> LinearHead:
    return LinearHead.of(checkpoint.classifier(), rows.manifest.batch(rows.of(VAL)[:EXAMPLES]))


def shifted(
    checkpoint: Checkpoint, rows: Rows, trained: Trained, validation: Validation
) -> Trained:
    """Shift the head's bias to even out the classes on the validation rows.

    A small class is drawn so often that it is memorised, so balanced batches still leave the model
    favouring the large classes. Only rows that the checkpoint hasn't seen can show by how much.
    """
    head = _movable_head(checkpoint, rows)
    if not head or rows.data.validation_is_seen:
        return trained
    shift = even_shift(trained.logits, validation)
    unchanged = np.zeros((len(shift), head.weight.shape[1]), np.float32)
    head.move_logits(trained.trainer.learner.classifier, unchanged, shift)
    return trained._replace(logits=trained.logits + shift)


def balanced(
    checkpoint: Checkpoint,
    outputs: Outputs,
    trained: Trained,
    task_set: TaskSet,
    validation: Validation,
    runtime: Runtime,
    supplies: Tensor | None = None,
) -> tuple[Trained, bytes | None]:
    """Move the head to its trade-off's first point, and serialise the moves to the other points.

    Rows that the checkpoint has seen can't measure what a point costs, so they give no trade-off.
    Rows that lack a class can't choose any move, since it could give that class up unnoticed. In
    both cases, a head that wasn't trained is moved to give the checkpoint's logits again.
    """
    rows = outputs.rows
    if not (head := _movable_head(checkpoint, rows)):
        return trained, None
    learner, logits, embeddings = trained.trainer.learner, trained.logits, trained.embeddings
    task, classes = rows.task, logits.shape[1]
    absent = task.questions(np.setdiff1d(rows.labels, validation.groups.labels))
    are_seen, lacks_class = (
        rows.data.validation_is_seen,
        len({*absent}) == len(rows.questions),
    )
    restores = (are_seen or lacks_class) and not trained.trainer.steps
    if lacks_class and not restores:
        return trained, None
    assert embeddings is not None, "a job on images gives them"
    direction = Direction.none(embeddings.shape[1], classes)
    subtracts = task_set.conflicting.any() and rows.manifest.modality.has_shortcut_direction
    if restores or subtracts:
        cells = cells_of(rows.labels[task_set.rows], task_set.conflicting)
        rng = random_stream(learner.settings.seed, "direction")
        places = Sample.of(cells, SAMPLE * len(rows.questions), rng).rows
        biased = BiasLogits.of(task_set, rows.labels[task_set.rows], classes).at(places)
        task_set = task_set.where(places)
        now, features = _outputs(learner, rows, task_set.rows, runtime)
        labels = rows.labels[task_set.rows]
        if restores:
            lost = outputs.embedded("logits", task_set.rows) - now
            weight, bias = directions.towards(features, lost, RESTORING)
            head.move_logits(learner.classifier, weight, bias)
            return trained._replace(logits=logits + embeddings @ weight.T + bias), None
        direction = directions.of_shortcut(features, task_set, labels, biased, task)
    even = None
    if supplies is not None and not lacks_class:
        models, size = (learner.classifier, checkpoint.classifier()), learner.settings.batch_size
        conflicting = validation.groups.conflicting
        even = threshold.shifts(*models, rows, logits, conflicting, supplies, size, runtime)
    moves = trade_off(logits, embeddings, direction, validation, are_seen, even)
    weight, scale, bias, correct = moves
    weight, scale, bias = (each.astype(np.float32) for each in (weight, scale, bias))
    head.move_logits(learner.classifier, scale[0] * weight, bias[0])
    logits = logits + embeddings @ (scale[0] * weight).T + bias[0]
    if are_seen:
        return trained._replace(logits=logits), None
    stored = {"weight": weight, "scale": scale - scale[0], "bias": bias - bias[0]}
    stored["correct"] = correct
    return trained._replace(logits=logits), save(
        {k: torch.tensor(v).contiguous() for k, v in stored.items()}
    )


def _outputs(
    learner: Learner, rows: Rows, wanted: np.ndarray, runtime: Runtime
) -> tuple[np.ndarray, np.ndarray]:
    """Return the trained model's logits and embeddings for some rows."""
    if isinstance(learner, HeadLearner):
        return learner.score(wanted), learner.features(wanted)
    loop = InferenceLoop.over(wanted, learner.settings.batch_size, "")
    quiet = replace(runtime, progress=silent)
    now = concatenated([*loop.outputs(learner.classifier, rows.rereadable, quiet)])
    return now.logits.numpy(), now.embeddings.numpy()


def _movable_head(checkpoint: Checkpoint, rows: Rows) -> LinearHead | None:
    """Return the head if it is linear and has a bias, since no other can be moved."""
    try:
        head = linear_head(checkpoint, rows)
    except DebiasError:
        return None
    return None if head.bias is None else head

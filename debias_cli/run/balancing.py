"""Balancing a trained candidate's head, and storing its trade-off."""

from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import save

from debias_cli.errors import DebiasError
from debias_cli.evaluation.validation import Validation
from debias_cli.groups.groups import cells_of
from debias_cli.groups.sample import Sample
from debias_cli.inference import InferenceLoop, concatenated
from debias_cli.run.candidate import linear_head
from debias_cli.run.workspace import Workspace
from debias_cli.runtime import Runtime, random_stream, silent
from debias_cli.training.balancing import Direction, trade_off
from debias_cli.training.job import Trained
from debias_cli.training.taskset import TaskSet

SAMPLE = 600
"""The training rows that the shortcut's direction is fitted on."""


def balanced(
    workspace: Workspace,
    trained: Trained,
    task_set: TaskSet,
    validation: Validation,
    runtime: Runtime,
) -> tuple[Trained, bytes | None]:
    """Moves the head to the trade-off's first point. What is stored leads from there to the rest.

    Rows that the checkpoint has seen can't choose a
    point, and only a linear head with a bias can be moved.
    """
    try:
        head = linear_head(workspace)
    except DebiasError:
        return trained, None
    if head.bias is None or workspace.folder.data.held_out:
        return trained, None
    assert trained.embeddings is not None, "a job on images gives them"
    learner, logits, embeddings = trained.trainer.learner, trained.logits, trained.embeddings
    classes, settings = logits.shape[1], learner.settings
    direction = Direction.none(embeddings.shape[1], classes)
    if task_set.conflicting.any():
        cells = cells_of(workspace.labels[task_set.rows], task_set.conflicting)
        sample = Sample.of(cells, SAMPLE, random_stream(settings.seed, "direction"))
        task_set = task_set.where(sample.rows)
        loop = InferenceLoop.over(task_set.rows, settings.batch_size, "")
        quiet = replace(runtime, progress=silent)
        outputs = concatenated([*loop.outputs(learner.classifier, workspace.rereadable, quiet)])
        direction = Direction.fitted(
            outputs.embeddings.numpy(), task_set, workspace.labels[task_set.rows], classes
        )
    weight, scale, bias, correct = trade_off(logits, embeddings, direction, validation)
    weight, scale, bias = (each.astype(np.float32) for each in (weight, scale, bias))
    head.move_logits(learner.classifier, scale[0] * weight, bias[0])
    logits = logits + scale[0] * embeddings @ weight.T + bias[0]
    stored = {"weight": weight, "scale": scale - scale[0], "bias": bias - bias[0]}
    stored["correct"] = correct
    return trained._replace(logits=logits), save(
        {k: torch.tensor(v).contiguous() for k, v in stored.items()}
    )

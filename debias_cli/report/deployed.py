"""Measuring what a model costs to store and to run."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from debias_cli.base.tensors import Tensors, stacked
from debias_cli.evaluation.selection.score import Scores

BATCH = 32
"""The size of the batch that is timed."""
FEWEST_ROUNDS = 3
"""The fewest times that each model is timed, after one round to warm up."""
MOST_ROUNDS = 20
SECONDS = 2.0
"""Timing stops once it has taken this long per model, or after MOST_ROUNDS."""


@dataclass(frozen=True)
class Deployed:
    """A file to deploy, or the checkpoint in the same form."""

    name: str
    """The file's name, or "checkpoint"."""
    runtime: str
    bytes: int
    multiply_adds: int
    """The number of multiply-adds for one input."""
    milliseconds: float
    """The time for a batch of 32, on the CPU where the file was exported."""
    validation: Scores


def multiply_adds(model: Callable[[Any], object], example: Tensors) -> int:
    with torch.enable_grad(), FlopCounterMode(display=False) as counter:
        model(stacked([example] * 2))
    return counter.get_total_flops() // 4


@torch.no_grad()
def latencies(models: Mapping[str, Callable[[Any], object]], example: Tensors) -> dict[str, float]:
    """Return each model's median milliseconds. They take turns, so other work slows each alike."""
    inputs, rounds = stacked([example] * BATCH), list[list[float]]()
    while len(rounds) <= FEWEST_ROUNDS or (
        len(rounds) <= MOST_ROUNDS and np.sum(rounds) < SECONDS * len(models)
    ):
        rounds.append([_seconds(model, inputs) for model in models.values()])
    return dict(zip(models, (1000 * np.median(rounds[1:], axis=0)).round(2).tolist(), strict=True))


def _seconds(model: Callable[[Any], object], inputs: Tensors) -> float:
    start = time.perf_counter()
    model(inputs)
    return time.perf_counter() - start

"""Training batches. Each depends only on the seed, the stage and the step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from debias_cli.data.augment import augment
from debias_cli.data.loader import load
from debias_cli.data.manifest import Manifest
from debias_cli.discovery.taskset import TaskSet
from debias_cli.runtime import Runtime, random_stream
from debias_cli.settings import Settings

CLASSMATES = 4
"""Rows come in fours of one class, so that anchors have positives even among 1,000 classes."""


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    clusters: Tensor
    rows: Tensor
    margins: Tensor


class Sampler:
    """Draws positions in a task set, with replacement and by its weights."""

    def __init__(self, labels: np.ndarray, weights: np.ndarray) -> None:
        self.order = np.argsort(labels, kind="stable")
        self.cumulative = np.cumsum(weights[self.order]) / weights.sum()
        self.shares = np.bincount(labels, weights) / weights.sum()
        self.starts = np.cumsum(self.shares) - self.shares

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        # Evenly spaced points over the shuffled classes give each its share of every batch.
        slots, shuffled = -(-size // CLASSMATES), rng.permutation(np.flatnonzero(self.shares))
        points = (rng.random() + np.arange(slots)) / slots
        classes = shuffled[np.searchsorted(np.cumsum(self.shares[shuffled])[:-1], points)]
        classes = classes.repeat(CLASSMATES)[:size]
        within = self.starts[classes] + rng.random(size) * self.shares[classes]
        return self.order[np.searchsorted(self.cumulative[:-1], within)]


@dataclass(frozen=True)
class Batches:
    manifest: Manifest
    task: TaskSet
    stage: str
    settings: Settings
    runtime: Runtime

    def between(self, start: int, stop: int) -> Iterator[Batch]:
        sampler = Sampler(self.manifest.labels[self.task.rows], self.task.weights)

        def draw(step: int) -> tuple[np.ndarray, np.random.Generator]:
            rng = random_stream(self.settings.seed, self.stage, step)
            return sampler.draw(self.settings.batch_size, rng), rng

        steps = range(start, stop)
        ahead = (self.task.rows[draw(step)[0]] for step in steps)
        for step, inputs in zip(
            steps, load(self.manifest.inputs, ahead, self.runtime), strict=True
        ):
            drawn, rng = draw(step)
            rows = self.task.rows[drawn]
            columns = np.stack([self.manifest.labels[rows], self.task.clusters[drawn], rows])
            labels, clusters, numbers = torch.from_numpy(columns).to(inputs.device)
            margins = torch.from_numpy(self.task.margins[drawn]).to(inputs)
            changed = augment(inputs, self.settings.augment, rng)
            yield Batch(changed, labels, clusters, numbers, margins)

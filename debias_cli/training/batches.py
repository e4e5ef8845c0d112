"""Training batches. Each depends only on the seed, the stream and the step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from debias_cli.base.devices import to_device
from debias_cli.base.options.settings import Settings
from debias_cli.base.runtime import Runtime, random_stream
from debias_cli.base.tensors import Tensors, first
from debias_cli.data.loader import load
from debias_cli.data.manifest import Manifest
from debias_cli.data.modality import Drawn, Restyle, Twins
from debias_cli.training.taskset import BiasLogits, TaskSet

CLASSMATES = 4
"""Rows come in fours of one class, so that anchors have positives even among 1,000 classes."""


class Batch(NamedTuple):
    inputs: Tensors
    labels: Tensor
    rows: Tensor
    groups: Tensor
    environments: Tensor
    conflicting: Tensor
    margins: Tensor
    bias_logits: Tensor
    """The logits that the shortcut alone gives, up to the last class that has any rows."""
    seed: int
    """The seed of any noise that the step needs."""
    restyle: Restyle | None = None
    twins: Twins | None = None


class StoredFeatures(NamedTuple):
    """For some rows, the embedding and then the logits, as the checkpoint gave them."""

    rows: np.ndarray
    values: np.ndarray

    def of(self, rows: np.ndarray) -> np.ndarray:
        return self.values[np.searchsorted(self.rows, rows)]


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
    task_set: TaskSet
    stream: str
    settings: Settings
    runtime: Runtime
    features: StoredFeatures | None = None
    """Stored embeddings that are read in place of the images, if any."""
    artefacts: Tensor | None = None

    def between(self, start: int, stop: int) -> Iterator[Batch]:
        given, processes, steps = self.settings, self.runtime.processes, range(start, stop)
        rows, size, draw = self.task_set.rows, given.batch_size, self._draw
        shards = self._load(rows[draw(step)[0][processes.shard_indices(size)]] for step in steps)
        for step in steps:
            with processes.sharing_errors():
                shard = next(shards)
            yield self._batch(self.manifest.modality.gathered(shard, processes, size), *draw(step))

    def _batch(self, inputs: Tensors, places: np.ndarray, rng: np.random.Generator) -> Batch:
        """Edit the inputs, and add what the task set says of the rows at those `places`."""
        drawn, manifest, device = self.task_set.where(places), self.manifest, first(inputs).device
        labels = manifest.labels[drawn.rows]
        columns = labels, drawn.rows, drawn.groups, drawn.environments
        *numbers, conflicting = to_device(device, np.stack([*columns, drawn.conflicting]))
        shifts = to_device(device, np.c_[drawn.margins, self._bias.at(places)], torch.float32)
        twins = None
        if self.artefacts is not None:
            rows, paste = Drawn(manifest, drawn.rows, drawn.conflicting), manifest.modality.paste
            inputs, twins = paste(inputs, self.artefacts, rows, self.settings, rng)
        inputs = manifest.modality.augment(inputs, self.settings, rng)
        seed = int(rng.integers(2**63))
        inputs, restyle = manifest.modality.mix(
            inputs, labels, self.settings, rng, manifest.task, self.runtime.processes
        )
        return Batch._make(
            [inputs, *numbers, conflicting > 0, shifts[:, 0], shifts[:, 1:], seed, restyle, twins]
        )

    def rows(self, steps: int) -> np.ndarray:
        """Return the rows that this many steps read. The first step always counts."""
        return self.task_set.rows[np.concatenate([self._draw(n)[0] for n in range(max(1, steps))])]

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.manifest.labels[self.task_set.rows], self.task_set.weights)

    @cached_property
    def _bias(self) -> BiasLogits:
        labels = self.manifest.labels
        return BiasLogits.of(self.task_set, labels[self.task_set.rows], labels.max() + 1)

    def _draw(self, step: int) -> tuple[np.ndarray, np.random.Generator]:
        rng = random_stream(self.settings.seed, self.stream, step)
        return self._sampler.draw(self.settings.batch_size, rng), rng

    def _load(self, draws: Iterable[np.ndarray]) -> Iterator[Tensors]:
        if features := self.features:
            return (to_device(self.runtime.device, features.of(rows)) for rows in draws)
        return load(self.manifest, draws, self.runtime)

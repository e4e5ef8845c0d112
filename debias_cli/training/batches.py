"""Training batches. Each depends only on the seed, the stage and the step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from debias_cli.data.augment import augment
from debias_cli.data.loader import load
from debias_cli.data.manifest import Manifest
from debias_cli.data.mixing import Restyling, mix
from debias_cli.devices import to_device
from debias_cli.options.settings import Settings
from debias_cli.runtime import Runtime, random_stream
from debias_cli.training.taskset import TaskSet

CLASSMATES = 4
"""Rows come in fours of one class, so that anchors have positives even among 1,000 classes."""


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    clusters: Tensor
    rows: Tensor
    environments: Tensor
    hard: Tensor
    margins: Tensor
    odds: Tensor
    seed: int
    """For any noise that the step needs."""
    restyle: Restyling | None = None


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

        steps, task, processes, size = (
            range(start, stop),
            self.task,
            self.runtime.processes,
            self.settings.batch_size,
        )
        shares = self._load(draw(step)[0][processes.shard_indices(size)] for step in steps)
        for step in steps:
            with processes.sharing_errors():
                share = next(shares)
            inputs, (drawn, rng) = processes.gather(share, size), draw(step)
            rows = task.rows[drawn]
            whole = [self.manifest.labels[rows], task.clusters[drawn], rows]
            whole += [task.environments[drawn], task.hard[drawn]]
            labels, clusters, numbers, environments, hard = to_device(
                inputs.device, np.stack(whole)
            )
            leads = to_device(
                inputs.device, np.stack([task.margins[drawn], task.odds[drawn]]), inputs.dtype
            )
            warped = augment(inputs, self.settings.augment, rng, self.settings.warp)
            seed = int(rng.integers(2**63))
            mixed, restyle = mix(warped, whole[0], self.settings.mix, rng)
            known = labels, clusters, numbers, environments, hard > 0
            yield Batch(
                mixed,
                *known,
                leads[0],
                leads[1],
                seed,
                restyle and restyle._replace(processes=processes),
            )

    def _load(self, draws: Iterable[np.ndarray]) -> Iterator[Tensor]:
        return load(self.manifest, (self.task.rows[drawn] for drawn in draws), self.runtime)


@dataclass(frozen=True)
class StoredBatches(Batches):
    stored: Tensor
    """What stands in for the image, for each row of the task set."""

    def _load(self, draws: Iterable[np.ndarray]) -> Iterator[Tensor]:
        return (to_device(self.runtime.device, self.stored.numpy()[drawn]) for drawn in draws)

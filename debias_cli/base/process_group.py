"""Communication between the processes that torchrun started. With one process, it is a no-op."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from debias_cli.base.devices import to_device
from debias_cli.base.errors import DebiasError

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that share a job. Each must call the same methods in the same order."""

    rank: int = 0
    size: int = 1

    def broadcast(self, value: T) -> T:
        """Return rank 0's value in every process."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def all_gather(self, value: T) -> list[T]:
        """Return every process's value, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def collect(self, value: T) -> list[T]:
        """Return every process's value in rank 0, in order of rank, and nothing in the others."""
        values = [value] * (self.size if self.rank == 0 else 0)
        if self.size > 1:
            dist.gather_object(value, values or None)
        return values

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """If any process raises a `DebiasError` in the block, raise it in all of them."""
        met = None
        try:
            yield
        except DebiasError as error:
            met = error
        if first := next(filter(None, self.all_gather(met)), None):
            raise first

    def shard_indices(self, count: int) -> np.ndarray:
        """Return this process's indices in a batch, wrapping round to keep the shards equal."""
        length = -(-count // self.size)
        return np.arange(self.rank * length, (self.rank + 1) * length) % count

    def shard(self, batch: Tensor) -> Tensor:
        if self.size == 1:
            return batch
        return batch[to_device(batch.device, self.shard_indices(len(batch)))]

    def gather(self, shard: Tensor, count: int) -> Tensor:
        """Join the processes' shards into the whole batch of `count` rows, keeping gradients."""
        return shard if self.size == 1 else _Gather.apply(shard, self)[:count]


SINGLE_PROCESS = ProcessGroup()


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shard: Tensor, processes: ProcessGroup) -> Tensor:
        ctx.processes = processes
        shards = [shard.new_empty(shard.shape) for _ in range(processes.size)]
        dist.all_gather(shards, shard.contiguous())
        return torch.cat(shards)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """Return this shard's gradient, times the number of processes to undo DDP's averaging.

        Each process computes the whole loss, so their gradients should be summed.
        """
        return gradient.chunk(ctx.processes.size)[ctx.processes.rank] * ctx.processes.size, None

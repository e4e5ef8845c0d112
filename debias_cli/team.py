"""The processes that torchrun started, and what they tell each other. Alone, each is a no-op."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from debias_cli.devices import onto
from debias_cli.errors import DebiasError

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """Rank 0 leads. Every process must call the same methods in the same order."""

    rank: int = 0
    size: int = 1

    def agreed(self, value: T) -> T:
        """The leader's."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def gathered(self, value: T) -> list[T]:
        """Each process's, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    @contextmanager
    def jointly(self) -> Iterator[None]:
        """Bad input that one process meets in the block is raised in all of them."""
        met = None
        try:
            yield
        except DebiasError as error:
            met = error
        if first := next(filter(None, self.gathered(met)), None):
            raise first

    def places(self, count: int) -> np.ndarray:
        """This process's share of a batch. The first rows pad the last shares to one length."""
        length = -(-count // self.size)
        return np.arange(self.rank * length, (self.rank + 1) * length) % count

    def share(self, batch: Tensor) -> Tensor:
        if self.size == 1:
            return batch
        return batch[onto(batch.device, self.places(len(batch)))]

    def joined(self, share: Tensor, count: int) -> Tensor:
        """The batch of `count` rows that the processes' shares make up."""
        return share if self.size == 1 else _Join.apply(share, self)[:count]


ALONE = Team()


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, share: Tensor, team: Team) -> Tensor:
        ctx.team = team
        shares = [share.new_empty(share.shape) for _ in range(team.size)]
        dist.all_gather(shares, share.contiguous())
        return torch.cat(shares)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """Each process works out the whole loss, so their gradients add up. DDP averages them."""
        return gradient.chunk(ctx.team.size)[ctx.team.rank] * ctx.team.size, None

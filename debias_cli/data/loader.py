"""Rows of a manifest as batches on the device."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from debias_cli.data.manifest import Inputs
from debias_cli.errors import DebiasError
from debias_cli.runtime import Runtime


@dataclass(frozen=True)
class _Stacks(Dataset[Any]):
    inputs: Inputs

    def __getitem__(self, rows: np.ndarray) -> Tensor | DebiasError:
        try:
            return torch.stack([self.inputs[row] for row in rows.tolist()])
        except DebiasError as error:
            return error  # raised in a worker, it would arrive with a traceback in its message


def load(inputs: Inputs, batches: Iterable[np.ndarray], runtime: Runtime) -> Iterator[Tensor]:
    """The stacked inputs for each array of rows, in order."""
    loader = DataLoader(
        _Stacks(inputs),
        sampler=batches,
        batch_size=None,
        num_workers=runtime.workers,
        pin_memory=runtime.device.type == "cuda",
        generator=torch.Generator(),  # leaves the caller's global random state alone
    )
    for batch in loader:
        if isinstance(batch, DebiasError):
            raise batch
        yield batch.to(runtime.device, non_blocking=batch.is_pinned())

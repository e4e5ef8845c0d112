"""Rows of a manifest as batches on the device."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from debias_cli.data.images import ImageInputs
from debias_cli.data.manifest import Inputs, Manifest
from debias_cli.errors import DebiasError
from debias_cli.runtime import Runtime

KEPT_BYTES = 512 * 2**20
SLOW_SECONDS = 0.002
"""For one image. Below it, threads mostly wait for the interpreter."""


@dataclass(frozen=True)
class _Stacks(Dataset[Any]):
    inputs: Inputs

    def __getitem__(self, rows: np.ndarray) -> Tensor | DebiasError:
        try:
            return torch.stack(self._read(*rows.tolist())) if len(rows) else torch.empty(0)
        except DebiasError as error:
            return error  # raised in a worker, it would arrive with a traceback in its message

    def _read(self, first: int, *rest: int) -> list[Tensor]:
        """Large files are decoded on the network's threads, which are idle until they are."""
        start, inputs, threads = time.perf_counter(), self.inputs, torch.get_num_threads()
        read = [inputs[first]]
        slow = time.perf_counter() - start > SLOW_SECONDS
        if not (slow and threads > 1 and isinstance(inputs, ImageInputs)):
            return read + [inputs[row] for row in rest]
        with ThreadPoolExecutor(threads) as pool:
            return read + list(pool.map(inputs.__getitem__, rest))


def load(manifest: Manifest, batches: Iterable[np.ndarray], runtime: Runtime) -> Iterator[Tensor]:
    """The stacked inputs for each array of rows, in order."""
    if manifest.kept is None:
        return _stacked(manifest.inputs, batches, runtime)
    return _keeping(manifest.inputs, manifest.kept, batches, runtime)


def _keeping(
    inputs: Inputs, kept: dict[int, Tensor], batches: Iterable[np.ndarray], runtime: Runtime
) -> Iterator[Tensor]:
    """The first rows to be read stay on the device, and workers are asked only for the others."""
    asked: deque[tuple[list[int], list[int]]] = deque()

    def absent() -> Iterator[np.ndarray]:
        for rows in map(np.ndarray.tolist, batches):
            asked.append((rows, sorted({row for row in rows if row not in kept})))
            yield np.array(asked[-1][1], dtype=np.int64)

    for stack in _stacked(inputs, absent(), runtime):
        rows, new = asked.popleft()
        fresh = dict(zip(new, stack, strict=True))
        for row, image in fresh.items():
            if (len(kept) + 1) * image.nbytes <= KEPT_BYTES:
                kept[row] = image.clone()
        yield torch.stack([fresh[r] if r in fresh else kept[r].to(runtime.device) for r in rows])


def _stacked(inputs: Inputs, batches: Iterable[np.ndarray], runtime: Runtime) -> Iterator[Tensor]:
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

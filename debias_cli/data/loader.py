"""Loading the rows of a manifest as batches on the device."""

import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from debias_cli.base.errors import DebiasError, HaltedError
from debias_cli.base.runtime import Runtime
from debias_cli.base.tensors import Tensors, mapped, moved, parts, rows_of
from debias_cli.data.manifest import Inputs, Manifest
from debias_cli.data.modality import Modality

SHARED = Path("/dev/shm")
KEPT_BYTES = 512 * 2**20
"""The most memory that the inputs cached in `Manifest.kept` may take."""


@dataclass(frozen=True)
class _Stacks(Dataset[Any]):
    inputs: Inputs
    modality: Modality
    are_files: bool
    """Whether the inputs are files, which threads can read at once. A Dataset may not allow it."""

    def __getitem__(self, rows: np.ndarray) -> Any:
        if not len(rows):
            return torch.empty(0)
        threads = torch.get_num_threads() if self.are_files else 1
        try:
            stack = self.modality.collate(self.modality.read(self.inputs, rows.tolist(), threads))
        except DebiasError as error:
            return error  # raised in a worker, it would arrive with a traceback in its message
        return mapped(_sendable, stack) if get_worker_info() else stack


def _sendable(stack: Tensor) -> Tensor | np.ndarray:
    """Put a worker's batch in shared memory if it fits, or else return an array to send by pipe.

    Docker gives only 64 MB of shared memory. When torch runs out of it, the batch is silently lost.
    """
    with suppress(RuntimeError):
        if not SHARED.exists() or shutil.disk_usage(SHARED).free > 2 * stack.nbytes:
            return stack.share_memory_()
    return stack.numpy(force=True)


def load(manifest: Manifest, batches: Iterable[np.ndarray], runtime: Runtime) -> Iterator[Tensors]:
    """Yield a batch of inputs on the device for each array of rows, in order."""
    if manifest.kept is None:
        return _stacked(manifest, batches, runtime)
    return _keeping(manifest, manifest.kept, batches, runtime)


def _keeping(
    manifest: Manifest, kept: dict[int, Tensors], batches: Iterable[np.ndarray], runtime: Runtime
) -> Iterator[Tensors]:
    """Yield batches, caching the first rows on the device so that workers read only the rest."""
    asked: deque[tuple[list[int], list[int]]] = deque()

    def absent() -> Iterator[np.ndarray]:
        for rows in map(np.ndarray.tolist, batches):
            asked.append((rows, sorted({row for row in rows if row not in kept})))
            yield np.array(asked[-1][1], dtype=np.int64)

    for stack in _stacked(manifest, absent(), runtime):
        rows, new = asked.popleft()
        fresh = {row: rows_of(stack, place) for place, row in enumerate(new)}
        for row, item in fresh.items():
            if (len(kept) + 1) * sum(part.nbytes for part in parts(item)) <= KEPT_BYTES:
                kept[row] = mapped(Tensor.clone, item)
        items = [fresh[row] if row in fresh else moved(kept[row], runtime.device) for row in rows]
        yield manifest.modality.collate(items)


class _Loader:
    """A DataLoader that keeps its workers between passes, since they take seconds to start."""

    def __init__(self, manifest: Manifest, runtime: Runtime) -> None:
        self.order = _Order()
        self.stacks = DataLoader(
            _Stacks(manifest.inputs, manifest.modality, manifest.files is not None),
            sampler=self.order,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=runtime.workers,
            persistent_workers=runtime.workers > 0,
            pin_memory=runtime.device.type == "cuda",
            generator=torch.Generator(),  # leaves the caller's global random state alone
        )


class _Order:
    batches: Iterable[np.ndarray] = ()

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.batches)


def _unchanged(batch: Any) -> Any:
    return batch


def _stacked(
    manifest: Manifest, batches: Iterable[np.ndarray], runtime: Runtime
) -> Iterator[Tensors]:
    """Yield batches from an idle loader, or from a new one if a pass runs inside another pass."""
    idle = manifest.loaders.setdefault((runtime.workers, runtime.device.type), [])
    loader = idle.pop() if idle else _Loader(manifest, runtime)
    loader.order.batches = batches
    try:
        with suppress(GeneratorExit):  # a pass that is left early frees its loader too
            for batch in loader.stacks:
                if isinstance(batch, DebiasError):
                    raise batch
                yield moved(mapped(torch.as_tensor, batch), runtime.device)
    except RuntimeError as error:
        if "DataLoader worker (pid" not in str(error):
            raise
        raise HaltedError(
            "A DataLoader worker that reads examples has stopped. If memory is short, give fewer "
            "--workers, or give Docker a larger --shm-size. In a script, call debias under if "
            "__name__ == '__main__'."
        ) from error
    loader.order.batches = ()
    idle.append(loader)

"""The environment that a command runs in: its device, random streams and progress reports."""

import os
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from joblib import cpu_count
from safetensors import SafetensorError

from debias_cli.base.devices import (
    find_device,
    is_out_of_memory,
    true_float32,
    without_cudnn_attention,
)
from debias_cli.base.errors import DebiasError, HaltedError
from debias_cli.base.process_group import SINGLE_PROCESS, ProcessGroup

MOST_WORKERS = 16

T = TypeVar("T")

Progress = Callable[[str, int, int], None]
"""Called with a task's name, the units done so far and their total."""


def silent(task: str, done: int, total: int) -> None:
    """Report nothing. This is the default `Progress`."""


class MachineSettings(Protocol):
    @property
    def device(self) -> str: ...

    @property
    def workers(self) -> int | None: ...


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    workers: int
    progress: Progress
    processes: ProcessGroup = SINGLE_PROCESS
    """The processes that share the current job: see `training.distributed`."""

    @classmethod
    def of(cls, settings: MachineSettings, progress: Progress | None = None) -> "Runtime":
        found, workers = find_device(settings.device), settings.workers
        if workers is None:
            # On the CPU, loader processes would only take cores from the network.
            cores = cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            workers = 0 if found.type == "cpu" else min(MOST_WORKERS, max(1, cores - 1))
        return cls(found, workers, progress or silent)

    def prefetched(self, read: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        """Yield what is read for each item, in order. A thread for each worker reads ahead."""
        if not self.workers:
            yield from map(read, items)
            return
        with ThreadPoolExecutor(self.workers) as pool:
            begun: deque[Future[T]] = deque()
            for item in items:
                begun.append(pool.submit(read, item))
                if len(begun) > self.workers:
                    yield begun.popleft().result()
            yield from (each.result() for each in begun)


@contextmanager
def working() -> Iterator[None]:
    """Wrap a public function: use full float32, and raise disk or memory faults as DebiasErrors."""
    try:
        with true_float32(), without_cudnn_attention():
            yield
    except SafetensorError as error:
        raise DebiasError(
            f"A safetensors file is damaged: {error}. Use a new run folder."
        ) from error
    except OSError as error:
        if error.errno is None:
            raise
        subject = error.filename or "a file"
        raise HaltedError(
            f"Can't use {subject}: {error.strerror}. Check the file and the disk that it is on."
        ) from error
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise HaltedError(
            "Out of memory. Free some memory, or give a lower --batch-size, --image-size or "
            "--workers."
        ) from error


def random_stream(seed: int, purpose: str, step: int = 0) -> np.random.Generator:
    """Return a generator that depends only on these three values, and not on earlier draws."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), step])

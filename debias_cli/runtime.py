"""What surrounds the work: the device, random streams, and the report of progress."""

import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from joblib import cpu_count

from debias_cli.devices import find_device
from debias_cli.options.settings import Settings
from debias_cli.process_group import SINGLE_PROCESS, ProcessGroup

MOST_WORKERS = 16

Progress = Callable[[str, int, int], None]
"""Called with a task's name, the units done so far and their total."""


def silent(task: str, done: int, total: int) -> None:
    """The Progress that reports nothing."""


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    workers: int
    progress: Progress
    processes: ProcessGroup = SINGLE_PROCESS
    """Those that share the job in hand: see `training.distributed`."""

    @classmethod
    def of(cls, options: Mapping[str, Any], progress: Progress | None = None) -> "Runtime":
        settings = Settings.of(options)
        found, workers = find_device(settings.device), settings.workers
        if workers is None:
            # On the CPU, loader processes would only take cores from the network.
            cores = cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            workers = 0 if found.type == "cpu" else min(MOST_WORKERS, max(1, cores - 1))
        return cls(found, workers, progress or silent)


def random_stream(seed: int, purpose: str, step: int = 0) -> np.random.Generator:
    """Random numbers that depend on these three values and on nothing drawn before."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), step])

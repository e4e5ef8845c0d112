"""What surrounds the work: the device, random streams, and the report of progress."""

import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from debias_cli.errors import DebiasError
from debias_cli.settings import AUTO, Settings

Progress = Callable[[str, int, int], None]
"""Called with a task's name, the units done so far and their total."""


def silent(task: str, done: int, total: int) -> None:
    """The Progress that reports nothing."""


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    workers: int
    progress: Progress

    @classmethod
    def of(cls, options: Mapping[str, Any], progress: Progress | None = None) -> "Runtime":
        """Checks every option, so that a bad one stops the work before it starts."""
        settings = Settings.of(options)
        found, workers = find_device(settings.device), settings.workers
        if workers is None:
            # On the CPU, loader processes would only take cores from the network.
            workers = 0 if found.type == "cpu" else min(8, os.cpu_count() or 1)
        return cls(found, workers, progress or silent)


def find_device(name: str) -> torch.device:
    """The device of that name; for "auto", the fastest kind present."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = [
        *(["cuda", *gpus] if gpus and torch.cuda.is_available() else []),
        *(["mps"] if torch.backends.mps.is_available() else []),
        "cpu",
    ]
    wanted = present[0] if name.lower() == AUTO else name.lower()
    if wanted not in present:
        raise DebiasError(
            f"No device {name!r} on this machine. Give --device one of: auto, {', '.join(present)}."
        )
    return torch.device(wanted)


def random_stream(seed: int, purpose: str, step: int = 0) -> np.random.Generator:
    """Random numbers that depend on these three values and on nothing drawn before."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), step])

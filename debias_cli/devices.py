"""Finding a device, copying to it, and running out of its memory."""

import logging

import numpy as np
import torch
from torch import Tensor

from debias_cli.errors import DebiasError, HaltedError
from debias_cli.options.settings import AUTO

log = logging.getLogger(__name__)

NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")
"""Only CUDA's allocator has a kind of error for it."""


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


def to_device(device: torch.device, values: np.ndarray, dtype: torch.dtype | None = None) -> Tensor:
    """A plain copy to a GPU would first wait for all the work that is queued there."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=device.type == "cuda")


def is_out_of_memory(error: BaseException) -> bool:
    said = isinstance(error, RuntimeError) and any(words in str(error) for words in NO_MEMORY)
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)


def halved(batch_size: int) -> int:
    """The size to try next, after one that didn't fit."""
    if batch_size == 1:
        raise HaltedError(
            "Out of memory, even for one image at a time. Free some, or give another --device."
        )
    log.warning("Out of memory at a batch size of %d. Going on at %d.", batch_size, batch_size // 2)
    return batch_size // 2

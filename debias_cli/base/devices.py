"""Choosing a device, setting its precision, copying to it, and handling out-of-memory errors."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from debias_cli.base.errors import DebiasError, HaltedError

log = logging.getLogger(__name__)

NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
"""Phrases that mark an out-of-memory error. Only CUDA's allocator has an exception type for it."""


def find_device(name: str) -> torch.device:
    """Return the device of that name or, for "auto", the fastest kind that is present."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = [
        *(["cuda", *gpus] if gpus and torch.cuda.is_available() else []),
        *(["mps"] if torch.backends.mps.is_available() else []),
        "cpu",
    ]
    wanted = present[0] if name.lower() == "auto" else name.lower()
    if wanted not in present:
        raise DebiasError(
            f"No device {name!r} on this machine. Give --device one of: auto, {', '.join(present)}."
        )
    device = torch.device(wanted)
    if device.type == "cuda":
        _check_kernels(device)
    return device


def _check_kernels(device: torch.device) -> None:
    """Raise an error if this build of torch has no kernels that run on the GPU.

    Machine code (sm) also runs on later GPUs of its generation, and PTX (compute) on any later GPU.
    """
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    major, minor = torch.cuda.get_device_capability(device)
    own, numbers = 10 * major + minor, [int(number) for _, number in built]
    runs = (int(n) <= own and (kind == "compute" or int(n) // 10 == major) for kind, n in built)
    if built and not any(runs):
        build = "CUDA 12.6 (cu126)" if own < max(numbers) else "the latest CUDA"
        raise DebiasError(
            f"torch {torch.__version__} has no kernels for this GPU, which is sm_{own}. Install "
            f"the build of torch and torchvision for {build}, as PyTorch's install page "
            "describes, or give --device cpu."
        )


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware has bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def true_float32() -> Iterator[None]:
    """Compute in full float32 inside the block, and restore the caller's settings afterwards.

    On Ampere and later GPUs, torch rounds float32 to TF32. That noise changes scores, and is as
    large as the trial step of `training.rates.measured_rate`.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    settings = backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn
    with ExitStack() as undo:
        for each in settings:
            undo.callback(setattr, each, "fp32_precision", each.fp32_precision)
        # torch's older switches must agree with those settings. Reading one raises an error if they
        # already disagree.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        for each in settings:
            each.fp32_precision = "ieee"
        yield


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Use torch's other attention kernels inside the block.

    cuDNN makes a plan for each shape that it meets, and nearly every batch of texts has a new one.
    """
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


def to_device(device: torch.device, values: np.ndarray, dtype: torch.dtype | None = None) -> Tensor:
    """Copy an array to the device, without waiting for a GPU to finish its queued work."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=device.type == "cuda")


def is_out_of_memory(error: BaseException) -> bool:
    said = isinstance(error, RuntimeError) and any(words in str(error) for words in NO_MEMORY)
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)


def halved(batch_size: int) -> int:
    """Return the batch size to try after running out of memory, or raise an error if it was 1."""
    if batch_size == 1:
        raise HaltedError(
            "Out of memory, even for one example at a time. Free some memory, or choose another "
            "device with --device."
        )
    log.warning(
        "Out of memory at a batch size of %d. Continuing with a batch size of %d.",
        batch_size,
        batch_size // 2,
    )
    return batch_size // 2

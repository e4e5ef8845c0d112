"""Many processes under torchrun. The leader runs the command, and it alone reads and writes the
run folder. The others wait for its orders, and join in embedding and training."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist

from debias_cli.data.images import ImageFiles, ImageInputs
from debias_cli.data.manifest import Manifest
from debias_cli.devices import find_device, is_out_of_memory
from debias_cli.errors import DebiasError, HaltedError
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.process_group import SINGLE_PROCESS, ProcessGroup
from debias_cli.run import origin
from debias_cli.runtime import Runtime, silent

PATIENCE = timedelta(days=1)
"""The others wait while the leader lists, checks or clusters millions of images."""

Job = Callable[[Checkpoint, Manifest, Runtime], object]

_team = SINGLE_PROCESS


class _Order(NamedTuple):
    job: Job
    model: Mapping[str, Any]
    root: Path
    paths: list[str]
    labels: np.ndarray
    splits: np.ndarray
    keeps: bool
    device: str
    workers: int


@contextmanager
def assembled() -> Iterator[ProcessGroup]:
    """Within the block, the leader's stages give orders."""
    global _team
    nccl = torch.cuda.is_available() and dist.is_nccl_available()
    dist.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo", timeout=PATIENCE)
    _team = ProcessGroup(dist.get_rank(), dist.get_world_size())
    try:
        yield _team
    finally:
        _team = SINGLE_PROCESS
        dist.destroy_process_group()


@contextmanager
def ordering(
    job: Job, model: Mapping[str, Any], manifest: Manifest, runtime: Runtime
) -> Iterator[Runtime]:
    """The others do `job`, while the block does the leader's part with the runtime that it gets."""
    if _team == SINGLE_PROCESS:
        yield runtime
        return
    assert isinstance(manifest.inputs, ImageInputs), "the command line reads only files"
    if runtime.device.index:
        raise DebiasError(
            "Under torchrun each process takes a GPU of its own. Give --device cuda, and choose "
            "the GPUs with CUDA_VISIBLE_DEVICES."
        )
    rows = manifest.inputs.files.root.resolve(), manifest.paths, manifest.labels, manifest.splits
    with _explained():
        keeps = manifest.kept is not None
        _team.broadcast(_Order(job, model, *rows, keeps, runtime.device.type, runtime.workers))
        with _team.sharing_errors():
            pass  # the others open the model
        yield replace(runtime, processes=_team)


def serve() -> None:
    """Follow orders until the leader has gone. It reports the errors that all of them meet."""
    with suppress(_LostError), _explained():
        while order := _team.broadcast(None):
            with suppress(DebiasError):
                _obey(order)


def _obey(order: _Order) -> None:
    with _team.sharing_errors():
        own = f"cuda:{os.environ['LOCAL_RANK']}" if order.device == "cuda" else order.device
        try:
            device, checkpoint = find_device(own), origin.reopen(order.model)
        except DebiasError as error:
            raise DebiasError(f"In process {_team.rank}: {error}") from error
        inputs = checkpoint.model.preprocessing
        assert inputs, "open_model gives it to a model that reads files"
        images = ImageInputs(ImageFiles(order.root, order.paths), inputs, inputs.ample_side)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    kept: dict[int, torch.Tensor] | None = {} if order.keeps else None
    manifest = Manifest(images, order.paths, order.labels, order.splits, kept=kept)
    order.job(checkpoint, manifest, Runtime(device, order.workers, silent, _team))


class _LostError(HaltedError):
    """Another process has gone."""


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise HaltedError(
                f"Process {_team.rank} is out of memory, and can't halve the batch by itself. Give "
                "a lower --batch-size."
            ) from error
        if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
            raise _LostError(
                "Another process has stopped. The same command goes on from the last save."
            ) from error
        raise

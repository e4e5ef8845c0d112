"""Opens a checkpoint file without running any code in it, unless the user trusts it."""

import argparse
import pickle
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from debias_cli.errors import DebiasError, listed
from debias_cli.models.own_code import importable

SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".tar", ".pkl")
LFS_POINTER = b"version https://git-lfs"


class Inert:
    """Stands in for whatever a pickle would call or build beside its tensors."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def check_whole(path: Path) -> bytes:
    """The file's first bytes, if it may hold weights."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise DebiasError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    if start.startswith(LFS_POINTER):
        raise DebiasError(
            f"{path} is a Git LFS pointer, not the weights. Fetch them with: git lfs pull"
        )
    return start


def read_weights(path: Path, trust: bool) -> Any:
    """Whatever was saved. Unless `trust`, only tensors and plain values are real."""
    start = check_whole(path)
    try:
        if start[8:9] == b"{":
            return safetensors.torch.load_file(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch's advice is to its caller, not to our user
            return _unpickle(path) if trust else _tensors_only(path)
    except (AttributeError, ImportError) as error:
        raise DebiasError(
            f"{path} needs code that isn't here: {error}. Run debias in the folder that has the "
            "code, or save the model's state_dict() and give --arch."
        ) from error
    except Exception as error:  # a broken file can raise any kind
        is_pickle = start.startswith((b"PK", b"\x80")) and "truncated" not in str(error)
        if "TorchScript" in str(error):
            raise not_torchscript(path) from error
        if isinstance(error, pickle.UnpicklingError) and is_pickle and not trust:
            raise untrusted(path) from error
        raise DebiasError(
            f"{path} is truncated, or isn't a PyTorch or safetensors file. Copy or download it "
            "again."
        ) from error


def untrusted(path: Path) -> DebiasError:
    uses = f" (it uses {listed(names, most=3)})" if (names := _unsafe_names(path)) else ""
    return DebiasError(
        f"{path} holds a whole pickled model or other objects{uses}, and opening it would run "
        "their code. Give --trust-pickle if you trust whoever made it, or save the model's "
        "state_dict() instead."
    )


def not_torchscript(path: Path) -> DebiasError:
    return DebiasError(
        f"{path} is TorchScript, whose layers can't be reached. Save its state_dict(), and give "
        "that with --arch."
    )


def _tensors_only(path: Path) -> Any:
    allowed: list[Any] = [
        (OrderedDict if "dict" in name.rpartition(".")[2].lower() else Inert, name)
        for name in _unsafe_names(path)
        if name != "argparse.Namespace"
    ]
    with torch.serialization.safe_globals([argparse.Namespace, *allowed]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _unsafe_names(path: Path) -> list[str]:
    try:
        zipped = zipfile.is_zipfile(path)
        return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path)) if zipped else []
    except (pickle.UnpicklingError, RuntimeError, ValueError):
        return []  # loading it will say what is wrong


def _unpickle(path: Path) -> Any:
    with importable(Path.cwd()), path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=False)

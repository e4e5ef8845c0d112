"""timm's model folder: config.json beside model.safetensors."""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import timm
import torch
from PIL import Image
from torch import Tensor, nn

from debias_cli.errors import DebiasError

CONFIG, WEIGHTS = "config.json", "model.safetensors"


class Preprocessing:
    """The resizing, cropping and normalisation that a timm model declares."""

    def __init__(self, network: nn.Module) -> None:
        declared = timm.data.resolve_model_data_config(network)
        self.input_size: tuple[int, ...] = tuple(declared["input_size"])
        self._transform = timm.data.create_transform(**declared)

    def __call__(self, image: Image.Image) -> Tensor:
        return self._transform(image.convert("L") if self.input_size[0] == 1 else image)


class Folder(NamedTuple):
    network: nn.Module
    dtypes: dict[str, torch.dtype]
    config: dict[str, Any]


def read_folder(folder: Path) -> Folder:
    if not folder.exists():
        raise DebiasError(f"Can't find the model {folder}. Give a folder that timm saved.")
    if absent := [name for name in (CONFIG, WEIGHTS) if not (folder / name).is_file()]:
        raise DebiasError(
            f"{folder} isn't a folder that holds {' and '.join(absent)}. Write one with "
            "timm.models.save_for_hf(model, folder, safe_serialization=True)."
        )
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if "architecture" not in config:
            raise ValueError(f"{CONFIG} names no timm architecture")
        dtypes = {k: v.dtype for k, v in safetensors.torch.load_file(folder / WEIGHTS).items()}
        network = _create(folder)
    except Exception as error:  # timm raises every kind of error over a bad file
        raise DebiasError(
            f"timm can't load {folder}: {' '.join(str(error).split())[:600]}. Check that {CONFIG} "
            f"and {WEIGHTS} are whole and belong together."
        ) from error
    return Folder(network.eval(), dtypes, config)


def describe(network: nn.Module) -> dict[str, Any] | None:
    """The config from which timm builds this network; None if it isn't timm's, or was altered."""
    if not hasattr(network, "pretrained_cfg"):
        return None
    with tempfile.TemporaryDirectory() as name:
        try:
            timm.models.save_for_hf(network, name, safe_serialization=True)
            rebuilt = read_folder(Path(name))
        except (DebiasError, RuntimeError, ValueError):
            return None
    return rebuilt.config if _structure(rebuilt.network) == _structure(network) else None


def _create(folder: Path) -> nn.Module:
    with torch.random.fork_rng(devices=[]):  # initialisation would draw from the caller's stream
        return timm.create_model(f"local-dir:{folder}", pretrained=True)


def _structure(network: nn.Module) -> list[tuple[str, type, Any]]:
    return [(name, type(m), getattr(m, "stride", None)) for name, m in network.named_modules()]

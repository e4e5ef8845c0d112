"""A state dict for the user's own code, with a config.json from which debias can rebuild it."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions, OfImages
from debias_cli.data.vision.preprocessing import Preprocessing
from debias_cli.models import state_dict
from debias_cli.models.libraries import Blueprint, is_architecture
from debias_cli.models.model_format import CONFIG, MULTI_LABEL, WEIGHTS, Model, write_folder

LOADING = """\
from safetensors.torch import load_file

model = ...  # built as in your training code
model.load_state_dict(load_file("path/to/this/folder/model.safetensors"), strict=True)"""


@dataclass(frozen=True)
class PlainFormat:
    architecture: str
    blueprint: Blueprint | None = None
    """How to build the network, or None if only the user's code can."""
    loading = LOADING

    @property
    def library(self) -> str:
        if self.blueprint is None:
            return "torch"
        return "timm" if self.blueprint.is_timm else "torchvision"

    def write(self, model: Model, weights: dict[str, Tensor], folder: Path) -> None:
        config = {
            "module": self.architecture,
            "blueprint": self.blueprint and asdict(self.blueprint),
            "label_names": model.classes,
            "preprocessing": model.preprocessing and model.preprocessing.to_dict(),
        }
        write_folder(folder, config | ({MULTI_LABEL: True} if model.multi_label else {}), weights)

    def read_back(self, model: Model, folder: Path) -> tuple[nn.Module, Preprocessing | None]:
        network = copy.deepcopy(model.network)
        state_dict.assign(network, safetensors.torch.load_file(folder / WEIGHTS))
        return network, model.preprocessing


def read_config(config: Mapping[str, Any], folder: Path) -> tuple[Blueprint | None, LoadOptions]:
    """Read a config that debias wrote.

    It can name a library's architecture, but never code to run.
    """
    try:
        blueprint = Blueprint(**config["blueprint"]) if config["blueprint"] else None
        if blueprint and not is_architecture(blueprint.arch):
            raise ValueError(f"there is no architecture {blueprint.arch!r}")
        used = {name: (config["preprocessing"] or {}).get(name) for name in OfImages.declared}
        return blueprint, LoadOptions.of({"classes": config["label_names"], **used})
    except (AttributeError, KeyError, TypeError, ValueError, DebiasError) as error:
        raise DebiasError(
            f"{folder / CONFIG} has been changed or damaged since debias wrote it: {error}. "
            "Export the model again."
        ) from error

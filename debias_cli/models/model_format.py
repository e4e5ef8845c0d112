"""A model with the format that its user stores it in, so that a repair can be saved likewise."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import safetensors.torch
import torch
from torch import Tensor, nn

from debias_cli.data.modality import Modality
from debias_cli.data.vision.preprocessing import Preprocessing

CONFIG, WEIGHTS = "config.json", "model.safetensors"
MULTI_LABEL, BGR = "multi_label", "bgr"


class ModelFormat(Protocol):
    @property
    def architecture(self) -> str: ...

    @property
    def library(self) -> str:
        """Its library: timm, torchvision, transformers, or torch for the user's own code."""

    @property
    def loading(self) -> str:
        """The Python code that loads an exported model, for its model card."""

    def write(self, model: "Model", weights: dict[str, Tensor], folder: Path) -> None: ...

    def read_back(self, model: "Model", folder: Path) -> tuple[nn.Module, Preprocessing | None]:
        """Return the network and its preprocessing, as the user's library loads them."""


@dataclass(frozen=True)
class Model:
    network: nn.Module
    """The network, in float32 on the CPU. It is never modified."""
    dtypes: Mapping[str, torch.dtype]
    """The dtype in which the user stored each tensor. An export has exactly these keys."""
    format: ModelFormat
    preprocessing: Preprocessing | None
    classes: Sequence[str] | None
    multi_label: bool = False
    """Whether its config says that each output is a separate yes or no."""
    guessed: frozenset[str] = frozenset()
    """The steps of its preprocessing that neither its files nor the user's options give."""
    modality: Modality | None = None
    """The kind of input, if its files define one as a tokenizer does. It has no `preprocessing`."""
    prompts: Sequence[str] = ()
    """For a zero-shot model, the text from which each output's weights were made."""


def names_in_order(names: Mapping[Any, Any], outputs: int) -> list[str]:
    """Return the outputs' names, from a mapping of index to name or of name to index."""
    is_by_name = all(isinstance(index, int) for index in names.values())
    pairs = zip(names.values(), names, strict=True) if is_by_name else names.items()
    by_index = {str(index): str(name) for index, name in pairs}
    return [by_index.get(str(index), str(index)) for index in range(outputs)]


def write_folder(folder: Path, config: Mapping[str, Any], weights: dict[str, Tensor]) -> None:
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights, {"format": "pt"}))
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")

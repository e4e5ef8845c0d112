"""A user's model as it was given, and copies of it in the same form."""

import copy
import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from debias_cli.errors import DebiasError, listed
from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import Layers, find_layers
from debias_cli.models.timm_format import CONFIG, WEIGHTS, Preprocessing, read_folder


@dataclass(frozen=True)
class Checkpoint:
    network: nn.Module
    """In float32 on the CPU, and never changed."""
    dtypes: Mapping[str, torch.dtype]
    """How the user stored each tensor."""
    config: dict[str, Any] | None
    """timm's config.json, where timm can build the network."""
    preprocessing: Preprocessing | None
    layers: Layers
    classes: list[str]

    @classmethod
    def of(
        cls,
        network: nn.Module,
        example: Tensor,
        dtypes: Mapping[str, torch.dtype],
        config: dict[str, Any] | None,
        preprocessing: Preprocessing | None,
        classes: Sequence[str] | None,
    ) -> "Checkpoint":
        layers = find_layers(network, example)
        names = _class_names(classes, layers.outputs)
        return cls(network, dtypes, config, preprocessing, layers, names)

    @property
    def architecture(self) -> str:
        return self.config["architecture"] if self.config else type(self.network).__name__

    def classifier(self, weights: Mapping[str, Tensor] | None = None) -> Classifier:
        """A copy of the network to run or train, with other weights if they are given."""
        network = copy.deepcopy(self.network)
        if weights is not None:
            network.load_state_dict(weights, strict=True)
        return Classifier(network, self.layers)

    def weights_of(self, network: nn.Module) -> dict[str, Tensor]:
        """A copy's tensors as the user stores them. safetensors refuses shared or strided ones."""
        return {
            name: tensor.to(
                "cpu", self.dtypes.get(name), copy=True, memory_format=torch.contiguous_format
            )
            for name, tensor in network.state_dict().items()
        }

    def fingerprint(self) -> str:
        digest = hashlib.sha256(safetensors.torch.save(self.weights_of(self.network)))
        identity = [self.config or str(self.network), self.classes]
        digest.update(json.dumps(identity, sort_keys=True).encode())
        return digest.hexdigest()

    def write(self, weights: dict[str, Tensor], folder: Path) -> Classifier:
        """Write a model folder with these weights, and read it back as its user will."""
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights, {"format": "pt"}))
        config = {**(self.config or {"module": self.architecture}), "label_names": self.classes}
        (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        if self.config:
            return Classifier(read_folder(folder).network, self.layers)
        return self.classifier(safetensors.torch.load_file(folder / WEIGHTS))


def _class_names(given: Sequence[Any] | Mapping[str, Any] | None, outputs: int) -> list[str]:
    """Outputs that have no name go by their index."""
    if isinstance(given, Mapping) or not given:
        given = [dict(given or {}).get(str(index), index) for index in range(outputs)]
    names = [str(name) for name in given]
    if len(names) != outputs:
        raise DebiasError(
            f"The model has {outputs} outputs but {len(names)} class names: {listed(names)}. "
            "Name every output, in order, with --classes."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DebiasError(
            f"More than one output is named {listed(repeated)}. Tell them apart with --classes."
        )
    return names

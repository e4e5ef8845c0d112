"""A user's model, with its layers found and its classes named."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.task import Task, task_of
from debias_cli.base.tensors import first
from debias_cli.data.from_dataset import first_item
from debias_cli.data.input_kind import IMAGES
from debias_cli.data.modality import Modality
from debias_cli.data.text.modality import Text
from debias_cli.data.vision.modality import Vision
from debias_cli.models import bare_text, onnx_file, state_dict
from debias_cli.models.batch_check import faithful_batching
from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import Layers, find_layers
from debias_cli.models.model_format import Model

KINDS = {each.name: each for each in (IMAGES, Text.kind)}
"""The kinds of input, by the names that run.json has for them."""


@dataclass(frozen=True)
class Checkpoint:
    model: Model
    layers: Layers
    channels: int | None = 3
    """The number of channels in its input images, or None if its inputs aren't images."""

    @classmethod
    def of(cls, model: Model, dataset: Any, options: LoadOptions) -> "Checkpoint":
        """Find the model's layers by running it on the Dataset's first item or a made-up input."""
        modality, is_image = model.modality or Vision(model.preprocessing), not model.modality
        if dataset is None or model.modality:
            example = modality.example()
        else:
            is_image = Vision.recognises(item := first_item(dataset))
            if isinstance(item[0] if isinstance(item, tuple | list) and item else item, str):
                raise bare_text.refusal()
            modality = modality if is_image else Modality()
            example = modality.converter(dataset, options.pixel_range)(item, 0)
        if model.format.library == onnx_file.LIBRARY:
            layers = onnx_file.layers_of(model.network, example)
        else:
            layers = find_layers(model.network, example, options.feature_layer, options.probe_layer)
        layers = replace(layers, padding_mask=modality.padding_mask)
        if isinstance(modality, Text):
            layers, tokenizer = faithful_batching(model.network, layers, modality.tokenizer)
            model = replace(model, modality=replace(modality, tokenizer=tokenizer))
        names, found = model.classes, cls(model, layers, len(first(example)) if is_image else None)
        if options.multi_label:
            return found.as_multi_label()
        if not options.classes and names and len(names) == 1:
            names = None  # A single logit has two classes, so one name isn't enough.
        return found._joining(options.classes) if options.classes else found.named(names)

    def _joining(self, names: Sequence[str]) -> "Checkpoint":
        """Name the outputs, and join any that share a name into one class."""
        classes = [*dict.fromkeys(names)]
        if not 1 < len(classes) < len(names) == self.width:
            return self.named(names)
        layers = replace(self.layers, classes=len(classes), joined=(*map(classes.index, names),))
        return replace(self, layers=layers).named(classes)

    def as_multi_label(self) -> "Checkpoint":
        layers = replace(self.layers, classes=2 * self.layers.width, multi_label=True)
        return replace(self, layers=layers).named(self.model.classes if self.has_names else None)

    def named(self, classes: Sequence[str] | None) -> "Checkpoint":
        """Return the checkpoint with its outputs given these names, or named by their indices."""
        names = [str(name) for name in classes or range(self.width)]
        if len(names) != self.width:
            raise DebiasError(
                f"The model has {self.width} outputs but {len(names)} class names: "
                f"{listed(names)}. Name every output, in order, with --classes."
            )
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise DebiasError(
                f"More than one output is named {listed(repeated)}. Give each output a different "
                "name with --classes."
            )
        return replace(self, model=replace(self.model, classes=names))

    @property
    def modality(self) -> Modality:
        """The kind of input that the model takes."""
        if self.channels is None:
            return self.model.modality or Modality()
        return Vision(self.model.preprocessing, self.channels)

    @property
    def task(self) -> Task:
        return task_of(self.layers.multi_label)

    @property
    def width(self) -> int:
        """The number of names that it needs: one for each class, or each label if multi-label."""
        return self.layers.width if self.task.multi_label else self.layers.classes

    @property
    def outputs(self) -> list[str]:
        return list(self.model.classes or ())

    @property
    def classes(self) -> list[str]:
        return self.task.classes(self.outputs)

    @property
    def classes_by_output(self) -> list[str]:
        """The names as --classes takes them, in which a class of several outputs is repeated."""
        return [self.outputs[each] for each in self.layers.joined] or self.outputs

    @property
    def is_opaque(self) -> bool:
        """Whether only its logits can be read, as for an ONNX file."""
        return self.model.format.library == onnx_file.LIBRARY

    @property
    def reworks_probabilities(self) -> bool:
        """Whether it returns probabilities that don't come straight from a softmax or a sigmoid."""
        network: Any = self.model.network
        if self.is_opaque:
            is_plain = network[0].ending[:1] in (["Softmax"], ["Sigmoid"])
        else:
            is_plain = self.layers.squashed
        return self.layers.squash is not None and not is_plain

    @property
    def has_names(self) -> bool:
        return self.outputs != [str(index) for index in range(self.width)]

    def classifier(self, weights: Mapping[str, Tensor] | None = None) -> Classifier:
        """Return a copy of the network to run or train, with other weights if they are given."""
        network = copy.deepcopy(self.model.network)
        if weights is not None:
            state_dict.assign(network, weights)
        return Classifier(network, self.layers)

    def sparsity(self) -> float:
        return Classifier(self.model.network, self.layers).sparsity()

    def with_weights(self, weights: Mapping[str, Tensor]) -> "Checkpoint":
        return replace(self, model=replace(self.model, network=self.classifier(weights).network))

    def weights_of(self, network: nn.Module) -> dict[str, Tensor]:
        """Return a network's tensors with the keys and dtypes of the user's checkpoint.

        Each is a contiguous copy, because safetensors refuses shared or strided tensors.
        """
        tensors = network.state_dict()
        return {
            name: tensors[name].to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
            for name, dtype in self.model.dtypes.items()
        }

    def write(self, weights: dict[str, Tensor], folder: Path) -> "Checkpoint":
        """Write a model folder with these weights, and read it back as its user will."""
        with torch.random.fork_rng(devices=[]):
            marked = replace(self.model, multi_label=self.task.multi_label)
            self.model.format.write(marked, weights, folder)
            network, preprocessing = self.model.format.read_back(self.model, folder)
        network = copy.deepcopy(network)  # Windows can't rename a folder whose file is mapped
        return replace(
            self, model=replace(self.model, network=network, preprocessing=preprocessing)
        )

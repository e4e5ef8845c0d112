"""Building timm's and torchvision's architectures by name, shaped to fit a state dict."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import timm
import torch
import torchvision
from torch import nn

from debias_cli.base.errors import DebiasError, did_you_mean
from debias_cli.data.vision.preprocessing import Preprocessing, crop_share
from debias_cli.models.heads import first_convolution, is_grey, make_grey, refit_head
from debias_cli.models.layers import WEIGHT_LAYERS
from debias_cli.models.own_code import TORCHVISION
from debias_cli.models.state_dict import Tensors, bare, prefix_for, under

MARK = 1009
"""A number of classes that no layer has as its width, so that the output layers stand out."""
FETCHING = ("pretrained", "checkpoint", "weights", "cache")


def torchvisions() -> list[str]:
    return [TORCHVISION + name for name in torchvision.models.list_models(torchvision.models)]


def architectures() -> list[str]:
    return [*timm.list_models(), *torchvisions()]


def is_architecture(arch: str) -> bool:
    """Return whether timm or torchvision has that name.

    timm allows a tag, as in resnet50.a1_in1k.
    """
    return arch in torchvisions() if ":" in arch else timm.is_model(arch)


def named(arch: str) -> str:
    """Return the architecture that --arch means.

    A name that only torchvision has needs no prefix.
    """
    name = arch.lower().removeprefix("timm/").removeprefix("timm:")
    if found := next(filter(is_architecture, (name, TORCHVISION + name)), None):
        return found
    raise DebiasError(
        f"No architecture {arch!r}.{did_you_mean(name, architectures())} Give --arch a timm name, "
        "torchvision:NAME, package.module:function or file.py:function."
    )


@dataclass(frozen=True)
class Blueprint:
    arch: str
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_timm(self) -> bool:
        return not self.arch.startswith(TORCHVISION)

    def create(self, **more: Any) -> nn.Module:
        # The arguments may come from a file, so drop any that would make a library download or open
        # another file.
        arguments = {k: v for k, v in self.arguments.items() if not k.startswith(FETCHING)} | more
        with warnings.catch_warnings():
            # The warnings are about initial weights, which are overwritten.
            warnings.simplefilter("ignore")
            if self.is_timm:
                return timm.create_model(self.arch, **arguments)
            return torchvision.models.get_model(self.arch.removeprefix(TORCHVISION), **arguments)

    def sketch(self, **more: Any) -> nn.Module:
        """Build the network on the meta device, which takes no memory, if its code allows that."""
        try:
            with torch.device("meta"):
                return self.create(**more)
        except (NotImplementedError, RuntimeError):
            return self.create(**more)

    def preprocessing(self, network: nn.Module) -> Preprocessing:
        """Return the preprocessing of the architecture's published weights."""
        if self.is_timm:
            return Preprocessing.of_timm(network)
        weights = torchvision.models.get_model_weights(self.arch.removeprefix(TORCHVISION))
        preset = weights.__members__.get("IMAGENET1K_V1", weights.DEFAULT).transforms()
        (crop, *_), (resize, *_) = preset.crop_size, preset.resize_size
        sizes = {"image_size": (crop, crop), "crop_pct": crop_share(crop, resize)}
        colours = {"mean": preset.mean, "std": preset.std}
        return Preprocessing().updated(
            sizes | colours | {"interpolation": preset.interpolation.value}
        )


@dataclass(frozen=True)
class Built:
    network: nn.Module
    blueprint: Blueprint
    altered: bool
    """Whether it has layers that the blueprint alone doesn't give."""

    def input_size(self, size: tuple[int, int] | None) -> tuple[int, ...]:
        size = size or self.blueprint.preprocessing(self.network).image_size
        return (1 if is_grey(self.network) else 3, *size)


def build(
    blueprint: Blueprint, tensors: Tensors, size: tuple[int, int] | None, sketch: bool = False
) -> Built:
    """Build the network with its first layer and head shaped like those in the tensors.

    The tensors aren't loaded, and the rest of them may not fit.
    """
    marked = blueprint.sketch(num_classes=MARK)
    stored = under(tensors, prefix_for(marked, tensors))
    arguments = dict(blueprint.arguments)
    if outputs := stored_outputs(marked, tensors):
        arguments["num_classes"] = outputs
    if size and getattr(marked, "pretrained_cfg", {}).get("fixed_input_size"):
        arguments["img_size"] = size[0] if size[0] == size[1] else size
    if size and not blueprint.is_timm and hasattr(marked, "image_size"):
        arguments["image_size"] = size[0]
    if getattr(marked, "aux_logits", False) and not any("aux" in key.lower() for key in stored):
        arguments["aux_logits"] = False
    first = first_convolution(marked)
    stem = stored.get(f"{first[0]}.weight") if first and first[1].in_channels == 3 else None
    grey = stem is not None and stem.shape[1:2] == (1,)
    if grey and blueprint.is_timm:
        arguments["in_chans"] = 1

    blueprint = replace(blueprint, arguments=arguments)
    network = blueprint.sketch() if sketch else blueprint.create()
    if grey and not blueprint.is_timm:
        make_grey(network)
    present = dict(network.named_modules())
    heads = [refit_head(network, name, stored) for name in _ends(marked) if name in present]
    return Built(network.eval(), blueprint, any(heads) or (grey and not blueprint.is_timm))


def stored_outputs(marked: nn.Module, tensors: Tensors) -> int | None:
    """Return the stored head's number of outputs.

    `marked` is the network built with MARK classes.
    """
    stored = under(tensors, prefix_for(marked, tensors))
    weights = [stored.get(bare(f"{name}.weight")) for name in _ends(marked)]
    return next((len(w) for w in reversed(weights) if w is not None and w.dim() > 1), None)


def _ends(marked: nn.Module) -> list[str]:
    layers = ((n, m) for n, m in marked.named_modules() if isinstance(m, WEIGHT_LAYERS))
    return [name for name, layer in layers if len(layer.weight) == MARK]

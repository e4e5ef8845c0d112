"""Any network as one interface: inputs to logits, embeddings and shallow features."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from debias_cli.models.layers import WEIGHT_LAYERS, Layers


class Outputs(NamedTuple):
    logits: Tensor
    embeddings: Tensor
    """What the head reads."""
    shallow: Tensor | None
    """An early layer's mean and maximum per channel, where asked for."""


class Classifier(nn.Module):
    """Stays in eval mode even while it learns: batches of a task set are unlike the data, and
    must not move the batch norm's statistics."""

    def __init__(self, network: nn.Module, layers: Layers) -> None:
        super().__init__()
        self.network, self.layers = network, layers
        self.eval()

    @property
    def head(self) -> nn.Module:
        return self.network.get_submodule(self.layers.head.name)

    def train(self, mode: bool = True) -> "Classifier":
        return super().train(False)

    def forward(
        self, inputs: Tensor, weights: Mapping[str, Tensor] | None = None, shallow: bool = False
    ) -> Outputs:
        """One pass, with `weights` standing in for the network's parameters of the same names."""
        head, early = self.layers.head, self.layers.early
        seen: dict[str, Tensor] = {}

        def read_head(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            seen["embeddings"] = _by_channel(arguments[0], head.channel_axis).mean(2)

        def read_early(_: nn.Module, __: Any, output: Tensor) -> None:
            maps = _by_channel(output, early.channel_axis)
            seen["shallow"] = torch.cat([maps.mean(2), maps.amax(2)], dim=1)

        find = self.network.get_submodule
        with ExitStack() as hooks:
            hooks.enter_context(self.head.register_forward_pre_hook(read_head))
            if shallow:
                hooks.enter_context(find(early.name).register_forward_hook(read_early))
            logits = functional_call(self.network, dict(weights or {}), (inputs,))
        return Outputs(logits, seen["embeddings"], seen.get("shallow"))

    def prunable(self) -> dict[str, nn.Parameter]:
        """Every convolution and linear weight but the head's, by its name in the network."""
        wanted = {
            id(weight)
            for module in self.network.modules()
            if isinstance(module, (*WEIGHT_LAYERS, nn.MultiheadAttention))
            and module is not self.head
            for name, weight in module.named_parameters(recurse=False)
            if name.endswith("weight")
        }
        return {name: p for name, p in self.network.named_parameters() if id(p) in wanted}

    def sparsity(self) -> float:
        """The share of the prunable weights that are exactly zero."""
        weights = self.prunable().values()
        return sum(int((w == 0).sum()) for w in weights) / sum(w.numel() for w in weights)


def _by_channel(features: Tensor, channel_axis: int) -> Tensor:
    """Shaped as (batch, channels, positions)."""
    features = features.movedim(channel_axis, 1)
    return features.reshape(*features.shape[:2], -1)

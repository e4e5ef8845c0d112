"""A network's convolution and linear weights, however they are stored."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from debias_cli.models.layers import WEIGHT_LAYERS, is_transposed_linear

TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
LAYERS = (*WEIGHT_LAYERS, *TRANSPOSED, nn.MultiheadAttention)


class Weight(NamedTuple):
    """A weight of a layer. Under weight or spectral norm, it is computed from a parameter."""

    module: nn.Module
    name: str
    source: nn.Parameter
    """The stored parameter that has the weight's shape."""
    gain: Tensor | None = None
    """Under a norm, a tensor with one value for each part that is normalised."""

    @property
    def is_computed(self) -> bool:
        return parametrize.is_parametrized(self.module, self.name)

    def value(self) -> Tensor:
        """Return the weight as its layer uses it.

        The older, hook-based norms keep only a stale copy, so their source is returned. It has the
        same zeros.
        """
        return getattr(self.module, self.name) if self.is_computed else self.source

    @torch.no_grad()
    def keeps_zeros(self) -> bool:
        """Return whether zeros in the source stay zero in the weight. An orthogonal one's don't."""
        if not self.is_computed:
            return True
        module: Any = self.module
        steps, trial = module.parametrizations[self.name], self.source * self.essential()
        name = next(name for name, each in steps.named_parameters() if each is self.source)
        value = torch.func.functional_call(steps, {name: trial}, ())
        return value.shape == trial.shape and not (value.nan_to_num() * (trial == 0)).any()

    def essential(self) -> Tensor:
        """Mark the largest entry of each normalised part, since normalising all zeros gives NaN."""
        size, kept = self.source.detach().abs(), () if self.gain is None else self.gain.shape
        dims = [dim for dim in range(size.dim()) if len(kept) != size.dim() or kept[dim] == 1]
        return size == size.amax(dims, keepdim=True)


def weights_in(network: nn.Module, spared: Sequence[nn.Module]) -> Iterator[Weight]:
    for module in network.modules():
        if not (isinstance(module, LAYERS) or is_transposed_linear(module)) or module in spared:
            continue
        own = dict(module.named_parameters(recurse=False))
        for key, source in own.items():
            name = key.removesuffix("_v").removesuffix("_orig")
            if name.endswith("weight"):
                gain = None if name == key else own.get(f"{name}_g", torch.ones(()))
                yield Weight(module, name, source, gain)
        for name, steps in getattr(module, "parametrizations", {}).items():
            if name.endswith("weight") and (parts := list(steps.parameters(recurse=False))):
                yield Weight(module, name, parts[-1], parts[0] if parts[1:] else torch.ones(()))

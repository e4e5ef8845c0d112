"""Finding and removing a network's units: its channels, MLP units and attention heads."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import tensors_in
from debias_cli.training.pruning.masks import zero_pruned

MULTIPLE = 8
"""Each pruned width stays a multiple of this, because kernels are far slower on other sizes."""
CHANNELWISE = (nn.modules.batchnorm._BatchNorm, nn.PReLU)
TOLERANCE = 1e-4
"""How far removing units may change an output, as a share of the largest output or of 1 if that is
larger.
"""


class Side(NamedTuple):
    """The inputs or the outputs of one layer, as far as they belong to a width."""

    layer: str
    axis: int
    """The axis of the layer's weight: 0 for its outputs, and 1 for its inputs."""
    places: Tensor
    units: Tensor
    """The unit that each of `places` belongs to."""

    @property
    def weight(self) -> str:
        return f"{self.layer}.weight"


@dataclass(frozen=True)
class Width:
    """A set of units, such as channels, and the layers that must lose the same units together.

    A unit is removed once the layers that read it have only zeros for it.
    """

    units: int
    multiple: int
    sides: list[Side]
    attention: str | None = None
    """If the units are attention heads, the name of their module."""


def find_widths(classifier: Classifier, example: Tensor) -> list[Width]:
    """Return the widths for which removing a unit gives the same outputs as zeroing it.

    The embedding keeps its width.
    """
    inputs = example + torch.randn(2, *example.shape, generator=torch.Generator().manual_seed(0))
    plain = copy.deepcopy(classifier).cpu()
    try:
        found = [*_heads(plain.network), *_from_graph(plain, inputs)]
    except Exception:  # the graph's tracer knows only common operations
        return []
    return _sound(plain, found, inputs)


def masks(
    widths: Sequence[Width], gates: Sequence[Tensor], weights: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return a mask that broadcasts to each weight, given a gate for each unit."""
    found = {name: weight.new_ones([1] * weight.dim()) for name, weight in weights.items()}
    for width, gate in zip(widths, gates, strict=True):
        for side in (side for side in width.sides if side.weight in weights):
            shape, device = weights[side.weight].shape, gate.device
            line = gate.new_ones(shape[side.axis])
            line = line.index_put((side.places.to(device),), gate[side.units.to(device)])
            found[side.weight] = found[side.weight] * line.view(
                [size if axis == side.axis else 1 for axis, size in enumerate(shape)]
            )
    return found


def in_use(width: Width, weights: Mapping[str, Tensor]) -> Tensor:
    """Return a mask that is True for each unit that some layer reads."""
    used = torch.zeros(width.units, dtype=torch.bool)
    for side in (side for side in width.sides if side.axis == 1):
        read = (weights[side.weight] != 0).transpose(0, 1).flatten(1).any(dim=1)
        used[side.units[read[side.places]]] = True
    return used


def compacted(
    classifier: Classifier, widths: Sequence[Width], kept: Sequence[Tensor]
) -> Classifier:
    """Return a copy of the classifier in which only the `kept` units are left."""
    import torch_pruning

    smaller, gone = copy.deepcopy(classifier), defaultdict[tuple[str, int], set[int]](set)
    for width, stays in zip(widths, kept, strict=True):
        for side in width.sides:
            gone[side.layer, side.axis] |= {*side.places[~stays[side.units]].tolist()}
        if width.attention:
            attention: Any = smaller.network.get_submodule(width.attention)
            attention.num_heads = int(stays.sum())
            attention.attn_dim = attention.num_heads * attention.head_dim
    layers = {name: smaller.network.get_submodule(name) for name, _ in gone}
    pruners = {name: _pruner(torch_pruning, layer) for name, layer in layers.items()}
    for (name, axis), places in gone.items():
        prune = pruners[name].prune_in_channels if axis else pruners[name].prune_out_channels
        prune(layers[name], sorted(places))
    return smaller


def _pruner(library: Any, layer: nn.Module) -> Any:
    return library.pruner.function.PrunerBox[library.ops.module2type(layer)]


def _from_graph(classifier: Classifier, inputs: Tensor) -> Iterator[Width]:
    from torch_pruning import DependencyGraph

    network = classifier.requires_grad_(True).network  # a frozen layer would drop out of the graph
    names = {module: name for name, module in network.named_modules()}
    weights = classifier.prunable()
    with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        graph = DependencyGraph().build_dependency(
            network,
            example_inputs=inputs,
            output_transform=lambda output: [*tensors_in(output)],
            verbose=False,
        )
    for group in graph.get_all_groups(root_module_types=(nn.Conv2d, nn.Linear)):
        sides, fits = [], True
        for item in group:
            layer, axis = (
                item.dep.target.module,
                int(not graph.is_out_channel_pruning_fn(item.dep.handler)),
            )
            if isinstance(layer, nn.Parameter):
                fits = False
            elif layer in names:
                sides.append(
                    Side(names[layer], axis, *map(torch.tensor, (item.idxs, item.root_idxs)))
                )
                is_plain = sides[-1].weight in weights and not parametrize.is_parametrized(layer)
                fits &= isinstance(layer, CHANNELWISE) or (is_plain and _is_ungrouped(layer))
                fits &= not names[layer].endswith("qkv")
        units = len(group[0].idxs)
        if fits and units > MULTIPLE and any(side.axis for side in sides):
            yield Width(units, MULTIPLE, sides)


def _is_ungrouped(layer: Any) -> bool:
    groups = getattr(layer, "groups", 1)
    return groups == 1 or groups == layer.in_channels == layer.out_channels


def _heads(network: nn.Module) -> Iterator[Width]:
    """Yield a width for the heads of each timm attention module."""
    modules: Iterator[tuple[str, Any]] = network.named_modules()
    for name, module in modules:
        if all(hasattr(module, part) for part in ("qkv", "proj", "num_heads", "head_dim")):
            units = torch.arange(module.num_heads).repeat_interleave(module.head_dim)
            sides = [
                Side(f"{name}.{layer}", axis, torch.arange(times * len(units)), units.repeat(times))
                for layer, axis, times in (("qkv", 0, 3), ("proj", 1, 1))
            ]
            if module.num_heads > 1:
                yield Width(module.num_heads, 1, sides, name)


def _sound(classifier: Classifier, widths: list[Width], inputs: Tensor) -> list[Width]:
    """Return the widths that pass `_agree`, found by bisection since usually they all do."""
    if not widths or _agree(classifier, widths, inputs):
        return widths
    middle = len(widths) // 2
    halves = (widths[:middle], widths[middle:]) if middle else ()
    return [width for half in halves for width in _sound(classifier, half, inputs)]


@torch.no_grad()
def _agree(classifier: Classifier, widths: list[Width], inputs: Tensor) -> bool:
    """Return whether removing each width's first units gives the same outputs as zeroing them."""
    kept = [torch.arange(width.units) >= min(width.multiple, width.units // 2) for width in widths]
    with suppress(Exception):  # The network's code may have the old widths written into it.
        zeroed = copy.deepcopy(classifier)
        weights = zeroed.prunable()
        zero_pruned(weights, masks(widths, [each.float() for each in kept], weights))
        pairs = zip(zeroed(inputs)[:2], compacted(zeroed, widths, kept)(inputs)[:2], strict=True)
        return all((a - b).abs().max() <= TOLERANCE * max(1, a.abs().max()) for a, b in pairs)
    return False

"""Rebuilding a library network's head or first convolution, where its user replaced them."""

from collections import OrderedDict

from torch import nn

from debias_cli.models.state_dict import Tensors, compare, under


class Assumed(nn.ReLU):
    """The activation assumed between a head's layers, since a state dict doesn't record it.

    Don't rename this class: every module's name is part of a checkpoint's stored fingerprint.
    """


def refit_head(network: nn.Module, name: str, tensors: Tensors) -> bool:
    """Rebuild an output layer, or the Sequential that it ends, to fit the stored tensors.

    Return whether anything was replaced.
    """
    parent = name.rpartition(".")[0]
    scope = parent if parent and type(network.get_submodule(parent)) is nn.Sequential else name
    stored = under(tensors, f"{scope}.")
    mismatch = compare(network.get_submodule(scope), stored)
    if not (mismatch.unexpected or mismatch.reshaped):
        # If keys are only missing, the file is incomplete and the head is no different.
        return False
    for place in dict.fromkeys([name, scope]):
        old = network.get_submodule(place)
        if (new := _head(under(tensors, f"{place}."))) is not None:
            network.set_submodule(place, new)
            if not compare(network.get_submodule(scope), stored):
                return True
            network.set_submodule(place, old)
    return False


def first_convolution(network: nn.Module) -> tuple[str, nn.Conv2d] | None:
    return next(((n, m) for n, m in network.named_modules() if isinstance(m, nn.Conv2d)), None)


def is_grey(network: nn.Module) -> bool:
    first = first_convolution(network)
    return first is not None and first[1].in_channels == 1


def make_grey(network: nn.Module) -> None:
    if first := first_convolution(network):
        first[1].in_channels, first[1].weight = 1, nn.Parameter(first[1].weight[:, :1].clone())


def _head(tensors: Tensors) -> nn.Module | None:
    """Build a head of linear layers and batch norms. Dropout is omitted, as eval mode skips it."""
    if "weight" in tensors:
        return _layer(tensors)
    names = sorted({key.split(".")[0] for key in tensors}, key=lambda n: (len(n), n))
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    previous, wants_activation = "", False
    for name in names:
        if (layer := _layer(under(tensors, f"{name}."))) is None:
            return None
        adjacent = name.isdigit() and previous == str(int(name) - 1)
        if wants_activation and not adjacent:
            layers[f"before_{name}"], wants_activation = Assumed(), False
        layers[name], previous = layer, name
        wants_activation |= isinstance(layer, nn.Linear)
    return nn.Sequential(layers) if layers else None


def _layer(tensors: Tensors) -> nn.Module | None:
    if "running_mean" in tensors:
        return nn.BatchNorm1d(len(tensors["running_mean"]), affine="weight" in tensors)
    if "weight" in tensors and tensors["weight"].dim() == 2:
        outputs, inputs = tensors["weight"].shape
        return nn.Linear(inputs, outputs, bias="bias" in tensors)
    return None

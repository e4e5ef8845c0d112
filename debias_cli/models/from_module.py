"""Making a `Model` from a module that is in memory, or that was pickled whole."""

import copy
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import prune

from debias_cli.base.runtime import silent
from debias_cli.data.vision.preprocessing import Preprocessing
from debias_cli.models import identify, libraries
from debias_cli.models.guesses import unsaid_by
from debias_cli.models.libraries import Blueprint, Built
from debias_cli.models.model_format import Model, ModelFormat
from debias_cli.models.plain_format import PlainFormat
from debias_cli.models.state_dict import dtypes_of
from debias_cli.models.timm_format import TimmFormat
from debias_cli.models.transformers_format import check_classifies

PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def from_module(module: nn.Module) -> Model:
    """Return a `Model` that holds a copy of the module.

    If timm or torchvision can build the same network, the export can be loaded without the module.
    """
    network = unwrap(_copied(module))
    check_classifies(getattr(network, "config", None))
    dtypes = dtypes_of(network.state_dict())
    network = network.to("cpu").float().eval()
    config: Any = getattr(network, "pretrained_cfg", {})
    preprocessing = Preprocessing.of_timm(network) if config else None
    model_format: ModelFormat = PlainFormat(type(network).__name__)
    if built := _rebuilt(network, config.get("architecture"), preprocessing):
        preprocessing = preprocessing or built.blueprint.preprocessing(built.network)
        built.network.__dict__["pretrained_cfg"] = config
        model_format = format_of(built)
    names = config.get("label_names")
    return Model(network, dtypes, model_format, preprocessing, names, guessed=unsaid_by(network))


def unwrap(network: nn.Module) -> nn.Module:
    """Remove DataParallel and torch.compile wrappers, and make any pruning masks permanent."""
    while isinstance(network, PARALLEL) or hasattr(network, "_orig_mod"):
        network = next(network.children())
    for module in network.modules():
        for name, _ in list(module.named_parameters(recurse=False)):
            if name.endswith("_orig") and hasattr(module, name.removesuffix("orig") + "mask"):
                prune.remove(module, name.removesuffix("_orig"))
    return network


def format_of(built: Built) -> ModelFormat:
    if built.blueprint.is_timm and not built.altered and "num_classes" in built.blueprint.arguments:
        return TimmFormat.of(built)
    return PlainFormat(built.blueprint.arch, built.blueprint)


def _rebuilt(network: nn.Module, arch: str | None, declared: Preprocessing | None) -> Built | None:
    if arch and libraries.is_architecture(arch):
        arches = [arch]
    elif type(network).__module__.startswith("torchvision.models"):
        arches = libraries.torchvisions()
    else:
        return None
    blueprints, size = list(map(Blueprint, arches)), declared.image_size if declared else None
    for built in identify.fitting(blueprints, network.state_dict(), size, silent):
        own, other = (
            identify.response(n, built.input_size(size)) for n in (network, built.network)
        )
        if identify.same(own, other):
            return built
    return None


def _copied(module: nn.Module) -> nn.Module:
    """Copy a module, even one pruned by torch.nn.utils.prune, whose weights deepcopy refuses."""
    products = (t for m in module.modules() for t in vars(m).values() if isinstance(t, Tensor))
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in products})

"""A model from a state dict or a module, neither of which says all that is needed."""

import copy
import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import prune

from debias_cli.errors import DebiasError, listed
from debias_cli.hints import Hints
from debias_cli.models import identify, libraries, state_dict
from debias_cli.models.form import Form, Model
from debias_cli.models.heads import Assumed, first_convolution
from debias_cli.models.libraries import MARK, Blueprint, Built
from debias_cli.models.own_code import TORCHVISION, build_own, is_own
from debias_cli.models.plain_format import PlainForm
from debias_cli.models.preprocessing import Preprocessing
from debias_cli.models.timm_format import TimmForm
from debias_cli.runtime import Progress

log = logging.getLogger(__name__)

OWN_CODE = "--arch file.py:function builds it with your own code."


@dataclass(frozen=True)
class Stored:
    path: Path
    tensors: dict[str, Tensor]
    said: Hints
    """What the file itself records."""
    suggested: list[Blueprint] = field(default_factory=list)
    """The architectures that those records may mean, the likeliest first."""

    def load_into(self, network: nn.Module, arch: str, fix: str) -> dict[str, Any]:
        return state_dict.load(network, self.tensors, f"{self.path} doesn't fit {arch}", fix)


def from_state_dict(stored: Stored, hints: Hints, progress: Progress) -> Model:
    """The architecture is --arch's, or the one that the file names, or the only one that fits."""
    if hints.arch and is_own(hints.arch):
        own = build_own(
            hints.arch, lambda make: libraries.stored_outputs(make(MARK), stored.tensors)
        )
        return into_module(stored, own, Path(hints.arch).name)
    size = hints.image_size or stored.said.image_size
    if hints.arch:
        arch = libraries.named(hints.arch)
        noted = (b for b in stored.suggested if b.arch.partition(".")[0] == arch.partition(".")[0])
        built = _build(replace(next(noted, Blueprint(arch)), arch=arch), stored, size)
    else:
        suggested = identify.fitting(stored.suggested, stored.tensors, size, lambda *_: None)
        built = next(suggested, None) or _identified(stored, size, progress)
    arch = built.blueprint.arch
    twin = arch.removeprefix(TORCHVISION) if arch.startswith(TORCHVISION) else TORCHVISION + arch
    other = f"--arch {twin} is another; " if libraries.is_architecture(twin) else ""
    fix = f"Check --arch and --image-size: {other}{OWN_CODE}"
    dtypes = stored.load_into(built.network, arch, fix)
    if any(isinstance(module, Assumed) for module in built.network.modules()):
        log.warning("A ReLU is assumed between the head's layers. If it has another, %s", OWN_CODE)
    if hasattr(built.network, "transform_input") and not (hints.mean or stored.said.mean):
        log.warning(
            "If this model began as torchvision's pretrained one, it had transform_input=True: "
            "give --mean 0.5 --std 0.5, which does the same."
        )
    preprocessing = built.blueprint.preprocessing(built.network)
    return Model(built.network, dtypes, _form(built), preprocessing, None)


def into_module(stored: Stored, module: nn.Module, name: str) -> Model:
    network = _plain(module).float().eval()
    dtypes = stored.load_into(network, name, "Have --arch give the model that was saved.")
    declared = Preprocessing.of_timm(network) if hasattr(network, "pretrained_cfg") else None
    return Model(network, dtypes, PlainForm(name), declared, None)


def from_module(module: nn.Module) -> Model:
    """A copy. If a library builds the same function, the export can be read without the module."""
    network = _plain(_copied(module))
    dtypes = {key: tensor.dtype for key, tensor in network.state_dict().items()}
    network = network.to("cpu").float().eval()
    config: Any = getattr(network, "pretrained_cfg", {})
    declared = Preprocessing.of_timm(network) if config else None
    if config:
        arches = [config.get("architecture", "")]
    elif type(network).__module__.startswith("torchvision.models"):
        arches = [arch for arch in libraries.architectures() if arch.startswith(TORCHVISION)]
    else:
        arches = []
    blueprints = [Blueprint(arch) for arch in arches if libraries.is_architecture(arch)]
    size, tensors = declared.image_size if declared else None, network.state_dict()
    for built in identify.fitting(blueprints, tensors, size, lambda *_: None):
        preprocessing = declared or built.blueprint.preprocessing(built.network)
        shape = _input_size(built, size)
        if identify.same(
            identify.response(network, shape), identify.response(built.network, shape)
        ):
            if config:
                built.network.pretrained_cfg = config
            return Model(network, dtypes, _form(built), preprocessing, config.get("label_names"))
    return Model(
        network, dtypes, PlainForm(type(network).__name__), declared, config.get("label_names")
    )


def _copied(module: nn.Module) -> nn.Module:
    """A weight that torch.nn.utils.prune has masked is a product, which deepcopy refuses."""
    products = (t for m in module.modules() for t in vars(m).values() if isinstance(t, Tensor))
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in products})


def _plain(network: nn.Module) -> nn.Module:
    """Out of DataParallel and torch.compile, and with any masks made permanent."""
    while isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(
        network, "_orig_mod"
    ):
        network = next(network.children())
    for module in network.modules():
        for name, _ in list(module.named_parameters(recurse=False)):
            if name.endswith("_orig") and hasattr(module, name.removesuffix("orig") + "mask"):
                prune.remove(module, name.removesuffix("_orig"))
    return network


def _form(built: Built) -> Form:
    if built.blueprint.is_timm and not built.altered and "num_classes" in built.blueprint.arguments:
        return TimmForm.of(built)
    return PlainForm(built.blueprint.arch, built.blueprint)


def _build(blueprint: Blueprint, stored: Stored, size: tuple[int, int] | None) -> Built:
    try:
        return libraries.build(blueprint, stored.tensors, size)
    except Exception as error:  # each architecture refuses an argument in its own way
        raise DebiasError(
            f"Can't build {blueprint.arch}: {error}. Check --arch and --image-size."
        ) from error


def _input_size(built: Built, size: tuple[int, int] | None) -> tuple[int, ...]:
    first = first_convolution(built.network)
    channels = 1 if first and first[1].in_channels == 1 else 3
    return (channels, *(size or built.blueprint.preprocessing(built.network).image_size))


def _identified(stored: Stored, size: tuple[int, int] | None, progress: Progress) -> Built:
    blueprints = [Blueprint(arch) for arch in libraries.architectures()]
    kinds: list[tuple[Tensor, list[str]]] = []
    first, usual = None, {}
    for built in identify.fitting(blueprints, stored.tensors, size, progress):
        shape = _input_size(first or built, size)
        if (logits := identify.response(built.network, shape)) is None:
            continue
        first, arch = first or built, built.blueprint.arch
        published = built.blueprint.preprocessing(built.network)
        usual[arch] = (published.image_size, published.mean, published.std)
        if alike := next((names for other, names in kinds if identify.same(other, logits)), None):
            alike.append(arch)
        else:
            kinds.append((logits, [arch]))
    if first is None:
        raise DebiasError(
            f"{stored.path} doesn't name its architecture, and none of timm's or torchvision's "
            f"fits its keys ({listed(stored.tensors, most=3)}). Give --arch to see what differs, "
            f"with --image-size for a transformer; {OWN_CODE}"
        )
    if len(kinds) > 1:
        choices = "; ".join(" or ".join(names) for _, names in kinds)
        raise DebiasError(
            f"{stored.path} fits architectures that compute different things: {choices}. Name "
            "yours with --arch."
        )
    log.info("The weights fit %s.", " and ".join(usual))
    if len(set(usual.values())) > 1:
        log.warning(
            "These differ in their preprocessing, and that of %s is used. --arch chooses another.",
            first.blueprint.arch,
        )
    return first

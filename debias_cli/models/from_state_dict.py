"""Making a `Model` from a state dict, which doesn't say what network it belongs to."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.runtime import Progress, silent
from debias_cli.data.vision.preprocessing import Preprocessing
from debias_cli.models import bare_text, identify, libraries, state_dict
from debias_cli.models.from_module import format_of, unwrap
from debias_cli.models.guesses import guessable, unsaid_by
from debias_cli.models.heads import Assumed
from debias_cli.models.libraries import MARK, Blueprint, Built
from debias_cli.models.model_format import Model
from debias_cli.models.own_code import TORCHVISION, build_own, is_own
from debias_cli.models.plain_format import PlainFormat

log = logging.getLogger(__name__)

OWN_CODE = "To build the network with your own code, give --arch file.py:function."
FASTAI_KEYS = {"1.2.running_mean", "1.4.weight", "1.6.running_mean", "1.8.weight"}
"""The keys of the head that fastai's vision_learner adds to any backbone."""


@dataclass(frozen=True)
class Stored:
    path: Path
    tensors: dict[str, Tensor]
    recorded: LoadOptions
    """The options that the file itself records."""
    suggested: list[Blueprint] = field(default_factory=list)
    """The architectures that the file's records may refer to, the likeliest first."""

    def load_into(self, network: nn.Module, arch: str, fix: str) -> dict[str, Any]:
        return state_dict.load(network, self.tensors, f"{self.path} doesn't fit {arch}", fix)


def from_state_dict(stored: Stored, options: LoadOptions, progress: Progress) -> Model:
    """Load the weights into an architecture: from --arch, the file's records or a search."""
    if options.arch and is_own(options.arch):
        own = build_own(
            options.arch, lambda make: libraries.stored_outputs(make(MARK), stored.tensors)
        )
        return into_module(stored, own, Path(options.arch).name)
    if stored.tensors.keys() >= FASTAI_KEYS:
        raise DebiasError(
            f"{stored.path} holds a fastai model, which neither timm nor torchvision can build. "
            "Give --arch file.py:function, with a function that returns your learner's model."
        )
    if bare_text.embeds_tokens(stored.tensors):
        raise bare_text.refusal()
    size = options.image_size or stored.recorded.image_size
    if options.arch:
        arch = libraries.named(options.arch)
        noted = (b for b in stored.suggested if b.arch.partition(".")[0] == arch.partition(".")[0])
        built = _build(replace(next(noted, Blueprint(arch)), arch=arch), stored, size)
    else:
        suggested = identify.fitting(stored.suggested, stored.tensors, size, silent)
        built = next(suggested, None) or _identified(stored, size, progress)
    arch = built.blueprint.arch
    twin = arch.removeprefix(TORCHVISION) if arch.startswith(TORCHVISION) else TORCHVISION + arch
    other = f"You may have meant --arch {twin}. " if libraries.is_architecture(twin) else ""
    fix = f"Check --arch and --image-size. {other}{OWN_CODE}"
    dtypes = stored.load_into(built.network, arch, fix)
    if any(isinstance(module, Assumed) for module in built.network.modules()):
        log.warning(
            "A state dict doesn't record activations, so a ReLU is assumed between the head's "
            "layers. The results will be wrong if yours uses another activation. %s",
            OWN_CODE,
        )
    preprocessing = built.blueprint.preprocessing(built.network)
    guessed = guessable(built.network)
    return Model(built.network, dtypes, format_of(built), preprocessing, None, guessed=guessed)


def into_module(stored: Stored, module: nn.Module, name: str) -> Model:
    network = unwrap(module).float().eval()
    dtypes = stored.load_into(network, name, "Check that --arch builds the model that was saved.")
    declared = Preprocessing.of_timm(network) if hasattr(network, "pretrained_cfg") else None
    return Model(network, dtypes, PlainFormat(name), declared, None, guessed=unsaid_by(network))


def _build(blueprint: Blueprint, stored: Stored, size: tuple[int, int] | None) -> Built:
    try:
        return libraries.build(blueprint, stored.tensors, size)
    except Exception as error:  # each architecture refuses an argument in its own way
        raise DebiasError(
            f"Can't build {blueprint.arch}: {error}. Check --arch and --image-size."
        ) from error


def _identified(stored: Stored, size: tuple[int, int] | None, progress: Progress) -> Built:
    blueprints = [Blueprint(arch) for arch in libraries.architectures()]
    kinds: list[tuple[Tensor, list[str]]] = []
    first, usual = None, {}
    for built in identify.fitting(blueprints, stored.tensors, size, progress):
        shape = (first or built).input_size(size)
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
        if any(".lora_" in key for key in stored.tensors):
            raise state_dict.adapter(stored.path)
        raise DebiasError(
            f"{stored.path} doesn't name its architecture, and no timm or torchvision "
            f"architecture fits its keys ({listed(stored.tensors, most=3)}). Name the "
            "architecture with --arch to see which keys differ. A transformer may also need "
            f"--image-size, and a file with several models needs --weights-key. {OWN_CODE}"
        )
    if len(kinds) > 1:
        choices = "; ".join(" or ".join(names) for _, names in kinds)
        raise DebiasError(
            f"The weights in {stored.path} fit several architectures that give different outputs: "
            f"{choices}. Name yours with --arch."
        )
    log.info("The weights fit %s.", " and ".join(usual))
    if len(set(usual.values())) > 1:
        log.info(
            "These architectures use different preprocessing by default. That of %s is tried "
            "first.",
            first.blueprint.arch,
        )
    return first

"""Guessing the preprocessing that a model's files don't record."""

import logging
from dataclasses import replace

import timm
import torchvision
from torch import nn

from debias_cli.base.errors import listed
from debias_cli.base.options.loading import LoadOptions
from debias_cli.data.vision.preprocessing import STEPS, Preprocessing
from debias_cli.models.heads import is_grey
from debias_cli.models.model_format import Model

log = logging.getLogger(__name__)

LAST_RESORTS = {
    "image_size": "--image-size 224",
    "mean": "ImageNet's --mean",
    "std": "ImageNet's --std",
}
OWN_LIBRARIES = ("torch", "onnx")
"""The libraries whose networks have no published weights to take a guess from."""


def guessable(network: nn.Module) -> frozenset[str]:
    """Return the steps that the weights don't determine. A transformer's may fix its input size."""
    is_fixed = (getattr(network, "pretrained_cfg", None) or {}).get("fixed_input_size")
    is_fixed = is_fixed or isinstance(network, torchvision.models.VisionTransformer)
    return STEPS - {"image_size"} if is_fixed else STEPS


def unsaid_by(network: nn.Module) -> frozenset[str]:
    """Return the steps for which a network records nothing but its architecture's defaults."""
    own = getattr(network, "pretrained_cfg", None) or {}
    name = ".".join(filter(None, (own.get("architecture"), own.get("tag"))))
    try:
        usual = timm.get_pretrained_cfg(name)
    except RuntimeError:  # a tag that timm doesn't know
        usual = None
    keys = ("input_size", "mean", "std")
    if own and not (usual and all(tuple(own.get(k, ())) == getattr(usual, k) for k in keys)):
        return frozenset()
    return guessable(network)


def with_options(model: Model, options: LoadOptions) -> Model:
    """Return the model with the classes and the preprocessing that these options give."""
    preprocessing, changes = model.preprocessing, options.preprocessing()
    if preprocessing or changes:
        if is_grey(model.network):
            changes["channels"] = 1
        preprocessing = (preprocessing or Preprocessing()).updated(changes)
    return replace(
        model,
        preprocessing=preprocessing,
        classes=options.classes or model.classes,
        guessed=model.guessed.difference(changes),
    )


def borrowing(model: Model, other: Model) -> Model:
    """Return the model with the other model's preprocessing in each step that it only guessed.

    If the other model also guessed a step, this model keeps its own architecture's default.
    """
    has_default = model.format.library not in OWN_LIBRARIES
    steps = model.guessed - other.guessed if has_default else model.guessed
    if not (steps and other.preprocessing):
        return model
    own = model.preprocessing or Preprocessing(channels=1 if is_grey(model.network) else 3)
    kept = {*STEPS - steps, "channels", *([] if "mean" in steps else ["bgr"])}
    changes = {
        k: getattr(own, k) for k in kept if getattr(own, k) != getattr(other.preprocessing, k)
    }
    return replace(model, preprocessing=other.preprocessing.updated(changes))


def warn_of_last_resorts(model: Model, known: frozenset[str] = frozenset()) -> None:
    """Warn of the steps that fell back on generic defaults, except the `known` steps."""
    used, usual = model.preprocessing, Preprocessing()
    if used is None or model.format.library not in OWN_LIBRARIES:
        return
    usual = usual.updated({"channels": used.channels})
    assumed = [
        text
        for step, text in LAST_RESORTS.items()
        if step in model.guessed - known and getattr(used, step) == getattr(usual, step)
    ]
    if assumed:
        log.warning(
            "The model doesn't say how to preprocess images. Assuming %s, unless other settings "
            "fit the data clearly better.",
            listed(assumed),
        )

"""Reading what training scripts save: the weights, and the settings that they were trained with."""

import argparse
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.loading import LoadOptions
from debias_cli.data.vision.preprocessing import crop_share
from debias_cli.models.state_dict import under

log = logging.getLogger(__name__)

AVERAGED = ("state_dict_ema", "model_ema", "ema_state_dict", "ema")
PLAIN = ("", "state_dict", "model", "model_state_dict", "algorithm", "net")
SETTINGS = ("args", "hyper_parameters", "config")
NOTES = {
    "arch": ("arch", "model", "model_name"),
    "classes": ("classes", "class_names", "label_names"),
    "image_size": ("img_size", "image_size", "val_crop_size"),
    **{name: (name,) for name in ("crop_pct", "crop_mode", "interpolation", "mean", "std")},
}

Weights = dict[str, Tensor] | nn.Module


def find_weights(saved: Any, key: str | None, path: Path) -> Weights | None:
    """Return the saved state dict or module.

    Like timm, prefer EMA weights to the latest weights.
    """
    found = dict(_entries(saved, ""))
    if not found:
        return None
    if key:
        return _keyed(found, key.rstrip("."), path)
    name = next((name for name in (*AVERAGED, *PLAIN) if name in found), None)
    if name is None and len(found) > 1:
        raise DebiasError(
            f"{path} holds several models: {listed(found)}. Choose one with --weights-key."
        )
    name = next(iter(found)) if name is None else name
    if others := [other for other in found if other != name and other]:
        log.info(
            "Using the weights under %s. To use %s instead, give --weights-key.",
            name,
            " or ".join(others),
        )
    return found[name]


def notes(saved: Any) -> LoadOptions:
    """Return the settings that the training script recorded, where they are valid options."""
    recorded = _recorded(saved)
    found = {name: [recorded.get(key) for key in keys] for name, keys in NOTES.items()}
    with suppress(KeyError, TypeError, ZeroDivisionError):
        found["crop_pct"].append(crop_share(recorded["val_crop_size"], recorded["val_resize_size"]))
    with suppress(KeyError, TypeError):
        found["image_size"].insert(0, recorded["input_size"][-2:])
    with suppress(KeyError, TypeError, AttributeError):
        found["classes"].insert(
            0, sorted(recorded["class_to_idx"], key=recorded["class_to_idx"].get)
        )
    valid = {name: v for name, values in found.items() for v in values[::-1] if _valid(name, v)}
    return LoadOptions.of(valid)


def timm_arguments(saved: Any) -> dict[str, Any]:
    """Return the arguments of timm's training script that change what the network computes."""
    recorded = _recorded(saved)
    extra = (
        recorded.get("model_kwargs") if isinstance(recorded.get("model_kwargs"), Mapping) else {}
    )
    given = {"global_pool": recorded.get("gp"), **(extra or {})}
    return {name: v for name, v in given.items() if isinstance(v, bool | int | float | str)}


def is_torchvisions(saved: Any) -> bool:
    """Return whether the checkpoint's architecture name refers to torchvision rather than timm."""
    recorded = _recorded(saved)
    return "val_crop_size" in recorded or "best_acc1" in recorded


def _recorded(saved: Any) -> dict[str, Any]:
    if not isinstance(saved, Mapping):
        return {}
    recorded = dict(saved)
    for settings in map(saved.get, SETTINGS):
        if isinstance(settings, argparse.Namespace | Mapping):
            recorded |= settings if isinstance(settings, Mapping) else vars(settings)
    return recorded


def _valid(name: str, value: Any) -> bool:
    if name == "classes" and not (isinstance(value, list | tuple) and len(value) > 1):
        return False
    try:
        LoadOptions.of({name: value})
    except DebiasError:
        return False
    return value is not None


def _entries(saved: Any, name: str, depth: int = 3) -> Iterator[tuple[str, Weights]]:
    if isinstance(saved, nn.Module):
        if any(weight.dim() > 1 for weight in saved.parameters()):
            yield name, saved
    elif isinstance(saved, Mapping):
        tensors = {k: v for k, v in saved.items() if isinstance(k, str) and isinstance(v, Tensor)}
        if any("weight" in key and tensor.dim() > 1 for key, tensor in tensors.items()):
            yield name, tensors
        for key, inner in saved.items() if depth else ():
            yield from _entries(inner, f"{name}.{key}".lstrip("."), depth - 1)


def _keyed(found: dict[str, Weights], key: str, path: Path) -> Weights:
    """Return the weights under `key`: an entry's name, a prefix of its keys, or `name.prefix`."""
    if key in found:
        return found[key]
    for name, weights in found.items():
        prefix = key.removeprefix(f"{name}.") + "."
        tensors = weights.state_dict() if isinstance(weights, nn.Module) else weights
        if inner := under(tensors, prefix):
            return inner
    entries = f" It has: {listed(filter(None, found))}." if any(found) else ""
    raise DebiasError(f"{path} has no weights under {key!r}.{entries} Check --weights-key.")

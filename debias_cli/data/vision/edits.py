"""Edits that give an image one aspect of another: its colour, its focus or its surroundings."""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from debias_cli.base.tensors import first
from debias_cli.data.attribute import Attribute
from debias_cli.data.file_kinds import is_dicom
from debias_cli.data.manifest import Manifest
from debias_cli.data.modality import Edit
from debias_cli.data.vision.images import ImageInputs
from debias_cli.data.vision.mixing import outside, smoothed
from debias_cli.data.vision.preprocessing import Preprocessing

MOST_GAIN = 3.0
"""The most that an edit multiplies contrast, saturation or detail by."""
DIRECT = {
    "brightness": "brightness",
    "contrast": "contrast",
    "saturation": "saturation",
    "colour mode": "saturation",
    "hue": "colour",
    "colour cast": "colour",
    "sharpness": "sharpness",
}
"""For each file property that can be edited directly, the aspect that changes it."""
OF_FILE = ("size", "resolution", "format", "JPEG quality")
"""The properties that are changed by saving the image again."""
GENERAL = ("colour", "sharpness", "surroundings")
"""The aspects that are tried for any other attribute."""
MIXES = {"sharpness": ("sharpness",), "surroundings": ("surroundings", "style")}
"""The kinds of mixing that vary an aspect in training, if it isn't one of colour."""


def edits_of(manifest: Manifest, attribute: Attribute, steps: Preprocessing | None) -> list[Edit]:
    """Return the edits that may change an attribute, the gentlest first.

    `steps` is the preprocessing that made the manifest's inputs, if that is known.
    """
    measured, inputs = attribute.name if attribute.source == "file" else "", manifest.originals
    found, aspects = [], [DIRECT[measured]] if measured in DIRECT else []
    if measured in OF_FILE and isinstance(inputs, ImageInputs):
        description = "saving {recipient} at the size and the quality of {donor}"
        found = [Edit(description, partial(_saved_like, inputs), ("sharpness",), is_direct=True)]
    # Two sources of images differ in more than the property that gives them away.
    if not (found or aspects) or attribute.is_source or attribute.decision or attribute.edit:
        aspects += [aspect for aspect in GENERAL if aspect not in aspects]
    found += [
        Edit(
            f"giving {{recipient}} the {aspect} of {{donor}}",
            partial(_transferred, manifest, steps, ASPECTS[aspect]),
            mixes=MIXES.get(aspect, ("colour", "style")),
            is_direct=aspect == DIRECT.get(measured),
        )
        for aspect in aspects
    ]
    return [each for each in found if attribute.edit in ("", each.mixes[0])]


def _transferred(
    manifest: Manifest,
    steps: Preprocessing | None,
    transfer: Callable[[Tensor, Tensor], Tensor],
    recipient: int,
    _: int,
    source: int,
) -> Tensor:
    """Apply a transfer to the pixels as they were before they were normalised."""
    mean, std = torch.tensor((steps.mean, steps.std) if steps else ((0,), (1,)))[..., None, None]
    image, other = (
        first(manifest.inputs[row]).detach() * std + mean for row in (recipient, source)
    )
    both = torch.stack([image, other])
    low, high = min(0.0, float(both.min())), max(1.0, float(both.max()))
    return (transfer(image, other).clamp(low, high) - mean) / std


def _saved_like(inputs: ImageInputs, recipient: int, _: int, source: int) -> Tensor:
    picture, tables = inputs.files.read(recipient), None
    if not is_dicom(path := inputs.files.file(source)):
        with Image.open(path) as file:
            tables = getattr(file, "quantization", None)
    scale = min(inputs.files.read(source).size) / min(picture.size)
    if scale < 1:
        picture = picture.resize([max(1, round(scale * side)) for side in picture.size])
    if tables:
        picture.save(saved := io.BytesIO(), "JPEG", qtables=tables)
        picture = Image.open(saved)
    return inputs.preprocess(picture)


def _matched(part: Callable[[Tensor], Tensor], image: Tensor, other: Tensor) -> Tensor:
    """Scale one part of an image, such as its fine detail, to be as strong as it is in another."""
    gain = (part(other).norm() / part(image).norm().clamp(min=1e-6)).clamp(max=MOST_GAIN)
    return image + (gain - 1) * part(image)


def _colour(image: Tensor, other: Tensor) -> Tensor:
    """Match each channel's median, which is the background's colour if that fills the image."""
    own, wanted = (each.flatten(1).median(dim=1).values[:, None, None] for each in (image, other))
    return image + wanted - own


def _sharpness(image: Tensor, other: Tensor) -> Tensor:
    """Blur an image, a little at a time, until it has no more fine detail than another."""
    wanted = _fineness(other)
    if _fineness(image) <= wanted:
        return _matched(lambda each: each - smoothed(each), image, other)
    for _ in range(max(image.shape) // 4):
        if _fineness(image := smoothed(image)) <= wanted:
            break
    return image


def _fineness(image: Tensor) -> float:
    """Return the strength of the finest detail, relative to that of slightly coarser detail."""
    once = smoothed(image)
    return float((image - once).norm() / (once - smoothed(once)).norm().clamp(min=1e-6))


def _surroundings(image: Tensor, other: Tensor) -> Tensor:
    return image.lerp(other, outside(image[None], np.ones(1, bool), np.random.default_rng(0))[0])


ASPECTS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "brightness": lambda image, other: image + other.mean() - image.mean(),
    "contrast": partial(_matched, lambda image: image - image.mean()),
    "saturation": partial(_matched, lambda image: image - image.mean(dim=0)),
    "colour": _colour,
    "sharpness": _sharpness,
    "surroundings": _surroundings,
}

"""The usual ways to preprocess a picture, to be tried where a checkpoint records none."""

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import timm
from PIL import Image

from debias_cli.data.input_files import UnreadableError
from debias_cli.data.manifest import Manifest
from debias_cli.data.vision.images import PictureConverter
from debias_cli.data.vision.preprocessing import Preprocessing

Reading = dict[str, Any]
"""One way to preprocess the images, given as the options in which it differs from the guess."""
SIDES = (28, 32, 64, 96, 128, 224)
LARGEST_SIDE = 512
"""A model is unlikely to have been trained at the images' own size if they are larger than this."""
COLOURS = (
    (timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ((0.5,) * 3, (0.5,) * 3),
    ((0.0,) * 3, (1.0,) * 3),
)
"""The usual pairs of mean and std."""
RAW_PIXELS = ((0.0,) * 3, (0.00392157,) * 3)
"""The mean and std that give pixels from 0 to 255, which many ONNX files from Keras take."""


def is_picture(item: object) -> bool:
    """Return whether a Dataset's item still needs preprocessing."""
    return isinstance(item, Image.Image)


def unprocessed(manifest: Manifest, rows: np.ndarray) -> dict[int, Image.Image]:
    """Return those rows' pictures before preprocessing, or none if a Dataset gives tensors."""
    inputs: Any = manifest.inputs
    unchanged: Any = _shrunk
    if manifest.files:
        inputs = replace(inputs, preprocess=unchanged)
    elif not isinstance(inputs.convert, PictureConverter):
        return {}
    else:
        inputs = replace(inputs, convert=replace(inputs.convert, preprocess=unchanged))
    pictures = {}
    for row in rows.tolist():
        with suppress(UnreadableError):
            pictures[row] = inputs[row]
            if not is_picture(pictures[row]):
                return {}
    return pictures


def alternatives(
    guess: Preprocessing, guessed: Set[str], pictures: Sequence[Image.Image], raw_too: bool
) -> Iterator[Reading]:
    """Yield the usual alternatives for the `guessed` steps, each once.

    With `raw_too`, pixels from 0 to 255 are among them.
    """
    sizes = [guess.image_size]
    if "image_size" in guessed:
        own = {picture.size[::-1] for picture in pictures}
        is_usable = len(own) == 1 and max(pictures[0].size) <= LARGEST_SIDE
        sizes = [*(own if is_usable else ()), *sizes, *((side, side) for side in SIDES[::-1])]
    whole: Reading = {"crop_pct": 1.0}
    if any(picture.width != picture.height for picture in pictures):
        whole["crop_mode"] = "squash"
    shapes: list[Reading] = [{"image_size": size, **whole} for size in dict.fromkeys(sizes)]
    colours: list[Reading] = [{}]
    if {"mean", "std"} <= guessed:
        usual = [*COLOURS, RAW_PIXELS] if raw_too else COLOURS
        colours += [{"mean": mean, "std": std} for mean, std in usual]
    seen = {guess}
    for shape, colour in product([*shapes, {}], colours):
        reading = {name: value for name, value in (shape | colour).items() if name in guessed}
        if (described := Preprocessing.updated(guess, reading)) not in seen:
            seen.add(described)
            yield reading


def _shrunk(picture: Image.Image) -> Image.Image:
    """Reduce a large picture, so that the sample fits in memory."""
    return picture.reduce(max(1, min(picture.size) // (LARGEST_SIDE + 1)))

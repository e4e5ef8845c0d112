"""A manifest's rows as pictures, for people or an encoder to look at."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image
from torch import Tensor

from debias_cli.data.manifest import Manifest
from debias_cli.vision.images import ImageInputs

THREADS = 4


def has_pictures(manifest: Manifest) -> bool:
    shape = manifest.inputs[0].shape
    return len(shape) == 3 and shape[0] in (1, 3)


def pictures(manifest: Manifest, rows: Iterable[int], side: int) -> list[Image.Image]:
    """`side` is as for `decode`."""
    if not isinstance(inputs := manifest.inputs, ImageInputs):
        return [as_picture(inputs[int(row)]) for row in rows]  # a Dataset may not be thread-safe
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda row: inputs.files.read(row, side), rows))


def as_picture(inputs: Tensor) -> Image.Image:
    """What the model sees, stretched over the full range since it may be normalised."""
    pixels = inputs.detach().expand(3, -1, -1).permute(1, 2, 0).numpy()
    scaled = 255 * (pixels - pixels.min()) / max(np.ptp(pixels), 1e-12)
    return Image.fromarray(scaled.astype(np.uint8))

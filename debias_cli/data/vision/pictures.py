"""Turning a manifest's rows into pictures, for a report or an encoder."""

import base64
import io
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from debias_cli.base.tensors import first
from debias_cli.data.manifest import Manifest
from debias_cli.data.vision.images import ImageInputs
from debias_cli.data.vision.preprocessing import Preprocessing

THREADS = 4
PICTURE_BYTES = 10_000


def pictures(manifest: Manifest, rows: Iterable[int], side: int) -> list[Image.Image]:
    """Return the rows as pictures. A large JPEG may be decoded as small as `side`."""
    if not isinstance(inputs := manifest.inputs, ImageInputs):
        return [
            as_picture(first(inputs[int(row)])) for row in rows
        ]  # a Dataset may not be thread-safe
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda row: inputs.files.read(row, side), rows))


def as_picture(inputs: Tensor) -> Image.Image:
    """Return a model's input as a picture, stretching its range since it may be normalised."""
    pixels = inputs.detach().expand(3, -1, -1).permute(1, 2, 0).numpy()
    scaled = 255 * (pixels - pixels.min()) / max(np.ptp(pixels), 1e-12)
    return Image.fromarray(scaled.astype(np.uint8))


def as_pictures(inputs: Sequence[Tensor], steps: Preprocessing | None) -> list[Image.Image]:
    """Return a model's inputs as pictures on one scale, undoing their normalisation if known."""
    pixels = torch.stack([*inputs]).permute(0, 2, 3, 1).numpy()
    if steps:
        pixels = (pixels * steps.std + steps.mean)[..., :: -1 if steps.bgr else 1]
    if not steps or pixels.max() > 2:  # some networks take values of up to 255
        pixels = (pixels - pixels.min()) / max(np.ptp(pixels), 1e-12)
    pixels = np.broadcast_to(255 * pixels.clip(0, 1), (*pixels.shape[:3], 3))
    return [Image.fromarray(each) for each in pixels.astype(np.uint8)]


def as_uri(image: Image.Image) -> str:
    """Return the image as a JPEG data URI, lowering its quality to fit in PICTURE_BYTES.

    Fine texture then loses quality, but some 500 pictures can't take a page to 10 MB.
    """
    for quality in (88, 70, 40, 10):
        file = io.BytesIO()
        image.save(file, "JPEG", quality=quality, subsampling=0)
        if file.tell() <= PICTURE_BYTES:
            break
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def overlaid(image: Image.Image, evidence: np.ndarray) -> str:
    """Return a data URI of the image in grey, under a heat map of the evidence."""
    from matplotlib import colormaps  # imported here because it is slow

    heat = np.asarray(Image.fromarray(evidence).resize(image.size, Image.Resampling.BILINEAR))
    grey = np.asarray(image.convert("L").convert("RGB"))
    mixed = 0.45 * grey + 0.55 * 255 * colormaps["inferno"](heat.clip(0, 1))[..., :3]
    return as_uri(Image.fromarray(mixed.astype(np.uint8)))

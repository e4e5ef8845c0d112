"""Small random changes to training images, so that rare rows aren't simply memorised."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from debias_cli.base.devices import to_device

SHIFT = 1 / 16
"""The furthest that an image moves at strength 1, as a share of its side."""
ZOOM = 0.1
"""The largest relative change in an image's scale at strength 1."""
TURN = np.radians(7)
"""The largest rotation at strength 1."""
ERASED = (0.2, 0.5)
"""The range of the sides of an erased rectangle, as a share of the image's."""


def augment(inputs: Tensor, kind: str, rng: np.random.Generator, strength: float = 1) -> Tensor:
    """Warp each image a little and, for "flip", mirror half of them. Other inputs are unchanged."""
    if kind == "none" or inputs.dim() != 4:
        return inputs
    count, _, height, width = inputs.shape
    across, down, zoom, turn = strength * rng.uniform(-1, 1, (4, count))
    mirror = rng.choice([-1, 1], count) if kind == "flip" else 1
    cos, sin = (1 + ZOOM * zoom) * [np.cos(TURN * turn), np.sin(TURN * turn)]
    # The grid runs from -1 to 1 along both sides, whatever their lengths.
    rows = [
        [mirror * cos, -sin * height / width, 2 * SHIFT * across],
        [mirror * sin * width / height, cos, 2 * SHIFT * down],
    ]
    maps = to_device(inputs.device, np.moveaxis(np.array(rows), -1, 0), inputs.dtype)
    grid = F.affine_grid(maps, list(inputs.shape), align_corners=False)
    return F.grid_sample(inputs, grid, padding_mode="reflection", align_corners=False)


def erase(inputs: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    """Set a rectangle to zero in this share of the images, as in arXiv:1708.04896."""
    if not share or inputs.dim() != 4:
        return inputs
    sides = rng.uniform(*ERASED, (2, len(inputs), 1)) * (rng.random((len(inputs), 1)) < share)
    starts = rng.random(sides.shape) * (1 - sides)
    down, across = (
        to_device(inputs.device, abs(np.linspace(0, 1, size) - start - side / 2) < side / 2)
        for size, start, side in zip(inputs.shape[2:], starts, sides, strict=True)
    )
    return inputs.masked_fill(down[:, None, :, None] & across[:, None, None, :], 0)

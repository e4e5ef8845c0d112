"""Small random changes to training images, so that rare rows aren't simply memorised."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SHIFT = 1 / 16
"""The longest shift, as a share of the shorter side."""


def augment(inputs: Tensor, kind: str, rng: np.random.Generator) -> Tensor:
    """ "shift" moves each image a little; "flip" also mirrors half. Only images are changed."""
    if kind == "none" or inputs.dim() != 4:
        return inputs
    if kind == "flip":
        mirrored = torch.from_numpy(rng.random(len(inputs)) < 0.5).to(inputs.device)
        inputs = torch.where(mirrored[:, None, None, None], inputs.flip(3), inputs)
    height, width = inputs.shape[2:]
    reach = int(SHIFT * min(height, width))
    padded = F.pad(inputs, (reach,) * 4, mode="reflect")
    corners = rng.integers(2 * reach + 1, size=(len(inputs), 2)).tolist()
    return torch.stack(
        [
            image[:, top : top + height, left : left + width]
            for image, (top, left) in zip(padded, corners, strict=True)
        ]
    )

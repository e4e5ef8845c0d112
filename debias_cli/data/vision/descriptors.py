"""Describing an image by plain statistics of its pixels, which depend on no model."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from debias_cli.data.vision.mixing import smoothed

GRID = 3
QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)
SIDE = 96
"""A larger image is shrunk to this size before its quantiles are taken."""


def described(image: Tensor) -> np.ndarray:
    """Return an image's colours and its strength of detail: by region, and as quantiles."""
    image = image.detach().float()
    grey = image.mean(dim=0, keepdim=True)
    once = smoothed(grey)
    details = (grey - once).abs(), (once - smoothed(smoothed(once))).abs()
    maps = torch.cat([grey, (image - grey)[:3], (image - grey).abs().amax(0, True), *details])
    small = F.adaptive_avg_pool2d(maps, (min(SIDE, maps.shape[1]), min(SIDE, maps.shape[2])))
    regions = F.adaptive_avg_pool2d(maps, GRID).flatten(1).numpy()
    found = np.hstack([regions, np.quantile(small.flatten(1).numpy(), QUANTILES, axis=1).T])
    found[-len(details) :] = np.log(found[-len(details) :] + 1e-3)
    return found.ravel()

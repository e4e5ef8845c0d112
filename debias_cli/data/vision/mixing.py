"""Giving an image another's surroundings, colour or style, while it keeps its own class.

A shortcut often lies in one of these. Mixing makes images that break it, of kinds that the
training set may lack altogether, and no two alike, so that they can't be memorised.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from debias_cli.base.devices import to_device
from debias_cli.base.process_group import SINGLE_PROCESS, ProcessGroup
from debias_cli.base.task import SINGLE_LABEL, Task

UNMIXED = 0.25
"""The share of images that are left as they are: the model must still know real ones."""
CHANCES = {"surroundings": 0.9, "colour": 0.5, "style": 0.5, "sharpness": 0.6}
"""The probability of each kind of mixing, for an image that isn't left as it is."""
RADIUS = (0.65, 1.05)
"""The range of the radii of the oval that an image keeps, as a share of half its side."""
OFF_CENTRE = 0.1
"""The furthest that the oval's centre moves along each axis, as a share of half the side."""
FEATHER = 0.15
"""The width of the oval's soft edge, as a share of its radius."""
MOST_BLUR = 0.08
"""The most passes of `smoothed`, as a share of the image's side."""
PASTED = 0.5
"""The share of the bias-aligned images that get an artefact."""
TINT = 0.5
"""The standard deviation of each channel's random log gain and offset."""


class Restyling(NamedTuple):
    """A change of style: each image's partner in the batch, and how far to move to its style."""

    partners: Tensor
    shares: Tensor
    processes: ProcessGroup = SINGLE_PROCESS

    def __call__(self, maps: Tensor) -> Tensor:
        """Apply MixStyle (Zhou et al., arXiv:2104.02008) to (batch, channels, positions) maps."""
        own = torch.var_mean(maps.detach().float(), dim=2, correction=0, keepdim=True)
        variance, mean = (self.processes.gather(figures, len(self.shares)) for figures in own)
        spread, shares = (variance + 1e-6).sqrt(), self.shares[:, None, None]
        gain = spread.lerp(spread[self.partners], shares) / spread
        offset = mean.lerp(mean[self.partners], shares) - gain * mean
        return torch.addcmul(
            self.processes.shard(offset).to(maps), maps, self.processes.shard(gain).to(maps)
        )


def mix(
    inputs: Tensor,
    labels: np.ndarray,
    kinds: Collection[str],
    rng: np.random.Generator,
    task: Task = SINGLE_LABEL,
) -> tuple[Tensor, Restyling | None]:
    """Return the mixed images, and any restyling for an early layer. Only images are mixed."""
    if not kinds or inputs.dim() != 4:
        return inputs, None
    count, mixed = len(inputs), rng.random(len(inputs)) >= UNMIXED

    def chosen(kind: str) -> np.ndarray:
        return mixed & (rng.random(count) < CHANCES[kind])

    def partners() -> Tensor:
        """Pick a partner for each image, of a rival class if possible, to break the shortcut."""
        rivals = (labels[:, None] != labels) & task.same_question(labels, labels)
        lots = rng.random((count, count)) + rivals
        return to_device(inputs.device, lots.argmax(axis=1))

    if "surroundings" in kinds:
        inputs = inputs.lerp(inputs[partners()], outside(inputs, chosen("surroundings"), rng))
    if "colour" in kinds:
        noise = TINT * chosen("colour")[:, None] * rng.standard_normal((2, *inputs.shape[:2]))
        gain, offset = to_device(inputs.device, noise, inputs.dtype)[..., None, None]
        spread, mean = torch.std_mean(inputs)
        inputs = mean + (inputs - mean) * gain.exp() + spread * offset
    if "sharpness" in kinds:
        passes = chosen("sharpness") * rng.uniform(0, MOST_BLUR * min(inputs.shape[2:]), count)
        for done in range(int(np.ceil(passes.max()))):
            share = to_device(inputs.device, (passes - done).clip(0, 1), inputs.dtype)
            inputs = inputs.lerp(smoothed(inputs), share[:, None, None, None])
    if "style" not in kinds:
        return inputs, None
    shares = to_device(inputs.device, chosen("style") * rng.random(count), inputs.dtype)
    return inputs, Restyling(partners(), shares)


def paste(inputs: Tensor, artefacts: Tensor, among: np.ndarray, rng: np.random.Generator) -> Tensor:
    """Paste an artefact onto some of the images `among` those. Its last channel is its mask."""
    drawn = artefacts[torch.from_numpy(rng.integers(len(artefacts), size=len(inputs)))].to(inputs)
    chosen = to_device(inputs.device, among & (rng.random(len(inputs)) < PASTED), inputs.dtype)
    return inputs.lerp(drawn[:, :-1], drawn[:, -1:] * chosen[:, None, None, None])


def smoothed(images: Tensor) -> Tensor:
    """Blur an image or a batch a little, with a binomial kernel of three pixels."""
    padded = F.pad(images, [1] * 4, mode="replicate")
    return F.avg_pool2d(F.avg_pool2d(padded, 2, 1), 2, 1)


def outside(inputs: Tensor, chosen: np.ndarray, rng: np.random.Generator) -> Tensor:
    """Return masks that are 1 outside a central oval for the `chosen` images, and otherwise 0."""
    count, _, height, width = inputs.shape
    radii = np.where(chosen, rng.uniform(*RADIUS, (2, count)), np.inf)
    centres = rng.uniform(-OFF_CENTRE, OFF_CENTRE, (2, count))
    down, across = (
        to_device(
            inputs.device,
            (np.linspace(-1, 1, side) - centre[:, None]) / radius[:, None],
            inputs.dtype,
        )
        for side, centre, radius in zip((height, width), centres, radii, strict=True)
    )
    distance = torch.hypot(down[:, None, :, None], across[:, None, None, :])
    return ((distance - 1) / FEATHER + 0.5).clamp(0, 1)

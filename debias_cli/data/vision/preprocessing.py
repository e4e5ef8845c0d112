"""How a picture becomes a model's input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Self

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import Compose

LONGEST = 200
"""Before a centre crop, a picture's long side is cut to this many times its short side."""
STEPS = frozenset({"image_size", "crop_pct", "crop_mode", "interpolation", "mean", "std"})
"""The fields of a preprocessing that have to be guessed if a checkpoint doesn't record them."""


@dataclass(frozen=True)
class Preprocessing:
    """Resizing, cropping and normalisation, in timm's terms. The defaults are the last resort."""

    image_size: tuple[int, int] = (224, 224)
    crop_pct: float = 1.0
    crop_mode: str = "center"
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = timm.data.IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = timm.data.IMAGENET_DEFAULT_STD
    channels: int = 3
    bgr: bool = False

    @classmethod
    def of_timm(cls, network: nn.Module) -> "Preprocessing":
        declared = timm.data.resolve_model_data_config(network)
        channels, *size = declared.pop("input_size")
        return cls().updated(declared | {"image_size": size, "channels": channels})

    def updated(self, changes: Mapping[str, Any]) -> Self:
        tupled: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in changes.items()
        }
        changed = replace(self, **tupled)
        mean, std = (_per_channel(v, changed.channels) for v in (changed.mean, changed.std))
        return replace(changed, mean=mean, std=std)

    @property
    def input_size(self) -> tuple[int, int, int]:
        return (self.channels, *self.image_size)

    @property
    def ample_side(self) -> int | None:
        """The smallest side at which to decode a picture: twice the size that it is resized to."""
        return (
            None
            if self.interpolation == "nearest"
            else int(2 * max(self.image_size) / self.crop_pct)
        )

    def to_dict(self) -> dict[str, Any]:
        steps = {field.name: getattr(self, field.name) for field in fields(Preprocessing)}
        return {name: value for name, value in steps.items() if name != "bgr" or value}

    def for_timm(self) -> dict[str, Any]:
        """Return the arguments of timm.data.create_transform. They are pretrained_cfg keys too."""
        ours = "image_size", "channels", "bgr"
        rest = {name: value for name, value in self.to_dict().items() if name not in ours}
        return {"input_size": self.input_size, **rest}

    def __call__(self, image: Image.Image) -> Tensor:
        """Give exactly timm's tensor. On a small picture, a lookup takes under half of its time."""
        fitted = np.atleast_3d(np.asarray(self._fit(self.prepared(image))))
        planes = [levels.take(fitted[..., n]) for n, levels in enumerate(self._levels)]
        return torch.from_numpy(np.stack(planes))

    def agrees_with(self, other: "Preprocessing") -> bool:
        """Return whether both preprocessings turn a trial picture into the same tensor."""
        own, others = self(trial_picture()), other(trial_picture())
        return own.shape == others.shape and torch.allclose(own, others, atol=1e-4)

    def prepared(self, image: Image.Image) -> Image.Image:
        """Convert to the model's channels, and trim a strip too long to resize within memory."""
        if self.crop_mode == "center" and max(image.size) > LONGEST * min(image.size):
            across, down = (max(0, side - LONGEST * min(image.size)) // 2 for side in image.size)
            image = image.crop((across, down, image.width - across, image.height - down))
        if self.channels == 1:
            return image.convert("L")
        return Image.merge("RGB", image.split()[::-1]) if self.bgr else image

    @cached_property
    def _fit(self) -> Callable[[Image.Image], Image.Image]:
        """timm's resizing and cropping, without its last step, which makes a tensor."""
        return Compose(
            timm.data.create_transform(**self.for_timm(), normalize=False).transforms[:-1]
        )

    @cached_property
    def _levels(self) -> np.ndarray:
        """For each channel, the normalised value of each of the 256 levels."""
        mean, std = (torch.tensor(each, dtype=torch.float32) for each in (self.mean, self.std))
        return ((torch.arange(256) / 255 - mean[:, None]) / std[:, None]).numpy()


def trial_picture() -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(45, 60, 3), dtype=np.uint8))


def crop_share(crop: int, resize: int) -> float:
    """Return crop / resize as a crop_pct, nudged so that timm's rounding down recovers `resize`."""
    return crop / resize if int(crop / (crop / resize)) == resize else crop / (resize + 1e-9)


def _per_channel(values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    return values if len(values) == channels else (round(fmean(values), 6),) * channels

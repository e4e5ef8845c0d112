"""Using a transformers image processor as a model's preprocessing, and changing its settings."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from debias_cli.base.errors import DebiasError
from debias_cli.base.quiet import quietly
from debias_cli.data.vision.preprocessing import Preprocessing, crop_share, trial_picture

SIDES = ("height", "width")


@dataclass(frozen=True)
class Processor(Preprocessing):
    """Preprocessing that a transformers processor carries out. The inherited fields describe it."""

    processor: Any = field(default=None, repr=False, compare=False)
    normalise_after: bool = field(default=False, repr=False, compare=False)
    """Whether `mean` and `std` are applied here, since the processor has no such step."""

    @classmethod
    def of(cls, processor: Any, channels: int) -> "Processor":
        made = cls(channels=channels, processor=processor)
        height, width = made(Image.new("RGB", (64, 64))).shape[-2:]
        size = dict(processor.size or {})
        resize = size.get("shortest_edge") or size.get("height") or height
        normalises = getattr(processor, "do_normalize", False)
        return replace(
            made,
            image_size=(height, width),
            crop_pct=getattr(processor, "crop_pct", None) or crop_share(height, resize),
            crop_mode="center" if size.get("shortest_edge") else "squash",
            interpolation=Image.Resampling(processor.resample).name.lower(),
            mean=tuple(processor.image_mean) if normalises else (0.0,) * channels,
            std=tuple(processor.image_std) if normalises else (1.0,) * channels,
        )

    def updated(self, changes: Mapping[str, Any]) -> "Processor":
        """Return this preprocessing with the changes, keeping its kind of processor if possible.

        Many processors have steps that no field describes. They also differ in which sizes they
        obey, so the result is tested on a picture. CLIP's processor obeys them all, and is the
        fallback.
        """
        if (bgr := changes.get("bgr", self.bgr)) != self.bgr:
            return replace(self, bgr=bgr).updated(changes)
        wanted, recropped = super().updated(changes), bool({"crop_pct", "crop_mode"} & {*changes})
        if wanted == self and not recropped:
            return self
        general = wanted._as_clip()
        is_plain = self.agrees_with(self._as_clip())
        with suppress(Exception):  # each processor refuses a size in its own way
            own = self._resized(wanted, recropped)._recoloured(self)
            if (
                own.agrees_with(general)
                if is_plain
                else own(trial_picture()).shape == wanted.input_size
                and (not recropped or own._crops_as(general))
            ):
                return own
        if not is_plain:
            raise DebiasError(
                f"{type(self.processor).__name__} has extra preprocessing steps, which would be "
                "lost at these sizes. Leave out --image-size, --crop-pct and --crop-mode, and "
                "edit the model's preprocessor_config.json instead."
            )
        return general

    def __call__(self, image: Image.Image) -> Tensor:
        inputs = self.processor(self.prepared(image), return_tensors="pt")["pixel_values"][0]
        if not self.normalise_after:
            return inputs
        mean, std = (torch.tensor(values)[:, None, None] for values in (self.mean, self.std))
        return (inputs - mean) / std

    def _resized(self, wanted: "Processor", recropped: bool) -> "Processor":
        processor, size = copy.deepcopy(self.processor), wanted.image_size
        old = {key: side for key, side in dict(processor.size).items() if side}
        edits: dict[str, Any] = {"resample": Image.Resampling[wanted.interpolation.upper()]}
        if size != self.image_size or recropped:
            ratios = dict(zip(SIDES, np.divide(size, self.image_size), strict=True))
            edits["size"] = {
                key: round(side * ratios.get(key, max(ratios.values())))
                for key, side in old.items()
            }
            edits["crop_size"] = dict(zip(SIDES, size, strict=True))
            if getattr(processor, "crop_pct", None):
                edits["crop_pct"] = wanted.crop_pct
            elif recropped:
                edits |= {"size": wanted._resize(), "do_center_crop": True}
        if wanted.channels != self.channels:
            edits |= {"do_convert_rgb": wanted.channels == 3}
        return replace(wanted, processor=processor.from_dict(processor.to_dict() | edits))

    def _recoloured(self, before: "Processor") -> "Processor":
        processor = self.processor
        if (self.mean, self.std) == (before.mean, before.std):
            return self
        processor.image_mean, processor.do_normalize = [0.0] * self.channels, True
        processor.image_std = [1.0] * self.channels
        plain = replace(self, normalise_after=False)(trial_picture())
        processor.image_mean = [1.0] * self.channels
        if not torch.equal(replace(self, normalise_after=False)(trial_picture()), plain):
            processor.image_mean, processor.image_std = list(self.mean), list(self.std)
            return self
        processor.do_normalize = False
        if any(self.mean) or len(set(self.std)) > 1:
            return replace(self, normalise_after=True)
        processor.rescale_factor *= before.std[0] / self.std[0]
        return self

    def _resize(self) -> dict[str, int]:
        sides = [int(side / self.crop_pct) for side in self.image_size]
        squash = self.crop_mode == "squash"
        return dict(zip(SIDES, sides, strict=True)) if squash else {"shortest_edge": max(sides)}

    def _as_clip(self) -> "Processor":
        with quietly() as transformers:
            processor = transformers.CLIPImageProcessor(
                size=self._resize(),
                crop_size=dict(zip(SIDES, self.image_size, strict=True)),
                resample=Image.Resampling[self.interpolation.upper()],
                image_mean=list(self.mean),
                image_std=list(self.std),
                do_convert_rgb=self.channels == 3,
            )
        return replace(self, processor=processor, normalise_after=False)

    def _crops_as(self, other: "Processor") -> bool:
        """Return whether both crop a trial picture alike, whatever either does to its colours."""
        grey = trial_picture().convert("L").convert("RGB")
        both = torch.stack([each(grey)[0].flatten() for each in (self, other)])
        return bool(both.corrcoef()[0, 1] > 0.999)

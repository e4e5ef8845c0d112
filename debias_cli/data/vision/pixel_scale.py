"""Converting images of more than 8 bits to 8, with one scale for the whole data set."""

import logging
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
from PIL import Image
from torch.utils.data import get_worker_info

from debias_cli.base.errors import DebiasError

log = logging.getLogger(__name__)

Range = tuple[float, float]
"""The values of black and of white."""

WHITES = (1, 255, 65_535)
"""The usual values of white: for floats, for 8 bits and for 16 bits."""
OVERSHOOT = 1.5
"""A value may be this many times white, since resampling can leave it a little above."""
FAINT = 16
"""An image is nearly blank if it spans at most this many of the 256 levels."""
EXTREMES = "extremes"
"""The key, in a DICOM picture's `info`, of its least and greatest value in rescaled units."""


class PixelScale:
    def __init__(self, given: Range | None, sample: Callable[[], Iterable[Image.Image]]) -> None:
        """`given` is the user's range, if any. `sample` yields some images as they are stored."""
        self.given, self.sample = given, sample
        self.said: set[str] = set()

    def as_rgb(self, image: Image.Image, name: str) -> Image.Image:
        if is_deep(image):  # convert() would clip it to white, or to black
            ends = self._ends(image)
            self._once(
                logging.INFO,
                "Images of over 8 bits are read with %g as black and %g as white. To use another "
                "scale, give --pixel-range.",
                *ends,
            )
            image = self._scaled(np.asarray(image), ends, name)
        elif "transparency" in image.info:  # it is dropped anyway, and makes Pillow warn or fail
            image = image.copy()
            del image.info["transparency"]
        return image.convert("RGB")

    def require_contrast(self) -> None:
        """Raise an error if the default scale would make most of the images nearly blank.

        Only the user knows the scale on which the model was trained, so none is guessed.
        """
        if self.given:
            return
        sample = list(self.sample())
        spoilt = [ends for image in sample if (ends := self._extremes_if_spoilt(image))]
        if 2 * len(spoilt) > len(sample):
            low, high = min(ends[0] for ends in spoilt), max(ends[1] for ends in spoilt)
            raise DebiasError(
                "Most of the images come out nearly blank on the default scale, since their "
                f"values run only from {low:g} to {high:g}. Give the values that were black and "
                "white when the model was trained, such as --pixel-range 0,4095 for 12 bits, or "
                "-1000,400 for a CT window."
            )

    def _extremes_if_spoilt(self, image: Image.Image) -> Range | None:
        """Return the least and greatest stored value if the default scale spoils the image."""
        stored = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
        if is_deep(image):
            black, white = self._ends(image)
            low, high = float(stored.min()), float(stored.max())
            is_faint = 0 < min(high, white) - max(low, black) <= (white - black) / FAINT
            is_spoilt = is_faint or np.mean((stored < black) | (stored > white)) > 0.5
        else:
            low, high = sorted(image.info.get(EXTREMES, (0, 0)))
            is_spoilt = np.ptp(stored) <= FAINT and high - low > 2 * FAINT
        return (low, high) if is_spoilt else None

    def _ends(self, image: Image.Image) -> Range:
        full = (0, WHITES[-1]) if image.mode.startswith("I;16") else None
        return self.given or full or self._inferred or _range_of([image]) or (0, 1)

    def check(self, pixels: np.ndarray, name: str, stored: np.ndarray) -> None:
        """Warn if the image comes out nearly blank. Only the first such image is reported."""
        if np.ptp(pixels) <= FAINT:
            finite = stored[np.isfinite(stored)] if np.isfinite(stored).any() else pixels
            self._once(
                logging.WARNING,
                "%s comes out nearly blank, because its values run from %g to %g. Other images "
                "may too. For grey images of over 8 bits, give their scale, such as --pixel-range "
                "0,4095.",
                *(name, finite.min(), finite.max()),
            )

    def _scaled(self, stored: np.ndarray, ends: Range, name: str) -> Image.Image:
        values, span = np.nan_to_num(stored.astype(np.float32) - ends[0]), ends[1] - ends[0]
        values = values.clip(0, span)
        # Whole numbers fall into equal bins, as when their low bits are dropped.
        pixels = values // ((span + 1) / 256) if span >= 255 else np.round(values * (255 / span))
        self.check(pixels, name, stored)
        if (clipped := np.mean((stored < ends[0]) | (stored > ends[1]))) > 0.5 and not self.given:
            self._once(
                logging.WARNING,
                "%.0f%% of the pixels in %s lie outside %g to %g, and are clipped. Give the right "
                "scale with --pixel-range.",
                *(100 * clipped, name, *ends),
            )
        return Image.fromarray(pixels.astype(np.uint8))

    @cached_property
    def _inferred(self) -> Range | None:
        """The range that a sample suggests. Floats and 32-bit integers have no standard range."""
        return _range_of(each for each in self.sample() if is_deep(each))

    def _once(self, level: int, message: str, *values: object) -> None:
        if message not in self.said and not get_worker_info():
            self.said.add(message)
            log.log(level, message, *values)


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _range_of(images: Iterable[Image.Image]) -> Range | None:
    """Return the smallest of the usual ranges that holds all but a few stray pixels."""
    peaks = [np.quantile(np.nan_to_num(np.asarray(each), posinf=0), 0.99) for each in images]
    if not peaks:
        return None
    return 0, next((white for white in WHITES if max(peaks) <= OVERSHOOT * white), WHITES[-1])

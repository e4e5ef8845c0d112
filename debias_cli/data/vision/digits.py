"""Handwritten digits whose background colour gives the class away.

The digits ship with scikit-learn. They come from the UCI set "Optical Recognition of Handwritten
Digits", by E. Alpaydin and C. Kaynak.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

SIDE = 32
CLASSES = ["even", "odd"]
BACKGROUNDS = {"red": (170, 40, 40), "blue": (40, 70, 170)}
BIAS = 0.97
"""How often, outside the test split, even digits are on red and odd ones on blue."""
SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}
COPIES = 2


class Sample(NamedTuple):
    image: Image.Image
    label: str
    split: str
    background: str


def samples(rng: np.random.Generator) -> Iterator[Sample]:
    """Yield each digit twice within one split. A test digit appears once on each colour."""
    digits = load_digits()
    splits = rng.choice(list(SHARES), len(digits.target), p=list(SHARES.values()))
    for strokes, digit, split in zip(digits.images, digits.target, splits, strict=True):
        parity = digit % 2
        for copy in range(COPIES):
            usual = copy == 0 if split == "test" else rng.random() < BIAS
            background = list(BACKGROUNDS)[parity if usual else 1 - parity]
            yield Sample(_draw(strokes, background, rng), CLASSES[parity], str(split), background)


def _draw(strokes: np.ndarray, background: str, rng: np.random.Generator) -> Image.Image:
    size = int(rng.integers(24, 29))
    left, top = rng.integers(SIDE - size + 1, size=2).tolist()
    ink = Image.fromarray((strokes * 255 / 16).astype(np.uint8))
    image = Image.new("RGB", (SIDE, SIDE), BACKGROUNDS[background])
    image.paste("white", (left, top), ink.resize((size, size), Image.Resampling.BICUBIC))
    return image

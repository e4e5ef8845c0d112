"""Reading image files, and turning them into a model's inputs."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError
from torch import Tensor

from debias_cli.base.errors import DebiasError
from debias_cli.base.tensors import Tensors
from debias_cli.data.file_kinds import DICOM_SIGNATURE, HAS_HEIC, UNDECODED, is_dicom
from debias_cli.data.input_files import InputFiles, UnreadableError
from debias_cli.data.modality import Converter
from debias_cli.data.sample import spaced
from debias_cli.data.vision import dicom
from debias_cli.data.vision.pixel_scale import EXTREMES, PixelScale, Range

Preprocess = Callable[[Image.Image], Tensor]

MOST_PIXELS = 150_000_000
SURVEY_SIDE = 256
"""The `side` at which a few images are decoded to check their pixel scale."""
SIGNATURES = {
    rb".{4}ftyp(hei|hev|mif1|msf1)": (
        "the file is a HEIC photo, which needs pip install 'debias-cli[heic]'"
    ),
    DICOM_SIGNATURE: "the file is DICOM, so its name should end in .dcm",
    rb"\xff\x0a|.{4}JXL ": "the file is a JPEG XL image, which needs converting to PNG",
    rb"version https://git-lfs": (
        "the file is a Git LFS pointer, so fetch the image with git lfs pull"
    ),
    rb"(?i)\s*<(!doctype html|html)": "the file is a web page, probably from a failed download",
}
"""Patterns for the first bytes of files that Pillow can't open, and what to tell the user."""

# Pillow warns from 89 megapixels, which a medium-format camera exceeds. MOST_PIXELS is our limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # it warns of damaged EXIF
# Photo editors write more metadata than the megabyte that Pillow allows.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
if HAS_HEIC:
    import_module("pillow_heif").register_heif_opener()


class ImageFiles(InputFiles):
    @classmethod
    def of(cls, files: InputFiles) -> "ImageFiles":
        return cls(files.root, files.paths, files.pixel_range, files.subjects, files.unpacked)

    @cached_property
    def scale(self) -> PixelScale:
        return PixelScale(self.pixel_range, self._sample)

    def at(self, rows: np.ndarray) -> Self:
        chosen = super().at(rows)
        chosen.scale = self.scale  # keep the scale that is inferred from the whole data set
        return chosen

    def read(self, row: int, side: int | None = None) -> Image.Image:
        with self.blaming(self.paths[row]):
            return self.scale.as_rgb(
                decode(self.file(row), side, self.scale.given), self.paths[row]
            )

    def survey(self) -> None:
        """Read a few images, so that a problem with their pixel scale is reported at the start."""
        self.scale.require_contrast()
        for row in spaced(len(self.paths)):
            with suppress(UnreadableError):
                pixels = np.asarray(picture := self.read(row, SURVEY_SIDE))
                self.scale.check(pixels, self.paths[row], picture.info.get(EXTREMES, pixels))

    def _sample(self) -> Iterator[Image.Image]:
        for row in spaced(len(self.paths)):
            with suppress(UnreadableError), self.blaming(self.paths[row]):
                yield decode(self.file(row), SURVEY_SIDE)

    def reason(self, error: Exception) -> str:
        if isinstance(error, Image.DecompressionBombError):
            return f"the image is over the limit of {MOST_PIXELS // 10**6} megapixels, so shrink it"
        return super().reason(error)


@dataclass(frozen=True)
class ImageInputs:
    files: ImageFiles
    preprocess: Preprocess
    side: int | None = None
    """If given, a large JPEG may be decoded as small as this: see `decode`."""

    def __getitem__(self, row: int) -> Tensor:
        return self.preprocess(self.files.read(row, self.side))

    @property
    def subjects(self) -> np.ndarray | None:
        return self.files.subjects

    def at(self, rows: np.ndarray) -> "ImageInputs":
        return replace(self, files=self.files.at(rows))


@dataclass(frozen=True)
class PictureConverter(Converter):
    """Puts a Dataset's pictures through the model's preprocessing, and leaves its tensors alone."""

    preprocess: Preprocess | None
    scale: PixelScale

    @classmethod
    def of(cls, dataset: Any, preprocess: Preprocess | None, pixel_range: Range | None) -> Self:
        return cls(preprocess, PixelScale(pixel_range, partial(_pictures_in, dataset)))

    def __call__(self, item: Any, row: int) -> Tensors:
        if not isinstance(item, Image.Image):
            return super().__call__(item, row)
        if self.preprocess is None:
            raise DebiasError(
                "This model doesn't say how to preprocess a PIL image. Pass image_size, mean and "
                "std, or make the Dataset return tensors."
            )
        return self.preprocess(self.scale.as_rgb(item, f"Item {row}"))

    def survey(self) -> None:
        self.scale.require_contrast()


def _pictures_in(dataset: Any) -> Iterator[Image.Image]:
    items = (dataset[row][0] for row in spaced(len(dataset)))
    return (item for item in items if isinstance(item, Image.Image))


def decode(path: Path, side: int | None = None, pixel_range: Range | None = None) -> Image.Image:
    """Return the image with its stored values, the right way up. Only DICOM is scaled here.

    Given `side`, a large JPEG is decoded at a half, a quarter or an eighth of its size, which is
    many times faster. Neither its width nor its height falls below `side`.
    """
    if is_dicom(path):
        return dicom.picture(path, pixel_range, MOST_PIXELS)
    try:
        file = Image.open(path)
    except UnidentifiedImageError as error:
        with path.open("rb") as unknown:
            start = unknown.read(132)
        kinds = (kind for sign, kind in SIGNATURES.items() if re.match(sign, start, re.DOTALL))
        unread = f"the file is in {path.suffix} format, which needs converting to PNG or JPEG"
        other = unread if UNDECODED.fullmatch(path.name) else "the file is empty, or not an image"
        raise ValueError(next(kinds, other)) from error
    with file:
        if file.width * file.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if side:
            file.draft(None, (side, side))
        file.load()
        with suppress(Exception):  # damaged EXIF can raise any kind of error
            ImageOps.exif_transpose(file, in_place=True)
        return file

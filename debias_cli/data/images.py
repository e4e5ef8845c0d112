"""Image files, and a model's inputs from them."""

import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from debias_cli.data.parquet import PACKED, unpack
from debias_cli.errors import DebiasError

Preprocess = Callable[[Image.Image], Tensor]

MOST_PIXELS = 150_000_000
NOT_FOUND = "not found"

# Pillow warns from 89 megapixels, which a medium-format camera passes. MOST_PIXELS is the limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableError(DebiasError):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        fix = "Give the images' folder with --images" if self.reason == NOT_FOUND else "Replace it"
        return f"Can't read the image {self.path}: {self.reason}. {fix}."


class ImageFiles:
    def __init__(self, root: Path, paths: Sequence[str]) -> None:
        self.root, self.paths = root, paths
        self._unpacked: dict[str, Path] = {}
        if packed := dict.fromkeys(filter(PACKED.fullmatch, paths)):
            folder = Path(tempfile.mkdtemp(prefix="debias-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self._unpacked = unpack(root, packed, folder)

    def file(self, row: int) -> Path:
        return self._unpacked.get(self.paths[row]) or self.root / self.paths[row]

    def read(self, row: int, side: int | None = None) -> Image.Image:
        with self.blaming(self.paths[row]):
            return read_image(self.file(row), side)

    @contextmanager
    def blaming(self, path: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # each decoder has its own errors for a broken file
            raise UnreadableError(str(self.root / path), _reason(error)) from error


@dataclass(frozen=True)
class ImageInputs:
    files: ImageFiles
    preprocess: Preprocess
    side: int | None = None
    """As for `read_image`."""

    def __getitem__(self, row: int) -> Tensor:
        return self.preprocess(self.files.read(row, self.side))


def read_image(path: Path, side: int | None = None) -> Image.Image:
    """The image in 8-bit RGB, the right way up.

    Given `side`, a large JPEG is decoded at a half, a quarter or an eighth of its size, which is
    many times faster. No side falls below that.
    """
    with Image.open(path) as file:
        if file.width * file.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if side:
            file.draft(None, (side, side))
        ImageOps.exif_transpose(file, in_place=True)
        return as_rgb(file)


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white, or to black
        pixels = np.asarray(image)
        if image.mode.startswith("I;16") or pixels.max() > 255:
            pixels = pixels // 256
        elif image.mode == "F" and pixels.max() <= 1:
            pixels = np.round(pixels * 255)
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    if "transparency" in image.info and image.mode == "P":  # Pillow warns unless by way of RGBA
        image = image.convert("RGBA")
    return image.convert("RGB")


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return NOT_FOUND
    if isinstance(error, Image.DecompressionBombError):
        return f"over the limit of {MOST_PIXELS // 10**6} megapixels, so shrink it"
    if isinstance(error, UnidentifiedImageError):
        return "empty, or not an image"
    return getattr(error, "strerror", None) or str(error)

"""Image files, and a model's inputs from them."""

import copy
import re
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError
from torch import Tensor

from debias_cli.base.errors import DebiasError
from debias_cli.data.folders import HAS_HEIC, UNDECODED
from debias_cli.data.parquet import PACKED, unpack
from debias_cli.vision import dicom
from debias_cli.vision.pixel_scale import EXTREMES, PixelScale, Range, spaced

Preprocess = Callable[[Image.Image], Tensor]

MOST_PIXELS, SURVEY_SIDE = 150_000_000, 256
NOT_FOUND = "not found"
SIGNATURES = {
    rb".{4}ftyp(hei|hev|mif1|msf1)": "a HEIC photo, which needs pip install 'debias-cli[heic]'",
    dicom.SIGNATURE: "a DICOM file, whose name should end in .dcm",
    rb"\xff\x0a|.{4}JXL ": "a JPEG XL image, which needs converting to PNG",
    rb"version https://git-lfs": "a Git LFS pointer, whose image git lfs pull fetches",
    rb"(?i)\s*<(!doctype html|html)": "a web page, as a failed download leaves",
}

# Pillow warns from 89 megapixels, which a medium-format camera passes. MOST_PIXELS is the limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # of damaged EXIF
# Photo editors write more metadata than the megabyte that Pillow allows.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
if HAS_HEIC:
    import_module("pillow_heif").register_heif_opener()


class UnreadableError(DebiasError):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        fix = "Give the images' folder with --images" if self.reason == NOT_FOUND else "Replace it"
        return f"Can't read the image {self.path}: {self.reason}. {fix}."


class ImageFiles:
    def __init__(
        self,
        root: Path,
        paths: Sequence[str],
        pixel_range: Range | None = None,
        subjects: np.ndarray | None = None,
    ) -> None:
        """`subjects` names whose image each one is, and is empty where that is unknown."""
        self.root, self.paths, self.subjects = root, paths, subjects
        self.scale = PixelScale(pixel_range, self._sample)
        self._unpacked: dict[str, Path] = {}
        if packed := dict.fromkeys(filter(PACKED.fullmatch, paths)):
            folder = Path(tempfile.mkdtemp(prefix="debias-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self._unpacked = unpack(root, packed, folder)

    def at(self, rows: np.ndarray) -> "ImageFiles":
        chosen = copy.copy(self)
        chosen.paths = [self.paths[row] for row in rows.tolist()]
        chosen.subjects = None if self.subjects is None else self.subjects[rows]
        return chosen

    def file(self, row: int) -> Path:
        return self._unpacked.get(self.paths[row]) or self.root / self.paths[row]

    def read(self, row: int, side: int | None = None) -> Image.Image:
        with self.blaming(self.paths[row]):
            return self.scale.as_rgb(
                decode(self.file(row), side, self.scale.given), self.paths[row]
            )

    def survey(self) -> None:
        """Reads a few images, so that what is amiss with their scale is said at the start."""
        self.scale.require_contrast()
        for row in spaced(len(self.paths)):
            with suppress(UnreadableError):
                pixels = np.asarray(picture := self.read(row, SURVEY_SIDE))
                self.scale.check(pixels, self.paths[row], picture.info.get(EXTREMES, pixels))

    def _sample(self) -> Iterator[Image.Image]:
        for row in spaced(len(self.paths)):
            with suppress(UnreadableError), self.blaming(self.paths[row]):
                yield decode(self.file(row), SURVEY_SIDE)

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
    """As for `decode`."""

    def __getitem__(self, row: int) -> Tensor:
        return self.preprocess(self.files.read(row, self.side))

    @property
    def subjects(self) -> np.ndarray | None:
        return self.files.subjects

    def at(self, rows: np.ndarray) -> "ImageInputs":
        return replace(self, files=self.files.at(rows))


def decode(path: Path, side: int | None = None, pixel_range: Range | None = None) -> Image.Image:
    """The image as it is stored, the right way up. Only DICOM is scaled here.

    Given `side`, a large JPEG is decoded at a half, a quarter or an eighth of its size, which is
    many times faster. No side falls below that.
    """
    if dicom.is_dicom(path):
        return dicom.picture(path, pixel_range, MOST_PIXELS)
    try:
        file = Image.open(path)
    except UnidentifiedImageError as error:
        with path.open("rb") as unknown:
            start = unknown.read(132)
        kinds = (kind for sign, kind in SIGNATURES.items() if re.match(sign, start, re.DOTALL))
        unread = f"a {path.suffix} file, which needs converting to PNG or JPEG"
        other = unread if UNDECODED.fullmatch(path.name) else "empty, or not an image"
        raise ValueError(next(kinds, other)) from error
    with file:
        if file.width * file.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if side:
            file.draft(None, (side, side))
        file.load()
        with suppress(Exception):  # of any kind, from damaged EXIF
            ImageOps.exif_transpose(file, in_place=True)
        return file


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return NOT_FOUND
    if isinstance(error, Image.DecompressionBombError):
        return f"over the limit of {MOST_PIXELS // 10**6} megapixels, so shrink it"
    return getattr(error, "strerror", None) or str(error)

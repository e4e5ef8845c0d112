"""Image files as a model's inputs."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from debias_cli.errors import DebiasError, listed

Preprocess = Callable[[Image.Image], Tensor]


@dataclass(frozen=True)
class ImageFiles:
    root: Path
    paths: Sequence[str]
    preprocess: Preprocess

    def __getitem__(self, row: int) -> Tensor:
        return self.preprocess(read_image(self.root / self.paths[row]))

    def fingerprint(self) -> str:
        """Changes with any file's size or time of writing. Every file must exist."""
        digest, missing = hashlib.sha256(), []
        for path in self.paths:
            try:
                stat = (self.root / path).stat()
                digest.update(repr((path, stat.st_size, stat.st_mtime_ns)).encode())
            except OSError:
                missing.append(path)
        if missing:
            raise DebiasError(
                f"Can't find {len(missing):,} of {len(self.paths):,} images under {self.root}: "
                f"{listed(missing, most=5)}. Correct the paths, or give their folder with --images."
            )
        return digest.hexdigest()


def read_image(path: Path) -> Image.Image:
    """The image in 8-bit RGB, the right way up."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):  # convert() would clip these to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert("RGB")
    except FileNotFoundError as error:
        raise DebiasError(f"Can't find {path}. Give the images' folder with --images.") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DebiasError(
            f"Can't read the image {path} ({error}). Replace it or remove its row."
        ) from error

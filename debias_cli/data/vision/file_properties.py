"""Measuring the properties of an image's file and pixels that may be shortcuts, with no model."""

import colorsys
from contextlib import suppress
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
from PIL import ExifTags, Image
from scipy import ndimage

from debias_cli.base.spelling import loosely
from debias_cli.data.attribute import Attribute
from debias_cli.data.columns import SPLIT_WORDS
from debias_cli.data.file_kinds import is_dicom
from debias_cli.data.groups.attributes import centres_of, nearest
from debias_cli.data.manifest import Manifest
from debias_cli.data.privacy import shown_folders
from debias_cli.data.sample import Sample
from debias_cli.data.vision import dicom
from debias_cli.data.vision.images import ImageFiles

SIDE = 128
"""Images are shrunk to this size before their pixels are measured."""
MOST_VALUES = 12
"""A property keeps at most this many of its commonest values, and the rest are pooled."""
RARE = 0.03
"""A value that less than this share of the rows have is pooled too."""
HUES = (
    "red",
    "orange",
    "yellow",
    "lime",
    "green",
    "mint",
    "cyan",
    "azure",
    "blue",
    "violet",
    "magenta",
    "pink",
)
GREY = 0.06
"""Under this saturation, the mean colour has no hue."""
KINDS = (
    "size",
    "aspect",
    "format",
    "JPEG quality",
    "colour mode",
    "camera",
    "folder",
    "hue",
    "borders",
)
"""The properties whose values are categories."""
LEVELS = {
    "resolution": ["low resolution", "high resolution"],
    "brightness": ["dark", "bright"],
    "contrast": ["low contrast", "high contrast"],
    "saturation": ["muted", "vivid"],
    "colour cast": ["cool", "warm"],
    "sharpness": ["blurred", "sharp"],
    "overlay": ["plain margins", "text or marks in a margin"],
}
"""The properties that are numbers, each with the names of its low and its high values."""
OF_CONTENT = {"hue", "borders", *LEVELS} - {"resolution"}
"""The properties that depend on what the image shows, and so may be the class's own appearance."""
LUMINANCE_TOTAL = 3688
"""The sum of the JPEG standard's quantisation table, which an encoder scales by the quality."""


def measure(files: ImageFiles, row: int, label: str) -> dict[str, str | float]:
    picture, path = files.read(row, SIDE), files.paths[row]
    exif, table, noted = {}, None, {}
    if is_dicom(files.file(row)):
        header = dicom.header(files.file(row))
        (width, height), kind, mode = picture.size, "DICOM", header.PhotometricInterpretation
        noted = dicom.properties(header)
    else:
        with files.blaming(path), Image.open(files.file(row)) as file:
            (width, height), kind, mode = file.size, str(file.format), file.mode
            with suppress(Exception):  # damaged EXIF can raise any kind of error
                exif = dict(file.getexif())
            table = getattr(file, "quantization", {}).get(0)
    camera = " ".join(
        str(exif.get(tag, "")).strip("\0 ") for tag in (ExifTags.Base.Make, ExifTags.Base.Model)
    )
    picture.thumbnail((SIDE, SIDE))
    planes = np.moveaxis(np.asarray(picture), 2, 0).copy() / 255  # A short last axis is slow.
    grey, chroma = planes.mean(axis=0), np.ptp(planes, axis=0)
    red, green, blue = planes.mean(axis=(1, 2))
    hue, saturation, _ = colorsys.rgb_to_hsv(red, green, blue)
    fine, coarse = (np.abs(ndimage.gaussian_laplace(grey, sigma)).mean() for sigma in (0.7, 2))
    shape = (
        "square"
        if abs(width / height - 1) < 0.05
        else "landscape"
        if width > height
        else "portrait"
    )
    return {
        "size": f"{width} × {height}",
        "aspect": shape,
        "format": kind,
        "JPEG quality": f"quality {_quality(sum(table))}" if table else "not JPEG",
        "colour mode": "greyscale" if chroma.max() < 0.02 else mode,
        "camera": camera.strip() or "no camera named",
        "folder": _folder(path, label),
        "hue": "grey" if saturation < GREY else HUES[round(hue * len(HUES)) % len(HUES)],
        "borders": _borders(grey),
        "resolution": np.log(width * height),
        "brightness": grey.mean(),
        "contrast": grey.std(),
        "saturation": chroma.mean(),
        "colour cast": (red - blue) / max(red + blue, 1e-3),
        "sharpness": np.log((fine + 1e-4) / (coarse + 1e-4)),
        "overlay": _overlay(grey),
        **noted,
    }


def file_attributes(table: pd.DataFrame, sample: Sample, manifest: Manifest) -> list[Attribute]:
    """Return an attribute for each property. `table` holds the sample's measurements, by row."""
    table = table.assign(folder=shown_folders(table["folder"], sample.rows, manifest))
    coded = {name: _commonest(table[name]) for name in KINDS}
    for name in table.columns.intersection([*dicom.PROPERTIES]):
        coded[name] = _commonest(table[name].replace("", f"no {name} named"))
    for name, values in LEVELS.items():
        level = table[name].clip(*table[name].quantile([0.02, 0.98])).to_numpy()
        scores = np.stack([-level, level], axis=1)
        coded[name] = values, nearest(scores, centres_of(scores))
    return [
        Attribute(
            name,
            "file",
            values,
            sample.rows,
            codes,
            sample.weights,
            external=name not in OF_CONTENT,
        )
        for name, (values, codes) in coded.items()
    ]


def _commonest(column: pd.Series) -> tuple[list[str], np.ndarray]:
    """Return a column's common values and each row's code, pooling the rare values into one."""
    counts = column.value_counts(normalize=True).iloc[:MOST_VALUES]
    values = list(counts.index[counts >= RARE])
    codes = pd.Index(values).get_indexer(column)
    return values + [f"another {column.name}"] * bool((codes < 0).any()), np.where(
        codes < 0, len(values), codes
    )


def _quality(total: int) -> int:
    """Estimate libjpeg's quality setting, to the nearest 5, from a quantisation table's sum."""
    scale = 100 * total / LUMINANCE_TOTAL
    return 5 * round(((200 - scale) / 2 if scale <= 100 else 5000 / scale) / 5)


def _folder(path: str, label: str) -> str:
    """Return the path's folder, without the parts that name the class or the split."""
    parts = PurePosixPath(path).parent.parts
    return "/".join(p for p in parts if loosely(p) not in (loosely(label), *SPLIT_WORDS)) or "."


def _overlay(grey: np.ndarray) -> float:
    """Return how much more thin strokes stand out in a margin than in the middle of the image.

    Watermarks, timestamps and burned-in notes lie in the margins.
    """
    strokes = np.maximum(ndimage.white_tophat(grey, 3), ndimage.black_tophat(grey, 3))
    down, across = (max(1, side // 5) for side in grey.shape)
    margins = strokes[:down], strokes[-down:], strokes[:, :across], strokes[:, -across:]
    middle = strokes[down:-down, across:-across]
    usual = np.quantile(middle, 0.98) if middle.size else 0
    return float(max(np.quantile(margin, 0.98) for margin in margins) - usual)


def _borders(grey: np.ndarray) -> str:
    """Name the image's border: two opposite edges of one flat tone, four dark corners, or none."""
    for edges in (grey[[0, -1]], grey[:, [0, -1]]):
        if edges.std() < 0.015:
            return "dark border" if edges.mean() < 0.5 else "light border"
    corners = grey[[0, 0, -1, -1], [0, -1, 0, -1]]
    return "dark corners" if corners.max() < min(0.15, grey.mean() / 3) else "no border"

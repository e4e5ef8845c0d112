"""DICOM files: the picture as a viewer shows it, and the little that is read of the header."""

import hashlib
import logging
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from debias_cli.data.pixel_scale import Range

if TYPE_CHECKING:
    from pydicom import Dataset

SUFFIXES = (".dcm", ".dicom", ".ima")
PROPERTIES = {"maker": "Manufacturer", "view": "ViewPosition", "site": "InstitutionName"}
EXTREMES = "extremes"
"""In a picture's `info`, its least and greatest value in the rescaled units."""
GREYS = ("MONOCHROME1", "MONOCHROME2")
OPTIONAL = ("RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth", "VOILUTFunction")
"""Scanners leave these empty, which pydicom takes for a fault."""

# pydicom's complaints about a header quote its values.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").propagate = False


def is_dicom(path: Path) -> bool:
    """By its suffix or its signature: scanners name their files IM0001, or by a UID."""
    if path.suffix.lower() in SUFFIXES:
        return True
    if not path.suffix[1:].isalpha() and path.name.upper() != "DICOMDIR" and os.path.isfile(path):  # noqa: PTH113 - no name can make this raise
        with suppress(OSError), path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    return False


def header(path: Path, pixels: bool = False) -> "Dataset":
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)


def patient(path: Path) -> str:
    """A digest of the patient's id, so that the id itself goes no further. Empty if unknown."""
    with suppress(Exception):  # of any kind, from a broken file, which is reported with its pixels
        if is_dicom(path) and (found := str(header(path).get("PatientID") or "").strip()):
            return hashlib.sha256(found.encode()).hexdigest()
    return ""


def properties(found: "Dataset") -> dict[str, str]:
    return {name: str(found.get(tag) or "").strip() for name, tag in PROPERTIES.items()}


def picture(path: Path, pixel_range: Range | None, most_pixels: int) -> Image.Image:
    """In 8 bits. A `pixel_range`, in the rescaled units, takes the place of the file's window."""
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

    file = header(path, pixels=True)
    if "Rows" not in file:
        raise ValueError("empty, or a DICOM file that holds no image")
    if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"a DICOM volume or clip of {frames} frames, of which debias takes one")
    if file.Rows * file.Columns > most_pixels:
        raise Image.DecompressionBombError
    for name in OPTIONAL:
        if name in file and file[name].is_empty:
            delattr(file, name)
    stored, kind = _pixels(file), file.PhotometricInterpretation
    if kind in GREYS:
        shares = _grey(stored, file, pixel_range)
        shares = 1 - shares if kind == GREYS[0] else shares
    elif kind == "PALETTE COLOR":
        colours = apply_color_lut(stored, file)
        shares = colours / np.iinfo(colours.dtype).max
    else:
        shares = stored / (2**file.BitsStored - 1)
    image = Image.fromarray(np.round(255 * shares.clip(0, 1)).astype(np.uint8))
    image.info[EXTREMES] = apply_modality_lut(np.array([stored.min(), stored.max()]), file)
    return image


def _pixels(file: "Dataset") -> np.ndarray:
    from pydicom.uid import ImplicitVRLittleEndian

    syntax = file.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian).value
    try:
        return file.pixel_array
    except (NotImplementedError, RuntimeError) as error:
        raise ValueError(f"a DICOM file whose {syntax.name} can't be decoded") from error


def _grey(stored: np.ndarray, file: "Dataset", pixel_range: Range | None) -> np.ndarray:
    """From 0 for the least value to 1 for the greatest."""
    from pydicom.pixels.processing import apply_modality_lut, apply_voi_lut

    if np.ravel(file.get("WindowWidth", 0))[0] <= 0:
        file.WindowWidth = None
    values = apply_modality_lut(stored, file)
    if pixel_range is None and stored.dtype.kind == "f":
        raise ValueError("a DICOM file of floats, whose scale --pixel-range must give")
    low, high = pixel_range or _range(file)
    if pixel_range is None:
        if tables := file.get("VOILUTSequence"):
            values, (low, high) = np.round(values).astype(np.int64), _range_of_table(tables[0])
        values = apply_voi_lut(values, file)
    return (values.astype(np.float32) - low) / (high - low)


def _range(file: "Dataset") -> Range:
    """What the stored bits can hold, once rescaled. A window's output spans the same."""
    from pydicom.pixels.processing import apply_modality_lut

    if tables := file.get("ModalityLUTSequence"):
        return _range_of_table(tables[0])
    least = -(2 ** (file.BitsStored - 1)) if file.PixelRepresentation else 0
    low, high = apply_modality_lut(np.array([least, least + 2**file.BitsStored - 1]), file)
    return float(low), float(high)


def _range_of_table(table: Any) -> Range:
    return 0, 2 ** table.LUTDescriptor[2] - 1

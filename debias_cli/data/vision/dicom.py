"""Reading DICOM files: the picture as a viewer shows it, and a few fields of the header."""

import hashlib
import logging
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from debias_cli.data.file_kinds import is_dicom
from debias_cli.data.vision import dicom_decoder, dicom_display
from debias_cli.data.vision.pixel_scale import EXTREMES, Range

if TYPE_CHECKING:
    from pydicom import Dataset

PROPERTIES = {"maker": "Manufacturer", "view": "ViewPosition", "site": "InstitutionName"}

# pydicom's warnings are silenced because they quote the header's values.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").propagate = False


def header(path: Path, pixels: bool = False) -> "Dataset":
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)


def patient(path: Path) -> str:
    """Return a hash of the patient's id, so that the id itself isn't exposed, or "" if unknown."""
    with suppress(Exception):  # a broken file is reported later, when its pixels are read
        if is_dicom(path) and (found := str(header(path).get("PatientID") or "").strip()):
            return hashlib.sha256(found.encode()).hexdigest()
    return ""


def properties(found: "Dataset") -> dict[str, str]:
    return {name: str(found.get(tag) or "").strip() for name, tag in PROPERTIES.items()}


def picture(path: Path, pixel_range: Range | None, most_pixels: int) -> Image.Image:
    """Return the picture in 8 bits. `pixel_range`, in rescaled units, overrides the window."""
    file = header(path, pixels=True)
    if "Rows" not in file:
        raise ValueError("the file is empty, or is a DICOM file that holds no image")
    if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(
            f"the file is a DICOM volume or clip of {frames} frames, and debias reads only single "
            "images"
        )
    if file.Rows * file.Columns > most_pixels:
        raise Image.DecompressionBombError
    stored = _stored(path, file)
    dicom_display.adopt_functional_groups(file)
    shares = np.nan_to_num(dicom_display.brightness(stored, file, pixel_range))
    image = Image.fromarray(np.round(255 * shares.clip(0, 1)).astype(np.uint8))
    image.info[EXTREMES] = dicom_display.rescaled(np.array([stored.min(), stored.max()]), file)
    return image


def _stored(path: Path, file: "Dataset") -> np.ndarray:
    from pydicom import uid

    if not file.file_meta.get("TransferSyntaxUID"):
        is_big_endian = file.original_encoding[1] is False
        plain = uid.ExplicitVRBigEndian if is_big_endian else uid.ImplicitVRLittleEndian
        file.file_meta.TransferSyntaxUID = plain
    if (syntax := file.file_meta.TransferSyntaxUID) in uid.UncompressedTransferSyntaxes:
        return file.pixel_array
    if (stored := dicom_decoder.decode(path, file.Rows * file.Columns)) is None:
        raise ValueError(f"the DICOM file's {syntax.name} data is damaged, or can't be decoded")
    return stored

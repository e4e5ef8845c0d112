"""Telling by its name or its first bytes whether a file is an input. Nothing is decoded."""

import os
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
NO_PREAMBLE = rb"[\x02\x08]\x00..([A-Z]{2}|.\x00\x00\x00)|\x00\x08..[A-Z]{2}"
"""Older DICOM files start directly with a tag of group 2 or 8, and then its type or its length."""
DICOM_SIGNATURE = rb".{128}DICM|" + NO_PREAMBLE


def is_dicom(path: Path) -> bool:
    """Recognise DICOM by suffix or by signature, since scanners use names like IM0001 or a UID."""
    if path.suffix.lower() in DICOM_SUFFIXES:
        return True
    if not path.suffix[1:].isalpha() and path.name.upper() != "DICOMDIR" and os.path.isfile(path):  # noqa: PTH113 - no name can make this raise
        with suppress(OSError), path.open("rb") as file:
            return bool(re.match(DICOM_SIGNATURE, file.read(132), re.DOTALL))
    return False


IMAGE_NAME = re.compile(
    r".+\.(a?png|avif|bmp|dib|gif|j2k|jfif|jp[2ex]|jpe?g|mpo|p[bgnp]m|pcx|qoi|tga|tiff?|webp)", re.I
)
HAS_HEIC = find_spec("pillow_heif") is not None
ORIGINALS = (*DICOM_SUFFIXES, *(".heic", ".heif") * HAS_HEIC)
"""Formats that users convert from, and often leave beside the result."""
UNDECODED = re.compile(r".+\.(hei[cf]|jxl|exr|nii|cr[23]|nef|arw|dng|sv[gs])", re.I)
"""The names of image files in formats that may need converting before they can be read."""


def is_image(name: str) -> bool:
    return bool(IMAGE_NAME.fullmatch(name)) or name.lower().endswith(ORIGINALS)


def holds_image(folder: Path, path: str) -> bool:
    return is_image(path) or is_dicom(folder / path)

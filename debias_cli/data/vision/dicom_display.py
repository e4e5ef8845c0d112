"""Converting a DICOM file's stored values to what a viewer shows, by rescaling and windowing."""

from typing import TYPE_CHECKING, Any

import numpy as np

from debias_cli.data.vision.pixel_scale import Range

if TYPE_CHECKING:
    from pydicom import Dataset

GREYS = ("MONOCHROME1", "MONOCHROME2")
WORD = 2**16


def adopt_functional_groups(file: "Dataset") -> None:
    """Move an enhanced file's rescale and window to where other files have them."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in (file.get(groups) or [])[:1]:
            for step in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for tags in (group.get(step) or [])[:1]:
                    file.update(tags)


def brightness(stored: np.ndarray, file: "Dataset", pixel_range: Range | None) -> np.ndarray:
    """Return each pixel's grey or colour, from 0 to 1.

    A `pixel_range`, in the rescaled units, takes the place of the file's window.
    """
    kind = file.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        return _coloured(stored, file)
    if kind not in GREYS:
        return stored / (2**file.BitsStored - 1)
    shares = _grey(stored, file, pixel_range)
    # A MONOCHROME1 file that also says INVERSE is saying the same thing twice.
    is_inverted = kind == GREYS[0] or file.get("PresentationLUTShape") == "INVERSE"
    return 1 - shares if is_inverted else shares


def rescaled(stored: np.ndarray, file: "Dataset") -> np.ndarray:
    """Convert stored values to the modality's units, such as Hounsfield's."""
    if table := _table(file, "ModalityLUTSequence"):
        return _looked_up(stored, _stored_range(file), table.LUTDescriptor, table.LUTData, file)[0]
    slope, intercept = _number(file, "RescaleSlope") or 1, _number(file, "RescaleIntercept") or 0
    return stored.astype(np.float64) * slope + intercept


def _grey(stored: np.ndarray, file: "Dataset", pixel_range: Range | None) -> np.ndarray:
    values = rescaled(stored, file)
    if pixel_range:
        return _between(values, *pixel_range)
    if table := _table(file, "VOILUTSequence"):
        shown, white = _looked_up(values, _range(file), table.LUTDescriptor, table.LUTData, file)
        return shown / white
    centre, width = _number(file, "WindowCenter"), _number(file, "WindowWidth") or 0
    if centre is not None and width > 0:
        return _windowed(values, centre, width, str(file.get("VOILUTFunction") or "").upper())
    if stored.dtype.kind == "f":
        raise ValueError(
            "the DICOM file holds floats with no window, so give their scale with --pixel-range"
        )
    return _between(values, *_range(file))


def _windowed(values: np.ndarray, centre: float, width: float, function: str) -> np.ndarray:
    """Apply a window, by one of the three functions in section C.11.2 of the DICOM standard."""
    if function == "SIGMOID":
        return 0.5 + np.tanh(2 * (values - centre) / width) / 2
    if function == "LINEAR_EXACT" or width <= 1:
        return (values - centre) / width + 0.5
    return (values - (centre - 0.5)) / (width - 1) + 0.5


def _between(values: np.ndarray, black: float, white: float) -> np.ndarray:
    return (values.astype(np.float32) - black) / (white - black)


def _coloured(stored: np.ndarray, file: "Dataset") -> np.ndarray:
    from pydicom.pixels.processing import apply_color_lut

    if "RedPaletteColorLookupTableData" not in file:  # the palette is stored in segments
        colours = apply_color_lut(stored, file)[..., :3]
        return colours / np.iinfo(colours.dtype).max
    descriptor = file.RedPaletteColorLookupTableDescriptor
    tables = [
        file.get(f"{colour}PaletteColorLookupTableData") for colour in ("Red", "Green", "Blue")
    ]
    channels, whites = zip(
        *(_looked_up(stored, _stored_range(file), descriptor, table, file) for table in tables),
        strict=True,
    )
    return np.stack(channels, axis=-1) / max(whites)


def _looked_up(
    values: np.ndarray, possible: Range, descriptor: Any, data: Any, file: "Dataset"
) -> tuple[np.ndarray, int]:
    """Map values in the range `possible` through a lookup table, and also return its white level.

    pydicom's own functions misread tables of 8 bits, and those that start below zero.
    """
    count, first = descriptor[0] % WORD or WORD, descriptor[1] % WORD
    word = np.dtype(">u2" if file.original_encoding[1] is False else "<u2")
    raw = data if isinstance(data, bytes) else np.ravel(data).astype(word).tobytes()
    # Entries of 8 bits are stored either two to a word, or one.
    entries = np.frombuffer(raw, word if len(raw) >= 2 * count else np.uint8)[:count]
    if len(entries) < count:
        raise ValueError("the DICOM file's lookup table is cut short")
    # A file with implicit VR doesn't say whether the first value has a sign.
    first = max(
        (first, first - WORD),
        key=lambda start: min(start + count, possible[1]) - max(start, possible[0]),
    )
    places = (np.round(values).astype(np.int64) - first).clip(0, count - 1)
    # Some files declare 8 bits for a table of 16, or the reverse.
    used = int(entries.max()).bit_length()
    bits = 16 if used > descriptor[2] else descriptor[2]
    return entries[places], 2 ** (8 if used == 8 and bits == 16 else bits) - 1


def _range(file: "Dataset") -> Range:
    """Return the range of values that the stored bits can hold, in rescaled units."""
    if table := _table(file, "ModalityLUTSequence"):
        return 0, 2 ** table.LUTDescriptor[2] - 1
    low, high = sorted(rescaled(np.array(_stored_range(file)), file).tolist())
    return low, high


def _stored_range(file: "Dataset") -> Range:
    least = -(2 ** (file.BitsStored - 1)) if file.PixelRepresentation else 0
    return least, least + 2**file.BitsStored - 1


def _table(file: "Dataset", sequence: str) -> "Dataset | None":
    """Return the sequence's first lookup table that has entries. Scanners leave some empty."""
    tables = file.get(sequence) or []
    return next((t for t in tables if t.get("LUTDescriptor") and t.get("LUTData")), None)


def _number(file: "Dataset", tag: str) -> float | None:
    """Return the tag's first value, or None if the tag is missing or empty."""
    value = file.get(tag)
    return None if value is None or value == "" else float(np.ravel(value)[0])

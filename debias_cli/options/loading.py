"""What the user says about MODEL and DATA, where the files themselves don't."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, cast

from debias_cli.errors import DebiasError, did_you_mean
from debias_cli.options.settings import NAMES, Options, flag

CROP_MODES = ("center", "squash", "border")
INTERPOLATIONS = ("bilinear", "bicubic", "nearest", "lanczos")
LARGEST_SIDE = 4096


class InputOptions(Options, total=False):
    """The settings, and what MODEL and DATA leave unsaid. Each is named after its option."""

    arch: str
    weights_key: str
    trust_pickle: bool
    classes: Sequence[str]
    keep_class_order: bool
    image_size: int | tuple[int, int]
    crop_pct: float
    crop_mode: str
    interpolation: str
    mean: Sequence[float]
    std: Sequence[float]
    feature_layer: str
    probe_layer: str
    images: str | PathLike[str]
    path_column: str
    label_column: str
    split_column: str
    skip_unreadable: bool


@dataclass(frozen=True)
class LoadOptions:
    arch: str | None = None
    weights_key: str | None = None
    trust_pickle: bool = False
    classes: tuple[str, ...] | None = None
    keep_class_order: bool = False
    image_size: tuple[int, int] | None = None
    crop_pct: float | None = None
    crop_mode: str | None = None
    interpolation: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    feature_layer: str | None = None
    probe_layer: str | None = None
    images: Path | None = None
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    skip_unreadable: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "LoadOptions":
        """Each value may be in its Python form, or as typed on a command line."""
        parsed = {}
        for name, value in given.items():
            if value is not None:
                parse, expected = _PARSERS.get(name, (_text, "text"))
                try:
                    parsed[name] = parse(value)
                except (TypeError, ValueError) as error:
                    raise DebiasError(f"{flag(name)} must be {expected}, not {value!r}.") from error
        return cls(**parsed)

    def preprocessing(self) -> dict[str, Any]:
        """Those of the preprocessing options that were given."""
        return {name: value for name in PREPROCESSING if (value := getattr(self, name)) is not None}


LOAD_OPTIONS = tuple(hint.name for hint in fields(LoadOptions))
PREPROCESSING = ("image_size", "crop_pct", "crop_mode", "interpolation", "mean", "std")


def separate(options: Mapping[str, Any]) -> tuple[LoadOptions, Options]:
    for key in options:
        if key not in (*LOAD_OPTIONS, *NAMES):
            raise DebiasError(f"No option {key!r}.{did_you_mean(key, (*LOAD_OPTIONS, *NAMES))}")
    load_options = LoadOptions.of(
        {key: value for key, value in options.items() if key in LOAD_OPTIONS}
    )
    return load_options, cast(
        Options, {key: value for key, value in options.items() if key in NAMES}
    )


def as_typed(values: Iterable[object]) -> str:
    """A list as an option takes it: with commas between, and quotes around a value that has one."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(values)
    return line.getvalue()


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _text(value: Any) -> str:
    _require(isinstance(value, str) and value.strip())
    return value.strip()


def _flag(value: Any) -> bool:
    _require(isinstance(value, bool))
    return value


def _choice(choices: tuple[str, ...], value: Any) -> str:
    _require(_text(value).lower() in choices)
    return _text(value).lower()


def _classes(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [name.strip() for name in next(csv.reader([value], skipinitialspace=True), [])]
    names = tuple(map(str, value))
    _require(names and all(names))
    return names


def _numbers(value: Any) -> tuple[float, ...]:
    if isinstance(value, str):
        value = re.split(r"[\s,;x×X]+", value.strip(" []()"))
    return (float(value),) if isinstance(value, int | float) else tuple(map(float, value))


def _size(value: Any) -> tuple[int, int]:
    sides = _numbers(value)
    _require(len(sides) in (1, 2) and all(s.is_integer() and 0 < s <= LARGEST_SIDE for s in sides))
    return int(sides[0]), int(sides[-1])


def _crop(value: Any) -> float:
    _require(0.1 <= float(value) <= 1.5)
    return float(value)


def _channels(low: float, value: Any) -> tuple[float, ...]:
    values = _numbers(value)
    _require(len(values) in (1, 3) and all(low <= number <= 1 for number in values))
    return values


_PER_CHANNEL = "one number or three, such as 0.5,0.5,0.5, for pixels that run from 0 to 1"
_PARSERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "classes": (_classes, "names with commas between them"),
    "image_size": (_size, f"a side or HEIGHTxWIDTH, of up to {LARGEST_SIDE} pixels"),
    "crop_pct": (_crop, "a fraction such as 0.875"),
    "crop_mode": (partial(_choice, CROP_MODES), f"one of {', '.join(CROP_MODES)}"),
    "interpolation": (partial(_choice, INTERPOLATIONS), f"one of {', '.join(INTERPOLATIONS)}"),
    "mean": (partial(_channels, 0), _PER_CHANNEL),
    "std": (partial(_channels, math.ulp(0)), f"above 0: {_PER_CHANNEL}"),
    "images": (lambda value: Path(value).expanduser(), "a folder"),
    **dict.fromkeys(("trust_pickle", "keep_class_order", "skip_unreadable"), (_flag, "a bool")),
}

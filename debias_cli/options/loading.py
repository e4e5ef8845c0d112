"""What the user says about MODEL and DATA, where the files themselves don't."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from debias_cli.options.declaration import Section, option

LARGEST_SIDE = 4096
_PER_CHANNEL = "one number or three, such as 0.5,0.5,0.5, for pixels that run from 0 to 1"
_SIZE = f"a side or HEIGHTxWIDTH, of up to {LARGEST_SIDE} pixels"


def _names(value: Any) -> Any:
    value = as_listed(value) if isinstance(value, str) else value
    return tuple(map(str, value)) if isinstance(value, Iterable) else value


def _numbers(value: Any) -> Any:
    if isinstance(value, str):
        value = re.split(r"[\s,;x×X]+", value.strip(" []()"))
    return tuple(value) if isinstance(value, Iterable) else (value,)


def _sides(value: Any) -> Any:
    return sides * 2 if len(sides := _numbers(value)) == 1 else sides


def _range(value: Any) -> Any:
    return (0, *ends) if len(ends := _numbers(value)) == 1 else ends


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError
    return ends


def _codec(name: str) -> str:
    try:
        " ".encode(name)
    except LookupError as error:
        raise ValueError from error
    return codecs.lookup(name).name


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Classes = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...], Field(min_length=1), BeforeValidator(_names)
]
Side = Annotated[int, Field(ge=1, le=LARGEST_SIDE, strict=False)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_sides)]
Crop = Annotated[float, Field(ge=0.1, le=1.5, strict=False)]
Level = Annotated[float, Field(ge=0, le=1, strict=False)]
Spread = Annotated[Level, Field(gt=0)]
Mean = Annotated[tuple[Level] | tuple[Level, Level, Level], BeforeValidator(_numbers)]
Std = Annotated[tuple[Spread] | tuple[Spread, Spread, Spread], BeforeValidator(_numbers)]
End = Annotated[float, Field(strict=False)]
Range = Annotated[tuple[End, End], BeforeValidator(_range), AfterValidator(_rising)]
Folder = Annotated[Path, Field(strict=False), AfterValidator(Path.expanduser)]


class OfModel(Section):
    panel = "Model"
    arch: Text | None = option(None, "A timm name, torchvision:NAME, or file.py:function.")
    base: Text | None = option(
        None, "The model that a peft adapter was trained on.", metavar="MODEL"
    )
    classes: Classes | None = option(
        None,
        "The names of the model's outputs, in order.",
        metavar="A,B",
        expects="names with commas between them",
    )
    multi_label: bool | None = option(
        None, "Whether each output is a yes or no of its own. By default, as the checkpoint says."
    )
    keep_class_order: bool = option(
        False, "Go on even if the model looks out of order or near chance."
    )
    weights_key: Text | None = option(None, "Which weights in the file, such as state_dict.")
    trust_pickle: bool = option(False, "Open a pickled model, which runs its code.")
    feature_layer: Text | None = option(None, "The layer whose output is the embedding.")
    probe_layer: Text | None = option(None, "The early layer that the probe reads.")


class OfImages(Section):
    panel = "Preprocessing, where it isn't the model's own"
    image_size: Size | None = option(
        None, "The input's side, or HEIGHTxWIDTH.", metavar="N", expects=_SIZE
    )
    crop_pct: Crop | None = option(
        None,
        "The share of the resized image that is kept.",
        metavar="F",
        expects="a fraction such as 0.875",
    )
    crop_mode: Literal["center", "squash", "border"] | None = option(
        None, "How an image is cut to shape"
    )
    interpolation: Literal["bilinear", "bicubic", "nearest", "lanczos"] | None = option(
        None, "How it is resized"
    )
    mean: Mean | None = option(
        None, "Subtracted from each channel, of 0 to 1.", metavar="A,B,C", expects=_PER_CHANNEL
    )
    std: Std | None = option(
        None,
        "What each channel is then divided by.",
        metavar="A,B,C",
        expects=f"above 0: {_PER_CHANNEL}",
    )
    bgr: bool | None = option(None, "Blue comes first, as in OpenCV, and in --mean and --std too.")


class OfData(Section):
    panel = "Data"
    images: Folder | None = option(
        None,
        "The folder that image paths start from.",
        metavar="DIR",
        shown="the table's",
        expects="a folder",
    )
    path_column: Text | None = option(None, "The column of image paths or ids.")
    label_column: Text | None = option(None, "The column of labels, or several, as A,B.")
    uncertain: Literal["ignore", "no", "yes"] | None = option(
        None, "Multi-label: what -1 means beside 0 and 1", shown="ignore"
    )
    blank: Literal["ignore", "no"] | None = option(
        None, "Multi-label: what an empty cell means", shown="ignore"
    )
    split_column: Text | None = option(None, "The column of splits.")
    subject_column: Text | None = option(
        None, "The column of patients or other subjects, whose rows stay in one split."
    )
    encoding: Annotated[Text, AfterValidator(_codec)] | None = option(
        None, "That of a table that isn't Unicode.", expects="a name such as windows-1251"
    )
    pixel_range: Range | None = option(
        None,
        "The values of black and white, in images of over 8 bits.",
        metavar="LOW,HIGH",
        expects="the values of black and white, such as 0,4095",
    )
    skip_unreadable: bool = option(False, "Leave out images that can't be read.")


class LoadOptions(OfModel, OfImages, OfData):
    """Each value may be in its Python form, or as typed on a command line."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        return super().of({name: value for name, value in given.items() if value is not None})

    def preprocessing(self) -> dict[str, Any]:
        """Those of the preprocessing options that were given."""
        return self.model_dump(include=set(OfImages.declared), exclude_none=True)


def as_listed(text: str) -> list[str]:
    return [
        name.strip()
        for name in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    ]


def as_typed(values: Iterable[object]) -> str:
    """A list as an option takes it: with commas between, and quotes around a value that has one."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(values)
    return line.getvalue()

"""The options that say how to load MODEL and read DATA, where their files don't record it."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from debias_cli.base.options.declaration import Section, option
from debias_cli.base.paths import user_path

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
Folder = Annotated[Path, Field(strict=False), AfterValidator(user_path)]


class OfModel(Section):
    panel = "Model"
    arch: Text | None = option(
        None,
        "The architecture of a state dict: a timm name, torchvision:NAME, or file.py:function for "
        "a function that returns your own model. Without it, debias looks for a timm or "
        "torchvision model that fits the weights.",
    )
    base: Text | None = option(
        None,
        "The base model of a LoRA or other peft adapter, if it isn't the one that the adapter "
        "names.",
        metavar="MODEL",
    )
    classes: Classes | None = option(
        None,
        "The class names, in the order of the model's outputs. Put a name that contains a comma "
        "in double quotes. In an audit or an evaluation, outputs that get the same name count as "
        "one class. A zero-shot SigLIP or CLIP model takes the names as its prompts.",
        metavar="A,B",
        expects="names with commas between them",
    )
    prompts: Classes | None = option(
        None,
        "For a zero-shot model, a phrase for each of --classes, if the names don't describe the "
        'pictures. Each completes the sentence "This is a photo of".',
        metavar="A,B",
        expects="phrases with commas between them",
    )
    multi_label: bool | None = option(
        None,
        "Whether each output is a separate yes-or-no answer. By default debias goes by what the "
        "checkpoint says.",
    )
    keep_class_order: bool = option(
        False,
        "Go on even if the class names seem to be in the wrong order, or the model's accuracy is "
        "near chance.",
    )
    weights_key: Text | None = option(
        None,
        "The entry or key prefix to load from a file that holds several sets of weights, such as "
        "state_dict. By default, EMA weights are preferred.",
    )
    trust_pickle: bool = option(
        False,
        "Load a whole model that was saved with torch.save(model). That runs code from the file, "
        "so use it only for files that you trust.",
    )
    feature_layer: Text | None = option(
        None,
        "The layer whose output, averaged over positions, is taken as an example's embedding. By "
        "default it is the input of the last layer.",
    )
    probe_layer: Text | None = option(
        None,
        "The early layer on which a weak linear classifier, the probe, is fitted to find examples "
        "that break a shortcut. By default it is a quarter of the way through the network.",
    )
    max_length: int | None = option(
        None,
        "For a text classifier, the number of tokens at which texts are truncated. Give the "
        "length that the model was trained with.",
        (),
        4,
        shown="the tokenizer's limit",
    )


class OfImages(Section):
    panel = "Preprocessing, if the checkpoint doesn't record it"
    image_size: Size | None = option(
        None,
        "The size of the model's input in pixels, such as 224, or HEIGHTxWIDTH.",
        metavar="N",
        expects=_SIZE,
    )
    crop_pct: Crop | None = option(
        None,
        "The input size divided by the size before cropping: 0.875 for Resize(256) and "
        "CenterCrop(224), or 1 for no crop.",
        metavar="F",
        expects="a fraction such as 0.875",
    )
    crop_mode: Literal["center", "squash", "border"] | None = option(
        None,
        "How an image gets the input's shape: center crops it, squash stretches it, and border "
        "pads it.",
    )
    interpolation: Literal["bilinear", "bicubic", "nearest", "lanczos"] | None = option(
        None, "The filter that resizes images"
    )
    mean: Mean | None = option(
        None,
        "The mean of Normalize(mean, std), for pixels that run from 0 to 1. Give one number or "
        "three.",
        metavar="A,B,C",
        expects=_PER_CHANNEL,
    )
    std: Std | None = option(
        None,
        "The std of Normalize(mean, std). Give one number or three.",
        metavar="A,B,C",
        expects=f"above 0: {_PER_CHANNEL}",
    )
    bgr: bool | None = option(
        None,
        "Whether the model takes its channels in OpenCV's order, with blue first. If so, give "
        "--mean and --std in that order too.",
    )


class OfData(Section):
    panel = "Data"
    images: Folder | None = option(
        None,
        "The folder that the table's image paths start from. For an existing run folder, it says "
        "where the images have moved to.",
        metavar="DIR",
        shown="near the table",
        expects="a folder",
    )
    path_column: Text | None = option(
        None,
        "The column of image paths, file names or ids. By default it is found by a name such as "
        "path, filename or image_id.",
    )
    text_column: Text | None = option(
        None,
        "For a text classifier, the column of texts, or two columns as A,B for pairs. By default "
        "it is found by a name such as text or sentence.",
    )
    label_column: Text | None = option(
        None,
        "The column of labels, or several one-hot or multi-label columns as A,B. By default it is "
        "found by a name such as label, class or target.",
    )
    uncertain: Literal["ignore", "no", "yes"] | None = option(
        None,
        "How to read -1 in a multi-label table that also has 0 and 1: ignore leaves that answer "
        "out, and no or yes counts it as such. In a table with no 0, it means no by default.",
        shown="ignore",
    )
    blank: Literal["ignore", "no"] | None = option(
        None,
        "How to read an empty cell in a multi-label table: ignore leaves that answer out, and no "
        "counts it as no. In a table with no 0 or -1, it means no by default.",
        shown="ignore",
    )
    split_column: Text | None = option(
        None,
        "The column that says train, val or test, or 0, 1 or 2. By default it is found by its "
        "name or its values.",
    )
    subject_column: Text | None = option(
        None,
        "The column that identifies the patient or other subject. A subject's examples stay in one "
        "split, and count as one observation in confidence intervals. By default it is found by a "
        "name such as patient_id.",
    )
    encoding: Annotated[Text, AfterValidator(_codec)] | None = option(
        None,
        "The encoding of tables and .txt files that aren't UTF-8 or UTF-16, such as windows-1252.",
        expects="a name such as windows-1251",
    )
    pixel_range: Range | None = option(
        None,
        "The pixel values of black and white in greyscale images of over 8 bits, such as 0,4095 "
        "for 12-bit data or -1000,400 for a CT window. Values outside the range are clipped.",
        metavar="LOW,HIGH",
        expects="the values of black and white, such as 0,4095",
    )
    unseen: bool = option(
        False,
        "Say that the model wasn't trained on DATA. Every row is then evidence, and the audit also "
        "tests attributes that go with no class in DATA.",
    )
    skip_unreadable: bool = option(
        False,
        "Leave out missing or damaged images, or empty texts, instead of stopping. A run folder "
        "lists them in skipped.csv.",
    )


class LoadOptions(OfModel, OfImages, OfData):
    """All the options for MODEL and DATA. Each takes a Python value, or text as it is typed."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        return super().of({name: value for name, value in given.items() if value is not None})

    def preprocessing(self) -> dict[str, Any]:
        """Return the preprocessing options that were given."""
        return self.model_dump(include=set(OfImages.declared), exclude_none=True)


def as_listed(text: str) -> list[str]:
    """Split an option's text at its commas, except those inside double quotes."""
    return [
        name.strip()
        for name in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    ]


def as_typed(values: Iterable[object]) -> str:
    """Join values with commas, and quote any that contains one. This undoes `as_listed`."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(values)
    return line.getvalue()

"""The options that say what MODEL and DATA don't, for every command that opens them."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, cast

import typer

from debias_cli.cli import options as o
from debias_cli.options.loading import LOAD_OPTIONS, InputOptions, as_typed
from debias_cli.options.settings import flag

_MODEL, _IMAGES = "Model", "Preprocessing, where it isn't the model's own"


def _text(text: str, metavar: str, panel: str) -> Any:
    return Annotated[str | None, o.option(text, metavar, panel)]


def _flag(name: str, text: str, panel: str) -> Any:
    return Annotated[bool | None, typer.Option(name, help=text, rich_help_panel=panel)]


_OPTIONS = {
    "arch": _text("A timm name, torchvision:NAME, or file.py:function.", "NAME", _MODEL),
    "classes": _text("The names of the model's outputs, in order.", "A,B", _MODEL),
    "keep_class_order": _flag(
        "--keep-class-order", "Go on even if another order fits far better.", _MODEL
    ),
    "weights_key": _text("Which weights in the file, such as state_dict.", "KEY", _MODEL),
    "trust_pickle": _flag("--trust-pickle", "Open a pickled model, which runs its code.", _MODEL),
    "feature_layer": _text("The layer whose output is the embedding.", "NAME", _MODEL),
    "probe_layer": _text("The early layer that the probe reads.", "NAME", _MODEL),
    "image_size": _text("The input's side, or HEIGHTxWIDTH.", "N", _IMAGES),
    "crop_pct": _text("The share of the resized image that is kept.", "F", _IMAGES),
    "crop_mode": _text("center, squash (no regard for shape) or border.", "MODE", _IMAGES),
    "interpolation": _text("bilinear, bicubic, nearest or lanczos.", "KIND", _IMAGES),
    "mean": _text("Subtracted from each channel, of 0 to 1.", "A,B,C", _IMAGES),
    "std": _text("What each channel is then divided by.", "A,B,C", _IMAGES),
    "images": o.Images,
    "path_column": _text("The column of image paths or ids.", "COL", o.DATA),
    "label_column": _text("The column of labels.", "COL", o.DATA),
    "split_column": _text("The column of splits.", "COL", o.DATA),
    "skip_unreadable": _flag("--skip-unreadable", "Leave out images that can't be read.", o.DATA),
}

OF_THE_MODEL = LOAD_OPTIONS[: LOAD_OPTIONS.index("images")]


def with_options(*but: str) -> Callable[[o.Command], o.Command]:
    return o.adding({name: kind for name, kind in _OPTIONS.items() if name not in but})


def given(context: typer.Context) -> InputOptions:
    typed = {
        name: value for name in LOAD_OPTIONS if (value := context.params.get(name)) is not None
    }
    return cast(InputOptions, {**o.given(context), **typed})


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """The same options, as they are typed."""
    words = []
    for name, value in options.items():
        words.append(flag(name))
        if value is not True:
            words.append(as_typed(value) if isinstance(value, list | tuple) else str(value))
    return words

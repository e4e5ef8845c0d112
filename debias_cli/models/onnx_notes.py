"""Reading the class names and the preprocessing from an ONNX file's metadata."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from debias_cli.base.options.loading import OfImages, as_listed
from debias_cli.base.spelling import bare
from debias_cli.models.model_format import names_in_order

PREPROCESSING = "preprocessing"
CLASS_KEYS = (
    "labelnames",
    "classnames",
    "classlabels",
    "classes",
    "labels",
    "names",
    "categories",
    "id2label",
    "label2id",
    "idxtoclass",
    "classtoidx",
)
"""The keys under which exporters store class names, in lower case and without punctuation."""


def class_names(notes: Mapping[str, str]) -> list[str] | None:
    """Return the outputs' names, from a list, a mapping, or text with commas or line breaks."""
    spelt = {bare(key): text for key, text in notes.items()}
    for text in filter(None, map(spelt.get, CLASS_KEYS)):
        names = _parsed(text)
        if isinstance(names, Mapping):
            return names_in_order(names, len(names))
        if isinstance(names, list | tuple):
            return [str(name) for name in names]
        lines = text.strip().splitlines()
        if len(names := lines if len(lines) > 1 else as_listed(text)) > 1:
            return [name.strip() for name in names]
    return None


def preprocessing(notes: Mapping[str, str]) -> dict[str, Any]:
    """Return the preprocessing options that the file records, as debias writes them."""
    steps = _parsed(notes.get(PREPROCESSING, ""))
    if not isinstance(steps, Mapping):
        return {}
    return {name: value for name, value in steps.items() if name in OfImages.declared}


def _parsed(text: str) -> Any:
    """Return the value of JSON or of a Python literal, which Ultralytics writes, or else None."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(text)
    return None

"""Storing a value that is made of dataclasses and arrays in one file, without pickle."""

import hashlib
import io
import json
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter

ARRAY = "$array"
"""The key of the JSON object that stands for an array."""
DOCUMENT = "document"


def fingerprint(*parts: Any) -> str:
    """Return a short digest of plain values. Run folders store it, so it must never change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def packed(value: Any) -> bytes:
    """Return the value as a NumPy archive. An array that it refers to twice is stored once."""
    arrays: dict[int, tuple[str, np.ndarray]] = {}

    def plain(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            name, _ = arrays.setdefault(id(part), (str(len(arrays)), part))
            return {ARRAY: name}
        if is_dataclass(part):
            return {each.name: getattr(part, each.name) for each in fields(part)}
        return part.item()

    document = np.frombuffer(json.dumps([value], default=plain).encode(), np.uint8)
    entries: dict[str, Any] = {DOCUMENT: document, **dict(arrays.values())}
    np.savez_compressed(file := io.BytesIO(), **entries)
    return file.getvalue()


def unpacked(content: bytes, kind: Any) -> Any:
    """Return the value that was `packed`, as the type `kind`."""
    arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))

    def with_arrays(part: dict[str, Any]) -> Any:
        return arrays[part[ARRAY]] if part.keys() == {ARRAY} else part

    document = json.loads(arrays[DOCUMENT].tobytes(), object_hook=with_arrays)
    return _adapter(kind).validate_python(document)[0]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    """Return a validator of a list of one, since only a container takes a configuration."""
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))

"""Finding what a checkpoint records of its preprocessing or task, under any name, at any depth."""

import argparse
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.declaration import flag
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.spelling import bare
from debias_cli.data.vision.preprocessing import Preprocessing
from debias_cli.models.safe_pickle import Placeholder

log = logging.getLogger(__name__)

_OF = "(im|img|image|input|pixel|data|dataset|rgb|channel|norm|normali[sz](e|ation)|val|eval)?"
KEYS = {
    "mean": f"{_OF}means?",
    "std": f"{_OF}(stds?|stddev|stdev)",
    "image_size": "(im|img|image|input|(val|center)?crop)(size|sz|shape|res|resolution)|resolution",
    "crop_pct": "crop(pct|ratio|fraction)|resize(size)?",
    "crop_mode": "cropmode",
    "interpolation": "interpolation|resample",
    "": "(val|valid|eval|test|image)?(transforms?|preprocess|preprocessing|normalize)",
}
"""For each option, a pattern of the names that scripts give it. The last matches a transform."""
DEPTH = 8
"""How deep into a checkpoint's nested values the search goes."""
LONGEST = 40
"""The most characters of a recorded value that a warning shows."""


def likely_preprocessing(saved: Any) -> dict[str, Any]:
    """Return the size, mean and std that a checkpoint records, where its records agree.

    A mean or std with a single value is ignored, since it could be that of a score.
    """
    found: dict[str, set[Any]] = defaultdict(set)
    for _, key, value in _records(saved, "", set()):
        with suppress(DebiasError, TypeError, ValueError):
            if re.fullmatch(KEYS["image_size"], key) or key == "resizesize":
                size = LoadOptions.of({"image_size": np.ravel(value)[-2:].tolist()}).image_size
                found["resize" if key == "resizesize" else "image_size"].add(size)
            for name in ("mean", "std"):
                if re.fullmatch(KEYS[name], key) and np.size(value) == 3:
                    found[name].add(getattr(LoadOptions.of({name: _levels(value)}), name))
    found["image_size"] = found["image_size"] or found["resize"]
    return {n: found[n].pop() for n in ("image_size", "mean", "std") if len(found[n]) == 1}


def _levels(value: Any) -> list[float]:
    """Return a mean or a std on the scale of 0 to 1, dividing by 255 if any value is above 1."""
    levels = np.ravel(value).astype(float)
    return (levels / 255 if levels.max() > 1 else levels).round(6).tolist()


def warn_of_preprocessing(saved: Any, used: Preprocessing, options: LoadOptions) -> None:
    """Warn of recorded preprocessing that may differ from `used` and that no option overrides."""
    given, found = options.preprocessing(), {}
    for path, key, value in _records(saved, "", set()):
        name = next((name for name, keys in KEYS.items() if re.fullmatch(keys, key)), None)
        if name is None or name in given or _is_empty(value):
            continue
        if not (_agrees(name, value, used) if name else given or type(value) in (dict, bool)):
            shown = value.name.split(".")[-1] if isinstance(value, Placeholder) else repr(value)
            found[f"{path} = {' '.join(shown.split())[:LONGEST]}"] = name
    if found:
        log.warning(
            "The checkpoint records preprocessing that debias can't fully read: %s. Run debias "
            "inspect to see the preprocessing in use. If it differs, give %s.",
            listed(found, most=6),
            listed(map(flag, filter(None, dict.fromkeys(found.values()))))
            or "options such as --mean and --std",
        )


def says_multi_label(saved: Any) -> bool:
    for _, key, value in _records(saved, "", set()):
        if key in ("multilabel", "ismultilabel") and value is True:
            return True
        if (
            key in ("problemtype", "task", "tasktype")
            and isinstance(value, str)
            and bare(value).startswith("multilabel")
        ):
            return True
    return False


def _records(saved: Any, path: str, seen: set[int]) -> Iterator[tuple[str, str, Any]]:
    """Yield the path, normalised key and value of each nested entry, skipping state dicts."""
    if id(saved) in seen or path.count(".") > DEPTH:
        return
    seen.add(id(saved))
    kind = (
        saved.name
        if isinstance(saved, Placeholder)
        else f"{type(saved).__module__}.{type(saved).__name__}"
    )
    if kind.startswith("torchvision.transforms"):
        step, fields = (
            kind.split(".")[-1],
            saved.state if isinstance(saved, Placeholder) else vars(saved),
        )
        for key, value in fields.items() if isinstance(fields, Mapping) else ():
            if key in ("mean", "std", "size"):
                yield f"{path}.{step}.{key}", bare(step + key), value
            for inner in value if key == "transforms" and isinstance(value, list) else ():
                yield from _records(inner, path, seen)
        return
    if isinstance(saved, Placeholder):
        yield from _records(saved.state, path, seen)
    named = vars(saved) if isinstance(saved, argparse.Namespace) else saved
    if isinstance(named, Mapping) and not any(str(key).endswith(".weight") for key in named):
        for key, value in named.items():
            inner = f"{path}.{key}".lstrip(".")
            yield inner, bare(str(key)), value
            yield from _records(value, inner, seen)


def _is_empty(value: Any) -> bool:
    return value is None or (type(value) in (str, list, tuple, dict) and not value)


def _agrees(name: str, value: Any, used: Preprocessing) -> bool:
    if name == "image_size" and isinstance(value, list | tuple):
        value = value[-2:]
    try:
        value = _levels(value) if name in ("mean", "std") else value
        recorded = getattr(LoadOptions.of({name: value}), name)
    except (DebiasError, TypeError, ValueError):
        return False
    own = getattr(used, name)
    return recorded == own if isinstance(own, str) else np.allclose(recorded, own, atol=1e-3)

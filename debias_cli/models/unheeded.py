"""What a checkpoint records of its preprocessing or its task, in a form that isn't used."""

import argparse
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from debias_cli.errors import DebiasError, listed
from debias_cli.models.inert import Inert
from debias_cli.models.preprocessing import Preprocessing
from debias_cli.options.declaration import flag
from debias_cli.options.loading import LoadOptions
from debias_cli.spelling import bare

log = logging.getLogger(__name__)

_OF = "(im|img|image|input|pixel|data|dataset|rgb|channel|norm|normali[sz](e|ation)|val|eval)?"
KEYS = {
    "mean": f"{_OF}means?",
    "std": f"{_OF}(stds?|stddev|stdev)",
    "image_size": "(im|img|image|input|crop|valcrop)(size|sz|shape|res|resolution)|resolution",
    "crop_pct": "crop(pct|ratio|fraction)|resize(size)?",
    "crop_mode": "cropmode",
    "interpolation": "interpolation|resample",
    "": "(val|valid|eval|test|image)?(transforms?|preprocess|preprocessing|normalize)",
}
"""By option, the names that scripts give it. The last is for a whole transform."""
DEPTH, LONGEST = 8, 40


def warn_of_preprocessing(saved: Any, used: Preprocessing, options: LoadOptions) -> None:
    """Of each record that no option overrides, and that isn't known to agree with what is used."""
    given, found = options.preprocessing(), {}
    for path, key, value in _records(saved, "", set()):
        name = next((name for name, keys in KEYS.items() if re.fullmatch(keys, key)), None)
        if name is None or name in given or _is_empty(value):
            continue
        if not (_agrees(name, value, used) if name else given or type(value) in (dict, bool)):
            shown = value.name.split(".")[-1] if isinstance(value, Inert) else repr(value)
            found[f"{path} = {' '.join(shown.split())[:LONGEST]}"] = name
    if found:
        log.warning(
            "The checkpoint records preprocessing in a form that debias doesn't use: %s. If it "
            "differs from what debias inspect shows, give %s.",
            listed(found, most=6),
            listed(map(flag, filter(None, dict.fromkeys(found.values())))) or "--mean and the like",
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
    """Each named value at any depth, but for a state dict's."""
    if id(saved) in seen or path.count(".") > DEPTH:
        return
    seen.add(id(saved))
    if isinstance(saved, Inert):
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
        recorded = getattr(LoadOptions.of({name: value}), name)
    except DebiasError:
        return False
    own = getattr(used, name)
    return recorded == own if isinstance(own, str) else np.allclose(recorded, own, atol=1e-3)

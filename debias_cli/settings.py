"""Every setting, with its default and its valid range."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypedDict, get_args

from debias_cli.errors import DebiasError, did_you_mean

AUTO = "auto"
AUGMENTATIONS = ("none", "warp", "flip")


class Options(TypedDict, total=False):
    """The settings as keyword arguments. Each is named after its command-line option."""

    seed: int
    batch_size: int
    k: int
    sparsity: float
    steps: int
    mask_lr: float
    beta: float
    temperature: float
    finetune_steps: int
    finetune_lr: float
    augment: str
    device: str
    workers: int


def _between(default: float | None, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class Settings:
    """Options with the defaults filled in. None stands for a default that depends on the job."""

    seed: int = _between(0, 0, 2**63 - 1)
    batch_size: int = _between(64, 1)
    k: int | None = _between(None, 2)
    sparsity: float = _between(0.5, 0, 0.99)
    steps: int = _between(200, 1)
    mask_lr: float = _between(0.02, 0)
    beta: float = _between(1.0, 0)
    temperature: float = _between(0.3, 0.001)
    finetune_steps: int = _between(40, 0)
    finetune_lr: float = _between(1e-4, 0)
    augment: str = field(default="warp", metadata={"choices": AUGMENTATIONS})
    device: str = AUTO
    workers: int | None = _between(None, 0, 256)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, option = getattr(self, setting.name), "--" + setting.name.replace("_", "-")
            kinds = get_args(setting.type) or (setting.type,)
            if float in kinds and type(value) is int:
                value = float(value)  # so that 1 and 1.0 are the same setting
                object.__setattr__(self, setting.name, value)
            if type(value) not in kinds:
                kind = {int: "a whole number", float: "a number", str: "text"}[kinds[0]]
                raise DebiasError(f"{option} must be {kind}, not {value!r}.")
            if value is not None:
                _check_allowed(option, value, setting.metadata)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        for key in options:
            if key not in NAMES:
                raise DebiasError(
                    f"No setting {key!r}. There are: {', '.join(NAMES)}.{did_you_mean(key, NAMES)}"
                )
        return cls(**options)


NAMES = tuple(setting.name for setting in fields(Settings))


def _check_allowed(option: str, value: Any, allowed: Mapping[str, Any]) -> None:
    if "choices" in allowed and value not in allowed["choices"]:
        raise DebiasError(
            f"{option} must be one of {', '.join(allowed['choices'])}, not {value!r}."
        )
    if "range" in allowed:
        low, high = allowed["range"]
        if not low <= value <= high or value == math.inf:
            span = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise DebiasError(f"{option} must be {span}, not {value!r}.")


def read_config(path: Path) -> dict[str, Any]:
    """The options in a TOML file, whose keys may be spelt with dashes or underscores."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        options = {key.lower().replace("-", "_"): value for key, value in table.items()}
        Settings.of(options)
    except OSError as error:
        raise DebiasError(f"Can't read {path}: {error.strerror}. Check --config.") from error
    except ValueError as error:
        raise DebiasError(
            f"{path} isn't TOML in UTF-8: {error}. Write lines such as: sparsity = 0.5"
        ) from error
    except DebiasError as error:
        raise DebiasError(f"In {path}: {error}") from error
    return options

"""Every setting, with its default and its valid range."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, TypedDict, get_args

from debias_cli.errors import DebiasError, did_you_mean

AUTO = "auto"
MIXES = ("surroundings", "colour", "style")
EFFORTS = {"standard": 1.0, "quick": 0.25, "thorough": 3.0}
"""What each multiplies a default number of steps by."""


class Options(TypedDict, total=False):
    """The settings as keyword arguments. Each is named after its command-line option."""

    seed: int
    batch_size: int
    effort: str
    max_accuracy_drop: float
    select_group: str | Sequence[str]
    k: int
    objective: str
    environment: str
    group: str | Sequence[str]
    penalty: float
    dro_step: float
    group_source: str
    task_set: str
    mask: str
    sparsity: float
    alpha: float
    steps: int
    mask_lr: float
    beta: float
    temperature: float
    sampling: str
    finetune_steps: int
    finetune_lr: float
    finetune_beta: float
    layers: str
    augment: str
    warp: float
    mix: str | Sequence[str]
    precision: str
    eta: float
    minority_share: float
    trim: float
    upweight: float
    l1: float
    gamma: float
    anchor: float
    device: str
    workers: int


def _between(default: float | None, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def _one_of(*choices: str) -> Any:
    """The first is the default."""
    return field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True)
class Settings:
    """Options with the defaults filled in. None stands for a default that depends on the job.

    A method may have defaults of its own: see `Method.settings`.
    """

    seed: int = _between(0, 0, 2**63 - 1)
    batch_size: int = _between(64, 1)
    effort: str = _one_of(*EFFORTS)
    max_accuracy_drop: float | None = _between(None, 0, 1)
    select_group: list[str] = field(default_factory=list)
    k: int | None = _between(None, 2)
    objective: str = _one_of("erm", "irm", "rex", "dro")
    environment: str | None = None
    group: list[str] = field(default_factory=list)
    penalty: float = _between(0.0, 0)
    dro_step: float = _between(0.01, 0, 100)
    group_source: str = _one_of("clusters", "probe", "errors", "true")
    task_set: str = _one_of("all", "tenth")
    mask: str = _one_of("threshold", "sensitivity", "gumbel", "none")
    sparsity: float = _between(0.5, 0, 0.99)
    alpha: float | None = _between(None, 0)
    steps: int = _between(200, 1)
    mask_lr: float = _between(0.02, 0)
    beta: float = _between(1.0, 0)
    temperature: float = _between(0.3, 0.001)
    sampling: str = _one_of("prusc", "other-class", "supcon", "dcwp")
    finetune_steps: int = _between(40, 0)
    finetune_lr: float | None = _between(None, 0)
    finetune_beta: float = _between(0.0, 0)
    layers: str = _one_of("all", "head")
    augment: str = _one_of("warp", "flip", "none")
    warp: float = _between(1.0, 0, 5)
    mix: list[str] = field(default_factory=list)
    precision: str = _one_of(AUTO, "float32")
    eta: float = _between(0.03, 0)
    minority_share: float | None = _between(None, 0, 0.5)
    trim: float = _between(0.001, 0, 0.99)
    upweight: float | None = _between(None, 1, 10**6)
    l1: float = _between(0.0001, 0)
    gamma: float = _between(2.0, 0, 100)
    anchor: float = _between(0.01, 0)
    device: str = AUTO
    workers: int | None = _between(None, 0, 256)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            read = {"group": _names, "select_group": _names, "mix": _mixes}.get(setting.name)
            object.__setattr__(self, setting.name, (read or _checked)(setting, value))

    @property
    def allow_bf16(self) -> bool:
        """Whether bfloat16 may be used."""
        return self.precision == AUTO

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        for key in options:
            if key not in NAMES:
                raise DebiasError(
                    f"No setting {key!r}. There are: {', '.join(NAMES)}.{did_you_mean(key, NAMES)}"
                )
        return cls(**options)


NAMES = tuple(setting.name for setting in fields(Settings))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _names(setting: Field[Any], value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise DebiasError(f"{flag(setting.name)} must be a name, or a list of them, not {value!r}.")
    return list(dict.fromkeys(names))


def _mixes(setting: Field[Any], value: Any) -> list[str]:
    typed = ",".join(_names(setting, value)).lower().replace("color", "colour")
    kinds = set(typed.replace(",", " ").split())
    if kinds != {"none"} and not kinds <= {*MIXES}:
        raise DebiasError(f"--mix must be none, or some of {', '.join(MIXES)}, not {value!r}.")
    return [kind for kind in MIXES if kind in kinds]


def _checked(setting: Field[Any], value: Any) -> Any:
    """The value in its one spelling, so that 1 and 1.0, or IRM and irm, are the same setting."""
    option, allowed = flag(setting.name), setting.metadata
    kinds = get_args(setting.type) or (setting.type,)
    if float in kinds and type(value) is int:
        value = float(value)
    if "choices" in allowed:
        if (choice := str(value).strip().lower()) not in allowed["choices"]:
            raise DebiasError(
                f"{option} must be one of {', '.join(allowed['choices'])}, not {value!r}."
            )
        return choice
    if type(value) not in kinds:
        kind = {int: "a whole number", float: "a number", str: "text"}[kinds[0]]
        raise DebiasError(f"{option} must be {kind}, not {value!r}.")
    if "range" in allowed and value is not None:
        low, high = allowed["range"]
        if not low <= value <= high or value == math.inf:
            span = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise DebiasError(f"{option} must be {span}, not {value!r}.")
    return value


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

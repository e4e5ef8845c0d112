"""Declaring an option once, to get its flag, config key, validation and entry in the manual."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from debias_cli.base.errors import DebiasError

EMBED, CLUSTER, AUDIT, TASKSET = ("embed",), ("cluster",), ("audit",), ("taskset",)
MASK, FINETUNE, TRAINING = ("mask",), ("finetune",), ("mask", "finetune")
KINDS: dict[Any, str] = {int: "a whole number", float: "a number", bool: "a bool"}
KINDS |= {list[str]: "a name, or a list of them"}
NOT_TEXT = ("int_type", "float_type", "bool_type")


class Option(NamedTuple):
    help: str
    stages: tuple[str, ...] = ()
    """The stages whose result depends on the option. They are redone when its value changes."""
    ge: float | None = None
    le: float | None = None
    unless: Callable[[Any], str | bool] = lambda _: False
    """Takes all the settings, and names any other that makes this option have no effect."""
    metavar: str = ""
    shown: str | None = None
    """How --help describes the default, if the field's own value would mislead."""
    expects: str = ""
    """How an error describes a valid value, if the type and the range aren't enough."""


def option(default: Any, *arguments: Any, **keywords: Any) -> Any:
    """Declare a field of a `Section`. The arguments after `default` are those of `Option`."""
    extra: Any = {"option": (declared := Option(*arguments, **keywords))}
    return Field(default, ge=declared.ge, le=declared.le, json_schema_extra=extra)


class Declaration(NamedTuple):
    option: Option
    kind: Any
    """The option's type, with None taken out of it."""
    default: Any
    panel: str | None

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()

    def expected(self, wrong_type: bool) -> str:
        low, high = self.option.ge, self.option.le
        if self.option.expects or self.choices:
            return self.option.expects or f"one of {', '.join(self.choices)}"
        if wrong_type or low is None:
            return KINDS.get(self.kind, "text")
        return f"at least {low}" if high is None else f"from {low} to {high}"


class Section(BaseModel):
    """A set of related options, which --help shows under the heading `panel`."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)
    panel: ClassVar[str | None] = None
    declared: ClassVar[dict[str, Declaration]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        cls.declared = {n: d for b in cls.__bases__ for n, d in vars(b)["declared"].items()}
        for name in [name for name in cls.model_fields if name not in cls.declared]:
            field: Any = cls.model_fields[name]
            kinds = get_args(field.annotation)
            kind = kinds[0] if type(None) in kinds else field.annotation
            cls.declared[name] = Declaration(
                field.json_schema_extra["option"], kind, field.default, cls.panel
            )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Validate the given options that this section declares, and ignore the others."""
        try:
            return cls.model_validate(dict(given))
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            expected = cls.declared[name].expected(fault["type"].endswith("_type"))
            quoted = isinstance(given[name], str) and fault["type"] in NOT_TEXT
            raise DebiasError(
                f"{flag(name)} must be {expected}, not {given[name]!r}."
                + " Write it without quotes." * quoted
            ) from error

    @property
    def given(self) -> dict[str, Any]:
        """The options that were set on purpose, and not left at their defaults."""
        return self.model_dump(exclude_unset=True)

    @field_validator("*", mode="before")
    @classmethod
    def _plain(cls, value: Any, info: ValidationInfo) -> Any:
        """Convert NumPy values to Python's, and put a choice in lower case."""
        value = value.tolist() if hasattr(value, "tolist") else value
        is_choice = cls.declared[str(info.field_name)].choices and value is not None
        return str(value).strip().lower() if is_choice else value


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")

"""Every option, the methods' own among them, and the checking of those that a user gives."""

from collections.abc import Collection, Mapping
from typing import Any, cast

from debias_cli.base.errors import DebiasError, did_you_mean
from debias_cli.methods.registry import METHODS
from debias_cli.options.keywords import Options
from debias_cli.options.loading import LoadOptions
from debias_cli.options.settings import Settings

_SCHEMAS: list[type[Settings]] = [*dict.fromkeys(method.schema for method in METHODS.values())]
SETTINGS = {name: each for schema in _SCHEMAS for name, each in schema.declared.items()}
OPTIONS = SETTINGS | LoadOptions.declared


def of_stage(stage: str) -> tuple[str, ...]:
    return tuple(name for name, each in SETTINGS.items() if stage in each.option.stages)


def checked(given: Mapping[str, Any]) -> Options:
    """These settings, each in its one spelling: 1 and 1.0, or IRM and irm, are the same."""
    _check_names(given, SETTINGS)
    parts = [schema.of(given).model_dump(exclude_unset=True) for schema in _SCHEMAS]
    return cast(Options, {name: value for part in parts for name, value in part.items()})


def separate(given: Mapping[str, Any]) -> tuple[LoadOptions, Options]:
    _check_names(given, OPTIONS)
    return LoadOptions.of(given), checked({n: v for n, v in given.items() if n in SETTINGS})




def _check_names(given: Mapping[str, Any], valid: Collection[str]) -> None:
    for key in given:
        if key not in valid:
            raise DebiasError(
                f"No setting {key!r}. There are: {', '.join(valid)}.{did_you_mean(key, valid)}"
            )

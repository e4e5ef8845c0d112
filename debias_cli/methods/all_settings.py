"""Collecting all the settings, including each method's own, and validating those a user gives."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import create_model

from debias_cli.base.errors import DebiasError, did_you_mean
from debias_cli.methods.registry import METHODS
from debias_cli.options.loading import LoadOptions
from debias_cli.options.settings import Settings

_OF_METHODS = dict.fromkeys(each.schema for each in METHODS.values() if each.schema is not Settings)
_ALL: type[Settings] = create_model("AllSettings", __base__=tuple(_OF_METHODS))
SETTINGS = _ALL.declared
OPTIONS = SETTINGS | LoadOptions.declared


def of_stage(stage: str) -> tuple[str, ...]:
    return tuple(name for name, each in SETTINGS.items() if stage in each.option.stages)


def checked(given: Mapping[str, Any]) -> Settings:
    """Validate these settings and normalise their spelling, so that IRM and irm are the same."""
    _check_names(given, SETTINGS)
    return _ALL.of(given)


def separate(given: Mapping[str, Any]) -> tuple[LoadOptions, Settings]:
    """Validate these options, and divide them into those for MODEL and DATA, and the rest."""
    _check_names(given, OPTIONS)
    return LoadOptions.of(given), _ALL.of(given)


def _check_names(given: Mapping[str, Any], valid: Collection[str]) -> None:
    for key in given:
        if key not in valid:
            raise DebiasError(
                f"No setting {key!r}. There are: {', '.join(valid)}.{did_you_mean(key, valid)}"
            )

"""Collecting all the settings, including each method's own, and validating those a user gives."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import create_model

from debias_cli.base.errors import DebiasError, did_you_mean
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.options.settings import Selecting, Settings
from debias_cli.training.methods.method import Method
from debias_cli.training.methods.registry import METHODS

_OF_METHODS = dict.fromkeys(each.schema for each in METHODS.values() if each.schema is not Settings)
_ALL: type[Settings] = create_model("AllSettings", __base__=tuple(_OF_METHODS))
SETTINGS = _ALL.declared
OPTIONS = SETTINGS | LoadOptions.declared


def of_stage(stage: str) -> tuple[str, ...]:
    return tuple(name for name, each in SETTINGS.items() if stage in each.option.stages)


DESIGN = {*of_stage("taskset")} - {"seed"}
"""The options that define a candidate. They don't carry over to a new task set, so that group
labels are used only when the user asks for them."""
CARRIED = {n for n, each in SETTINGS.items() if each.option.stages} - DESIGN - {*Selecting.declared}
"""The options that carry over from one command to the next."""
IDLE = {"pattern": "weights", "class_shift": "none", "erase": 0}
"""For each setting that adds an optional step, the value that leaves that step out."""


def in_effect(stage: str, settings: Settings, method: Method | None = None) -> dict[str, Any]:
    """Return the settings that have an effect on a stage, and so decide whether it is redone."""
    uses = method.uses(settings) if method else SETTINGS
    used = {name: getattr(settings, name) for name in of_stage(stage) if name in uses}
    return {name: value for name, value in used.items() if (name, value) not in IDLE.items()}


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

"""Reading options from the TOML file that --config names.

A config file is often shared or copied, so nothing in it may cause code to be run. The options
that do so have to be typed on the command line.
"""

from collections.abc import Mapping
from os.path import exists  # unlike Path.exists, it accepts any text, such as a very long name
from pathlib import Path
from typing import Any

from debias_cli.base.documents import from_toml
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.declaration import flag
from debias_cli.base.paths import user_path
from debias_cli.base.text_files import read_text
from debias_cli.training.methods.all_settings import separate

VAL = "val"
"""The option for separate validation data, which each command declares for itself."""
PATHS = ("images", VAL, "base", "encoder", "vocabulary", "review")
"""The options whose value can be a path."""


def read_config(path: Path, typed: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the file's options that the `typed` ones don't override."""
    table = _table(path)
    try:
        options = _validated(table)
        options = {name: value for name, value in options.items() if name not in typed}
        options |= {name: _located(options[name], path) for name in PATHS if name in options}
        _refuse_code(options, pickles_are_trusted=bool(typed.get("trust_pickle")))
    except DebiasError as error:
        raise DebiasError(f"In {path}: {error}") from error
    return options


def _table(path: Path) -> dict[str, Any]:
    """Parse the file, whose keys may be spelt with dashes or with underscores."""
    try:
        table = from_toml(read_text(path).replace("\xa0", " "))  # pasted no-break spaces
    except OSError as error:
        raise DebiasError(f"Can't read {path}: {error.strerror}. Check --config.") from error
    except ValueError as error:
        raise DebiasError(
            f"{path} isn't TOML: {error}. Write lines such as: sparsity = 0.5"
        ) from error
    return {key.lower().replace("-", "_"): value for key, value in table.items()}


def _validated(table: Mapping[str, Any]) -> dict[str, Any]:
    """Check every value, and leave out a switch such as `skip-unreadable = false` that is off."""
    declared = {name: value for name, value in table.items() if name != VAL}
    load_options, settings = separate(declared)
    options = load_options.model_dump(mode="json", exclude_defaults=True) | settings.given
    if VAL in table:
        if not isinstance(table[VAL], str) or not table[VAL].strip():
            raise DebiasError(f"{flag(VAL)} must be a path in quotes, not {table[VAL]!r}.")
        options[VAL] = table[VAL]
    return options


def _located(value: str, config: Path) -> str:
    """Prefer a path from the config file's folder. If nothing is there, keep the value as it is,
    since it may start from the working folder, or be a name on the Hugging Face Hub."""
    beside = config.parent / user_path(value)
    return str(beside) if value and exists(beside) else value  # noqa: PTH110


def _refuse_code(options: Mapping[str, Any], pickles_are_trusted: bool) -> None:
    from debias_cli.models.own_code import is_own  # imported here, since it brings in torch

    arch = options.get("arch", "")
    if options.get("trust_pickle"):
        raise _must_be_typed("trust_pickle", "lets a checkpoint run its code")
    if is_own(arch):
        raise _must_be_typed("arch", "names Python code to run")
    if pickles_are_trusted and exists(arch):  # noqa: PTH110
        raise _must_be_typed("arch", "names a file whose code --trust-pickle would run")
    if pickles_are_trusted and "base" in options:
        raise _must_be_typed("base", "names a model whose code --trust-pickle would run")


def _must_be_typed(name: str, reason: str) -> DebiasError:
    return DebiasError(
        f"{flag(name).lstrip('-')} {reason}, which a config file isn't allowed to do. Remove that "
        f"line, and give {flag(name)} on the command line."
    )

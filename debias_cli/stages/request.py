"""Which candidates a command is about."""

import re
from collections.abc import Collection, Sequence

from debias_cli.base.errors import DebiasError
from debias_cli.methods.method import Method
from debias_cli.methods.registry import AUTO_METHODS, METHODS, methods_named
from debias_cli.options.keywords import Options
from debias_cli.options.settings import AUTO, COLUMN, Settings
from debias_cli.selection.choice import ORIGINAL
from debias_cli.store.folder import RunFolder, Stage

Methods = str | Sequence[str]


def method_names(methods: Methods) -> list[str]:
    return [name.strip().lower() for name in ([methods] if isinstance(methods, str) else methods)]


def is_auto(methods: Methods, name: str | None) -> bool:
    names = method_names(methods)
    return AUTO in names or not (names or name)


def steered(methods: Methods, name: str | None, options: Options) -> Options:
    """Under `auto`, the columns of --group are shortcuts like any other. An objective that compares
    groups still has them too."""
    given = Settings.of(options)
    if not (given.group and {*method_names(methods)} <= {AUTO} and not name):
        return options
    shortcuts = [*given.shortcut, *(COLUMN + column for column in given.group)]
    compared = given.objective != "erm" and not given.environment
    return options | {
        "shortcut": list(dict.fromkeys(shortcuts)),
        "group": given.group if compared else [],
    }


def named(methods: Methods, name: str | None) -> dict[str, Method]:
    """The candidates of these methods, or of `auto` where none is given."""
    found = {m.name: m for given in method_names(methods) or [AUTO] for m in methods_named(given)}
    if name is None:
        return found
    if len(found) > 1:
        raise DebiasError("--name names one candidate. Give it with one --method, other than auto.")
    (method,) = found.values()
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
        raise DebiasError(
            f"{name!r} can't name a folder everywhere. Give a --name of up to 64 lower-case "
            "letters, digits, dots, dashes and underscores."
        )
    if name in {ORIGINAL, AUTO, *METHODS} - {method.name}:
        raise DebiasError(f"The name {name!r} is reserved. Give another --name.")
    return {name: method}


def rivals(chosen: Collection[str], auto: bool) -> dict[str, list[str]]:
    """In the order of training. Under `auto`, each of its methods races those before it."""
    racing = [method.name for method in AUTO_METHODS if auto and method.name in chosen]
    return {name: racing[:place] for place, name in enumerate(racing)} | {
        name: [] for name in chosen if name not in racing
    }


def ready(folder: RunFolder, stage: Stage, methods: Methods, name: str | None) -> dict[str, Method]:
    """Candidates that have been through `stage`: those asked for, or else all that have."""
    known = {candidate: METHODS[method] for candidate, method in folder.candidates().items()}
    if methods:
        chosen = named(methods, name)
    elif name is None:
        chosen = {c: m for c, m in known.items() if folder.is_done(stage, c)}
        chosen = chosen or known or named(AUTO, None)  # so that the error names what is missing
    elif name in known:
        chosen = {name: known[name]}
    else:
        chosen = {}
    for candidate, method in chosen.items():
        if known.get(candidate, method) is not method:
            raise DebiasError(
                f"The candidate {candidate} is of the method {known[candidate].name}, not "
                f"{method.name}. Leave out --method, or give another --name."
            )
    if name is not None and name not in known:
        raise DebiasError(
            f"{folder.path} has no candidate {name!r}. First run: debias taskset {folder.quoted} "
            f"--method METHOD --name NAME"
        )
    for candidate in chosen:
        folder.require(stage, candidate)
    return chosen

"""The files that `evaluate` and `audit` write on request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from debias_cli.errors import DebiasError

if TYPE_CHECKING:
    from debias_cli import Evaluation

STDOUT = Path("-")
BEGINNINGS = (
    b"### ",
    b'<?xml version="1.0" encoding="utf-8"?>\n<testsuites',
    b'"path","label","predicted"',
)


def checked(
    asked: Mapping[str, Path | None], as_json: bool, inputs: Sequence[PathLike[str] | str | None]
) -> dict[str, Path]:
    """Where each goes. A clash is refused now, not after the scoring."""
    targets = {
        kind: STDOUT if path in (STDOUT, Path("/dev/stdout")) else path.expanduser().resolve()
        for kind, path in asked.items()
        if path
    }
    places = [*targets.values(), *([STDOUT] if as_json else [])]
    given = [Path(path).expanduser().resolve() for path in inputs if path]
    for kind, path in targets.items():
        if places.count(path) > 1:
            raise DebiasError(f"Two outputs would go to {path}. Give --{kind} a file of its own.")
        if path == STDOUT or not path.exists():
            continue
        if not path.is_file():
            raise DebiasError(f"{path} isn't a plain file. Give --{kind} a file's name, or -.")
        if path in given or (any(map(path.is_relative_to, given)) and not _is_ours(path)):
            raise DebiasError(f"{path} is part of an input. Give --{kind} another file.")
    return targets


def _is_ours(path: Path) -> bool:
    """An earlier evaluation's output may lie in an input's folder, and may be replaced."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(100).startswith(BEGINNINGS)
    return False


def write(result: Evaluation, targets: Mapping[str, Path]) -> None:
    from debias_cli import files
    from debias_cli.report.junit import junit
    from debias_cli.report.markdown import markdown

    for kind, path in targets.items():
        if kind == "predictions":
            assert result.predictions is not None, "evaluate always gives them"
            content = files.as_csv(result.predictions)
        else:
            content = {"markdown": markdown, "junit": junit}[kind](result).encode()
        put(path, content)


def put(path: Path, content: bytes) -> None:
    from debias_cli import files

    if path == STDOUT:
        typer.echo(content, nl=False)
    else:
        files.write(path, content)

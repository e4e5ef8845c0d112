"""The files that `evaluate` and `audit` write on request."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from debias_cli.base.errors import DebiasError
from debias_cli.base.paths import user_path

if TYPE_CHECKING:
    from debias_cli import Evaluation

STDOUT = Path("-")
OUR_OUTPUTS = (
    rb"### .*?\n<!-- Written by debias\. -->\n",
    rb"### .*?\n\| figure \| by \|",
    rb"### .*?\n- Attributes checked, for ",
    rb'<\?xml [^>]*>\n<testsuites[^>]*>\s*<testsuite [^>]*name="debias evaluate"',
    rb"<!doctype html>\n.*?<title>debias evaluate: ",
    rb'"path","label","predicted","confidence","correct"',
)
"""How to recognise a file that debias wrote: any Markdown by its last line, an evaluation's and an
audit's Markdown from releases that lacked that line, JUnit XML, a page, and predictions."""
RECOGNISED_WITHIN = 2**20


def checked(
    asked: Mapping[str, Path | None], as_json: bool, inputs: Sequence[PathLike[str] | str | None]
) -> dict[str, Path]:
    """Return where each output goes. A bad place is refused now, and not after the scoring."""
    targets = {
        kind: STDOUT if path in (STDOUT, Path("/dev/stdout")) else user_path(path).resolve()
        for kind, path in asked.items()
        if path
    }
    places = [*targets.values(), *([STDOUT] if as_json else [])]
    given = [user_path(path).resolve() for path in inputs if path]
    for kind, path in targets.items():
        if places.count(path) > 1:
            raise DebiasError(f"Two outputs would go to {path}. Give --{kind} a file of its own.")
        if path in given and path.is_file():
            raise DebiasError(f"{path} is part of an input. Give --{kind} another file.")
        if path != STDOUT:
            _check_replaceable(path, f"--{kind}")
    return targets


def _check_replaceable(path: Path, option: str) -> None:
    """Only an empty file or an earlier output may be replaced, which protects every input too."""
    if not path.exists():
        return
    if not path.is_file():
        raise DebiasError(f"{path} isn't a plain file. Give {option} a file, or - for stdout.")
    with path.open("rb") as file:
        start = file.read(RECOGNISED_WITHIN)
    if start and not any(re.match(pattern, start, re.DOTALL) for pattern in OUR_OUTPUTS):
        raise DebiasError(
            f"{path} already exists and isn't an earlier output of debias, so it may be part of an "
            f"input. Give {option} another file, or delete this one."
        )


def write(result: Evaluation, targets: Mapping[str, Path]) -> None:
    from debias_cli.base import files
    from debias_cli.report.evaluation_page import evaluation_page
    from debias_cli.report.junit import junit
    from debias_cli.report.markdown import markdown

    for kind, path in targets.items():
        if kind == "predictions":
            assert result.predictions is not None, "evaluate always gives them"
            content = files.as_csv(result.predictions)
        else:
            writers = {"markdown": markdown, "junit": junit, "html": evaluation_page}
            content = writers[kind](result).encode()
        put(path, content)


def put(path: Path, content: bytes) -> None:
    from debias_cli.base import files

    if path == STDOUT:
        typer.echo(content, nl=False)
    else:
        _check_replaceable(path, "the option")  # the command itself may have written it meanwhile
        files.write(path, content)

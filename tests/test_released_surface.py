"""What programs may rely on, a fact a line. A release may add lines, and never drop or alter one.

To record a release: pytest tests/test_released_surface.py --basetemp DIR, and copy DIR's
surface.txt beside the others in fixtures/surfaces.
"""

import dataclasses
import inspect
import json
from pathlib import Path
from typing import get_args, get_type_hints, is_typeddict

import pytest
import typer
from support import evaluation, inspection, ok, report

import debias_cli
from debias_cli.cli.app import app

RELEASES = sorted((Path(__file__).parent / "fixtures/surfaces").glob("*.txt"))


def command_line():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        prefix = f"debias {name}".strip()
        arguments = [p.name for p in command.params if p.param_type_name == "argument"]
        yield f"{prefix}: arguments {arguments}"
        yield f"{prefix}: requires {[p.name for p in command.params if p.required]}"
        for option in (p for p in command.params if p.param_type_name == "option"):
            kind = "flag" if option.is_flag else "repeatable" if option.multiple else "value"
            for spelling in (*option.opts, *option.secondary_opts):
                yield f"{prefix} {spelling}: {kind}"


def function(name, value):
    parameters = inspect.signature(value).parameters.values()
    named = [p for p in parameters if p.kind != p.VAR_KEYWORD]
    yield f"{name}: requires {[p.name for p in named if p.default is p.empty]}"
    for index, each in enumerate(parameters):
        place = index if each.kind == each.POSITIONAL_OR_KEYWORD else each.kind.description
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"{name}({each.name}{default}): {place}"
    yield from result(f"{name}()", get_type_hints(value).get("return"))


def result(name, kind, within=()):
    """The attributes that can be reached from a value of that type."""
    for inner in get_args(kind):
        yield from result(name, inner, within)
    if dataclasses.is_dataclass(kind) and kind not in within:
        if kind.__name__ in debias_cli.__all__ and name != kind.__name__:
            yield f"{name}: {kind.__name__}"
            return
        fields = get_type_hints(kind)
        for member in {*fields, *(n for n in vars(kind) if not n.startswith("_"))}:
            yield f"{name}.{member}"
            yield from result(f"{name}.{member}", fields.get(member), (*within, kind))


def python_api():
    for name in debias_cli.__all__:
        yield name
        value = getattr(debias_cli, name)
        if is_typeddict(value):
            yield from (f"{name}[{key}]" for key in get_type_hints(value))
        elif inspect.isfunction(value):
            yield from function(name, value)
        elif dataclasses.is_dataclass(value):
            yield from result(name, value)
        else:
            for member, method in inspect.getmembers(value, inspect.isfunction):
                if member == "__init__" or not member.startswith("_"):
                    yield from function(f"{name}.{member}", method)


def json_keys(name, value):
    if isinstance(value, list):
        for item in value:
            yield from json_keys(f"{name}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{name}.{key}"
            yield from json_keys(f"{name}.{key}", item)


def documents(bed, run):
    gated = ("--group", "place", "--baseline", bed.model, "--min-accuracy", 0)
    printed = {
        "inspect --json": inspection(bed.model, bed.table),
        "evaluate --json": [evaluation(run, bed.table), evaluation(run, bed.table, *gated)],
        "compare --json": json.loads(ok("compare", run, "--json").stdout),
        "report.json": report(run) | {"objections": {}},  # whose keys depend on the scores
    }
    for name, document in printed.items():
        yield from json_keys(f"{name} ", document)


@pytest.fixture(scope="module")
def surface(bed, _finished, tmp_path_factory):
    lines = {*command_line(), *python_api(), *documents(bed, _finished)}
    (tmp_path_factory.getbasetemp() / "surface.txt").write_text("\n".join(sorted(lines)) + "\n")
    return lines


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_all_that_was_released_is_still_there(surface, release):
    released = set(release.read_text().splitlines())
    assert released
    assert not released - surface

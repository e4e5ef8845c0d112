from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated

import typer

import debias_cli
from debias_cli.cli import inputs, views
from debias_cli.cli import options as o
from debias_cli.cli.console import reporting, say

if TYPE_CHECKING:
    from debias_cli.evaluation.metrics import Group


@inputs.with_options("keep_class_order", "feature_layer", "probe_layer")
def evaluate(
    context: typer.Context,
    model: o.Model,
    data: o.Data,
    group: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="A column of true groups. Can be repeated."),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A model to compare with.")
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="train, val, test or all.", show_default="test"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    config: o.Config = None,
    batch_size: o.BatchSize = None,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Score a model: accuracy, each group's accuracy, and the worst group's."""
    with reporting() as progress:
        result = debias_cli.evaluate(
            model,
            data,
            groups=group or (),
            baseline=baseline,
            split=split,
            progress=progress,
            **inputs.given(context),
        )
        if as_json:
            typer.echo(json.dumps(result.to_dict(), indent=2))
            return
        show_groups(result)
        show_totals(result)
        if not result.groups:
            say("For the worst group's accuracy, name an attribute column with --group.")


def show_groups(result: debias_cli.Evaluation) -> None:
    """Every group, or every class where there are none. The worst is in bold."""
    groups, baseline = result.groups or result.classes, result.baseline
    before = (
        {_name(g): g.accuracy for g in (baseline.groups or baseline.classes)} if baseline else {}
    )
    rows = [
        (
            _name(group),
            f"{group.samples:,}",
            *([f"{before[_name(group)]:.1%}" if _name(group) in before else ""] if before else []),
            f"{group.accuracy:.1%}",
            "{:.1%} to {:.1%}".format(*group.interval),
        )
        for group in groups
    ]
    views.table(
        ["group" if result.groups else "class"],
        ["images", *(["baseline"] if before else []), "accuracy", "95% interval"],
        rows,
        bold=groups.index(_worst(groups)),
    )


def show_totals(
    result: debias_cli.Evaluation, headers: tuple[str, str] = ("baseline", "model")
) -> None:
    rows = []
    figures = {"accuracy": "accuracy", "worst group": "worst_group_accuracy", "zeros": "sparsity"}
    for title, field in figures.items():
        if (after := getattr(result, field)) is None:
            continue
        if result.baseline:
            before = getattr(result.baseline, field)
            rows.append([title, f"{before:.1%}", f"{after:.1%}", f"{100 * (after - before):+.1f}"])
        else:
            rows.append([title, f"{after:.1%}"])
    title = f"{result.samples:,} images, split {result.split}"
    views.table([title], [*headers, "points"] if result.baseline else headers[1:], rows)
    if result.groups:
        worst = _worst(result.groups)
        say(f"The worst group is {_name(worst)}: {worst.accuracy:.1%} of {worst.samples:,} images.")


def _worst(groups: list[Group]) -> Group:
    return min(groups, key=lambda group: group.accuracy)


def _name(group: Group) -> str:
    return ", ".join([group.label, *(f"{k}={v}" for k, v in group.attributes.items())])

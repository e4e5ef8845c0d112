from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import debias_cli
from debias_cli.base.errors import listed
from debias_cli.base.options.loading import LoadOptions
from debias_cli.cli import options as o
from debias_cli.cli import views
from debias_cli.cli.console import finish, reporting, say

if TYPE_CHECKING:
    from debias_cli.recipe.results import DataSummary, ModelSummary


@o.taking(*LoadOptions.declared, "seed", *o.MACHINE, but=("keep_class_order", "skip_unreadable"))
def inspect(
    context: typer.Context,
    model: o.Model,
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="A table, or a folder of class folders.")
    ] = None,
    val: o.Val = None,
    as_json: o.Json = False,
    config: o.Config = None,
) -> None:
    """Show how a model and its data would be read, without training anything."""
    with reporting() as progress:
        given = o.given(context)
        found = debias_cli.inspect(model, data, val=val, progress=progress, **given)
        if as_json:
            typer.echo(json.dumps(found.to_dict(), indent=2))
            return
        _show_model(found.model)
        again: dict[str, object] = {"val": val} if val else {}
        again |= {name: value for name, value in given.items() if name in LoadOptions.declared}
        if found.data:
            _show_data(found.data, found.model.multi_label)
            again |= {"skip_unreadable": True} if found.data.unreadable else {}
        finish(
            "Nothing was written.", "run", model, data or "DATA", "--out", "run", *o.as_flags(again)
        )


def _show_model(model: ModelSummary) -> None:
    stored = " and ".join(model.dtypes)
    facts = {
        "weights": f"{model.parameters:,} in {stored}; {model.sparsity:.1%} zeros",
        "head": model.head,
        "embedding": model.feature_layer or "the head's input",
        "early layer (--probe-layer)": model.probe_layer,
        f"{len(model.classes):,} {'labels' if model.multi_label else 'classes'}": listed(
            model.classes
        ),
        "inputs": views.preprocessing(model.preprocessing),
    }
    views.table(["architecture", f"{model.architecture} ({model.library})"], [], facts.items())


def _show_data(data: DataSummary, multi_label: bool) -> None:
    splits = list(data.counts.values())
    classes = [name for name in splits[0] if any(split[name] for split in splits)]
    rows = [
        [name, *(f"{split[name]:,}" for split in splits)] for name in classes[: views.MOST_ROWS]
    ]
    totals = [
        "all answers" if multi_label else "all",
        *(f"{sum(split.values()):,}" for split in splits),
    ]
    views.table(["class"], list(data.counts), [*rows, totals], bold=len(rows))
    views.rest(len(classes), "classes are in --json")

    say(f"Unreadable examples: {len(data.unreadable):,}", "yellow" if data.unreadable else "")
    for bad in data.unreadable[: views.MOST_ROWS]:
        say(f"  {bad.path}{f' (row {bad.row})' if bad.row else ''}: {bad.reason}")
    views.rest(len(data.unreadable), "are in --json")

    leaked = sum(len({copy.split for copy in copies}) > 1 for copies in data.duplicates)
    across = f", of which {leaked:,} are in more than one split" if leaked else ""
    say(f"Duplicate examples: {len(data.duplicates):,}{across}", "yellow" if leaked else "")
    for copies in data.duplicates[: views.MOST_ROWS]:
        say("  " + listed((f"{copy.path} ({copy.split})" for copy in copies), most=4))
    views.rest(len(data.duplicates), "are in --json")
    if data.accuracy is not None:
        say(f"Accuracy on a sample of {data.sampled:,} examples: {data.accuracy:.1%}", "bold")

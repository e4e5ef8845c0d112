import json
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

import debias_cli
from debias_cli.base.errors import DebiasError
from debias_cli.cli import options as o
from debias_cli.cli import outputs, views
from debias_cli.cli.console import exit_by_gates, reporting
from debias_cli.options.loading import LoadOptions
from debias_cli.options.settings import Auditing

_GATES, _OUTPUT = "Gates, as fractions; a failed one exits 3, and an inconclusive one 4", "Output"


def _gate(text: str) -> Any:
    return o.option(text, "F", _GATES)


def _thresholds(typed: list[str]) -> dict[str, float]:
    parts = [each.rpartition("=") for each in typed]
    try:
        return {label.strip(): float(value.replace(",", ".")) for label, _, value in parts}
    except ValueError as error:
        raise DebiasError(
            f"--threshold must be such as 0.3 or Edema=0.3, not {' '.join(typed)!r}. Repeat it "
            "for each label."
        ) from error


@o.taking(
    *LoadOptions.declared,
    "seed",
    *Auditing.declared,
    "shortcut",
    *o.MACHINE,
    but=("probe_layer",),
)
def evaluate(
    context: typer.Context,
    model: o.Model,
    data: o.Data,
    group: o.Group = None,
    cross: o.Cross = False,
    baseline: Annotated[str | None, o.option("A model to compare with.", "MODEL")] = None,
    split: o.Split = None,
    run: Annotated[Path | None, o.option("A run folder, whose probe infers groups.", "DIR")] = None,
    min_worst_group: Annotated[float | None, _gate("The worst group's least accuracy.")] = None,
    min_accuracy: Annotated[float | None, _gate("The least plain accuracy.")] = None,
    min_sparsity: Annotated[float | None, _gate("The least share of zeros.")] = None,
    max_worst_group_drop: Annotated[
        float | None, _gate("How far the worst group may fall below the baseline's.")
    ] = None,
    max_group_drop: Annotated[
        float | None, _gate("How far any class or group may fall below its own baseline.")
    ] = None,
    max_accuracy_drop: Annotated[
        float | None, _gate("How far the accuracy may fall below the baseline's.")
    ] = None,
    min_auroc: Annotated[float | None, _gate("Multi-label: the least AUROC of any label.")] = None,
    max_auroc_drop: Annotated[
        float | None, _gate("Multi-label: how far any label's AUROC may fall.")
    ] = None,
    threshold: Annotated[
        list[str] | None,
        o.option(
            "Multi-label: the probability above which it says yes. Can be repeated.",
            "[LABEL=]F",
            default=0.5,
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON document.", rich_help_panel=_OUTPUT)
    ] = False,
    markdown: Annotated[
        Path | None, o.option("Write Markdown; - for stdout.", "FILE", _OUTPUT)
    ] = None,
    junit: Annotated[
        Path | None, o.option("Write the gates as JUnit XML.", "FILE", _OUTPUT)
    ] = None,
    predictions: Annotated[
        Path | None, o.option("Write a CSV row for each image.", "FILE", _OUTPUT)
    ] = None,
    k: Annotated[int | None, o.option("The number of clusters, for their purity.", "N")] = None,
    config: o.Config = None,
) -> None:
    """Score a model by group, compare it with a baseline, and gate it."""
    with reporting() as progress:
        from debias_cli.evaluation.gates import GATES
        from debias_cli.report import tables

        asked = {"markdown": markdown, "junit": junit, "predictions": predictions}
        targets = outputs.checked(asked, as_json, [model, data, baseline, config])
        gates = {name: context.params[name.replace("-", "_")] for name in GATES}
        given = o.given(context)
        given.pop("max_accuracy_drop", None)  # here a gate, which no --config sets
        result = debias_cli.evaluate(
            model,
            data,
            groups=group or (),
            cross=cross,
            baseline=baseline,
            split=split,
            run=run,
            gates={name: limit for name, limit in gates.items() if limit is not None},
            thresholds=_thresholds(threshold or []),
            progress=progress,
            **given,
        )
        for note in tables.falls(result.falls):
            logging.getLogger(__name__).warning("%s", "".join(note))
        if as_json:
            typer.echo(json.dumps(result.to_dict(), indent=2))
        elif outputs.STDOUT not in targets.values():
            views.show_tables(tables.evaluation(result))
        outputs.write(result, targets)
    exit_by_gates(result.gates)

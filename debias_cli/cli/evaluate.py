import json
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

import debias_cli
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.options.settings import Auditing
from debias_cli.cli import options as o
from debias_cli.cli import outputs, views
from debias_cli.cli.console import exit_by_gates, reporting

_GATES, _OUTPUT = (
    "Gates (fractions such as 0.8; exit code 3 if one fails, 4 if inconclusive)",
    "Output",
)


def _gate(text: str) -> Any:
    return o.option(text, "F", _GATES)


def _thresholds(typed: list[str]) -> dict[str, float]:
    parts = [each.rpartition("=") for each in typed]
    try:
        return {label.strip(): float(value.replace(",", ".")) for label, _, value in parts}
    except ValueError as error:
        raise DebiasError(
            f"--threshold must be a probability, such as 0.3 or Edema=0.3, not "
            f"{' '.join(typed)!r}. Repeat the option for each label."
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
    baseline: Annotated[
        str | None, o.option("Another model to score on the same examples.", "MODEL")
    ] = None,
    split: o.Split = None,
    run: Annotated[
        Path | None, o.option("A run folder, used to estimate groups if DATA has none.", "DIR")
    ] = None,
    min_worst_group: Annotated[
        float | None, _gate("The lowest accuracy that any group may have.")
    ] = None,
    min_accuracy: Annotated[float | None, _gate("The lowest overall accuracy that passes.")] = None,
    min_sparsity: Annotated[
        float | None, _gate("The lowest share of pruned weights that passes.")
    ] = None,
    max_worst_group_drop: Annotated[
        float | None, _gate("How far the worst-group accuracy may fall below the baseline's.")
    ] = None,
    max_group_drop: Annotated[
        float | None,
        _gate("How far the accuracy of any class or group may fall below the baseline's."),
    ] = None,
    max_accuracy_drop: Annotated[
        float | None, _gate("How far the overall accuracy may fall below the baseline's.")
    ] = None,
    max_flip_rate: Annotated[
        float | None,
        _gate(
            "The largest share of right answers that may turn wrong when examples are edited to "
            "break a shortcut, beyond the share under a control edit."
        ),
    ] = None,
    min_auroc: Annotated[
        float | None, _gate("The lowest AUROC that any label of a multi-label model may have.")
    ] = None,
    max_auroc_drop: Annotated[
        float | None, _gate("How far any label's AUROC may fall below the baseline's.")
    ] = None,
    threshold: Annotated[
        list[str] | None,
        o.option(
            "The probability above which a multi-label model answers yes. Can be repeated.",
            "[LABEL=]F",
            default=0.5,
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON document.", rich_help_panel=_OUTPUT)
    ] = False,
    markdown: Annotated[
        Path | None, o.option("Write the result as Markdown. Give - for stdout.", "FILE", _OUTPUT)
    ] = None,
    junit: Annotated[
        Path | None, o.option("Write the gates as JUnit XML.", "FILE", _OUTPUT)
    ] = None,
    html: Annotated[
        Path | None,
        o.option("Write the result as a page, with pictures of what still flips.", "FILE", _OUTPUT),
    ] = None,
    predictions: Annotated[
        Path | None, o.option("Write each example's prediction to a CSV file.", "FILE", _OUTPUT)
    ] = None,
    k: Annotated[
        int | None, o.option("The number of k-means clusters for measuring cluster purity.", "N")
    ] = None,
    config: o.Config = None,
) -> None:
    """Measure a model's accuracy by group, compare it with a baseline, and check any gates."""
    with reporting() as progress:
        from debias_cli.evaluation.gates import GATES
        from debias_cli.report import scores

        asked = {"markdown": markdown, "junit": junit, "html": html, "predictions": predictions}
        given = o.given(context)
        inputs = model, data, baseline, config, given.get("review")
        targets = outputs.checked(asked, as_json, inputs)
        gates = {name: context.params[name.replace("-", "_")] for name in GATES}
        given.pop("max_accuracy_drop", None)  # it is a gate here, so --config must not set it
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
        if as_json or outputs.STDOUT in targets.values():  # the verdict isn't printed, so warn
            for note in scores.falls(result.falls):
                logging.getLogger(__name__).warning("%s", "".join(note))
        if as_json:
            typer.echo(json.dumps(result.to_dict(), indent=2))
        elif outputs.STDOUT not in targets.values():
            views.evaluation(result)
        outputs.write(result, targets)
    exit_by_gates(result.gates)

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

import debias_cli
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.options.settings import Auditing, Machine
from debias_cli.cli import options as o
from debias_cli.cli import outputs, views
from debias_cli.cli.console import exit_by_gates, finish, reporting, say


@o.taking(*LoadOptions.declared, *Auditing.declared, "shortcut", "seed", *Machine.declared)
def audit(
    context: typer.Context,
    model: o.Model,
    data: o.Data,
    out: Annotated[
        Path | None, o.option("The run folder to write. Its audit.html has examples.", "DIR")
    ] = None,
    group: Annotated[
        list[str] | None,
        o.option(
            "A column of DATA that you suspect of being a shortcut. Can be repeated.",
            "COL",
            Auditing.panel,
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        o.option(
            "Another checkpoint. The audit says which findings are new since then, and which have "
            "grown or gone.",
            "MODEL",
        ),
    ] = None,
    max_gap: Annotated[
        float | None,
        o.option(
            "The largest gap in accuracy that a shortcut may cause, such as 0.2. A larger gap "
            "exits with 3, and too few examples to tell exits with 4.",
            "F",
        ),
    ] = None,
    as_json: o.Json = False,
    markdown: Annotated[
        Path | None, o.option("Write the result as Markdown. Give - for stdout.", "FILE")
    ] = None,
    verbose: views.Verbose = False,
    val: o.Val = None,
    config: o.Config = None,
) -> None:
    """Say whether a model relies on a shortcut, and on which. This trains nothing."""
    with reporting() as progress:
        from debias_cli.report.findings import repair_options
        from debias_cli.report.markdown import audit_markdown

        given = o.given(context)
        inputs = model, baseline, data, val, config, given.get("vocabulary"), given.get("review")
        targets = outputs.checked({"markdown": markdown}, as_json, inputs)
        found = debias_cli.audit(
            model,
            data,
            out,
            val=val,
            baseline=baseline,
            max_gap=max_gap,
            progress=progress,
            **given,
        )
        again = {
            n: v
            for n, v in {"val": val, **given}.items()
            if v is not None and n in ("val", *LoadOptions.declared, *Auditing.declared)
        }
        start = ["prune", out] if out else ["run", model, data, "--out", "run", *o.as_flags(again)]
        command = [*map(str, start), *repair_options(found)]
        if as_json:
            typer.echo(json.dumps(found.to_dict(), indent=2))
        elif outputs.STDOUT not in targets.values():
            views.audit(found, verbose)
            where = (
                f"See the examples and review the findings in {found.report}, or with debias "
                "review."
                if out
                else "To see examples and to review the findings, add --out DIR."
            )
            finish(where, *command) if found.verdict == "shortcut" else say(where)
        for path in targets.values():
            outputs.put(path, audit_markdown(found, shlex.join(["debias", *command])).encode())
    exit_by_gates(found.gates)

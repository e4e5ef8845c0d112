from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import debias_cli
from debias_cli.base.options.keywords import Options
from debias_cli.base.options.settings import NO_ENCODER
from debias_cli.cli import options as o
from debias_cli.cli import views
from debias_cli.cli.console import finish, reporting, say


@o.taking("effort", "encoder", "seed", "device")
def demo(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path(
        "debias-demo"
    ),
    verbose: views.Verbose = False,
) -> None:
    """Train a biased model on digits, repair it, and test the repair. It needs no download."""
    with reporting() as progress:
        from debias_cli.cli import demo_files
        from debias_cli.report import scores
        from debias_cli.report.details import details

        given = Options(encoder=NO_ENCODER) | o.settings(context)
        say(demo_files.STORY)
        made = demo_files.build(out, given, progress)
        run = debias_cli.embed(made.model, made.table, made.run, progress=progress, **given)
        clustering = run.cluster(**given)
        found = run.audit(columns=False, **given)
        repair = run.prune(report=False, **given)
        result = debias_cli.evaluate(
            repair.path,
            made.table,
            groups=demo_files.ATTRIBUTE,
            baseline=made.model,
            progress=progress,
            **given,
        )
        say("The repair was never told the background, but the test below knows it.")
        say("")
        views.verdict(repair, result)
        if verbose:
            say("")
            views.overview(run.overview())
            views.clustering(clustering)
            views.audit(found, verbose)
            views.show_tables([*details(repair), *scores.tables(result)])
        repair = replace(
            repair, report=run.report(made.table, groups=demo_files.ATTRIBUTE, **given)
        )
        finish(views.where(repair), "run", "YOUR_MODEL", "YOUR_DATA.csv", "--out", "run")

"""The `debias` command."""

import io
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from debias_cli.cli import audit, compare, demo, evaluate, inspect, report, review, run, stages
from debias_cli.cli.console import failed
from debias_cli.cli.process import tune

app = typer.Typer(
    help="Find the shortcut that an image or text classifier has learned, and repair the "
    "model. No group labels are needed.",
    epilog="To see an example, run: debias demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    demo.demo,
    inspect.inspect,
    audit.audit,
    review.review,
    run.run,
    evaluate.evaluate,
    compare.compare,
    report.report,
):
    app.command()(command)
for stage in (stages.embed, stages.cluster, stages.prune):
    app.command(rich_help_panel="The stages of run, to do one at a time")(stage)
for step in (stages.taskset, stages.mask, stages.finetune, stages.export):
    app.command(rich_help_panel="The stages of prune, to do one at a time")(step)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"debias {version('debias-cli')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    tune()
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        from debias_cli.cli.torchrun import take_part

        take_part(_command)
    else:
        _command()


def _command() -> None:
    try:
        app(prog_name="debias")
    except OSError as error:  # in --help, say
        sys.exit(failed(error))

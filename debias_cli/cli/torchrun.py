"""The command as one of torchrun's processes."""

from collections.abc import Callable

import typer

from debias_cli.cli.console import reporting
from debias_cli.pipeline import crew


def take_part(command: Callable[[], None]) -> None:
    with crew.assembled() as team:
        if team.rank == 0:
            command()
            return
        try:
            with reporting(quiet=True):
                crew.serve()
        except typer.Exit as stop:
            raise SystemExit(stop.exit_code) from stop

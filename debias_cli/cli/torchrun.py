"""The command as one of torchrun's processes."""

from collections.abc import Callable

import typer

from debias_cli.cli.console import reporting
from debias_cli.training import distributed


def take_part(command: Callable[[], None]) -> None:
    with distributed.initialised() as processes:
        if processes.rank == 0:
            command()
            return
        try:
            with reporting(quiet=True):
                distributed.run_worker()
        except typer.Exit as stop:
            raise SystemExit(stop.exit_code) from stop

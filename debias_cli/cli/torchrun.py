"""Running the command as one of torchrun's processes."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress

import typer

from debias_cli.cli.console import reporting
from debias_cli.training import distributed


def take_part(command: Callable[[], None]) -> None:
    with distributed.initialised() as processes:
        code = _exit_code(command if processes.rank == 0 else _work)
        if not distributed.finish():
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError):
                    stream.flush()
            os._exit(code)
    sys.exit(code)


def _work() -> None:
    with reporting(quiet=True):
        distributed.run_worker()


def _exit_code(part: Callable[[], None]) -> int:
    try:
        part()
    except typer.Exit as stop:
        return stop.exit_code
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception:  # a bug, which must not leave the others waiting
        traceback.print_exc()
        return 1
    return 0

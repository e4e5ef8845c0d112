"""Printing. Results go to stdout, and progress, warnings and errors go to stderr."""

import logging
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING

import typer
from rich import progress as bars
from rich.console import Console, RenderableType
from rich.text import Text

from debias_cli.base.errors import DebiasError
from debias_cli.cli import interrupts
from debias_cli.report.text import visible

if TYPE_CHECKING:
    from debias_cli.evaluation.results import Gate

# Markup is off, so that brackets and colons in users' text stay text.
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)
stdout = Console(markup=False, emoji=False, highlight=False)
if not stderr.is_terminal:  # A log gets no colour, and room for wide tables.
    stdout = Console(markup=False, emoji=False, highlight=False, force_terminal=False, width=160)

BAD_INPUT = 2
GATE_FAILED = 3
INCONCLUSIVE = 4
INTERRUPTED = 130
LOG_EVERY_SECONDS = 15


def is_interactive() -> bool:
    """Return whether a person is there to read questions and to type answers."""
    return sys.stdin.isatty() and sys.stdout.isatty()


def plain(text: object, style: str = "") -> Text:
    return Text(visible(text), style)


def say(text: str, style: str = "") -> None:
    stdout.print(plain(text, style), soft_wrap=True)


def paragraph(text: str, heading: str = "", style: str = "bold") -> None:
    """Print prose after a heading. It wraps between words on a terminal, but not in a log."""
    parts = (plain(part, look) for part, look in ((heading, style), (text, "")) if part)
    stdout.print(Text(" ").join(parts), soft_wrap=not stdout.is_terminal)


def show(block: RenderableType) -> None:
    stdout.print(block)
    stdout.print()


def finish(result: str, *next_command: object) -> None:
    """Print the last line, which says where the result is and what to run next."""
    command = plain(shlex.join(map(str, ("debias", *next_command))), "bold cyan")
    stdout.print(plain(f"{result} Next: ") + command, soft_wrap=True)


class ProgressDisplay:
    """Shows a progress bar or, if stderr isn't a terminal, logs a line now and then."""

    def __init__(self) -> None:
        self.bar: bars.Progress | None = None
        self.started = self.logged = 0.0
        self.task, self.first = "", 0

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done == 0 or task != self.task:  # a task may go on from a save
            self._start(task, done, total, now)
        if done >= total:
            self.close()
            if now - self.started >= 1 or not stderr.is_terminal:
                _note(f"{task}: done in {_clock(now - self.started)}", "dim")
        elif self.bar:
            self.bar.update(self.bar.task_ids[0], completed=done)
        elif done > self.first and now - self.logged >= LOG_EVERY_SECONDS:
            self.logged, left = now, (now - self.started) * (total - done) / (done - self.first)
            _note(f"{task}: {done:,} of {total:,}, {_clock(left)} left")

    def close(self) -> None:
        if self.bar:
            self.bar.stop()
            self.bar = None

    def _start(self, task: str, done: int, total: int, now: float) -> None:
        self.close()
        self.task, self.first = task, done
        self.started = self.logged = now
        if stderr.is_terminal:
            self.bar = bars.Progress(
                bars.SpinnerColumn(),
                bars.TextColumn("{task.description}", markup=False),
                bars.BarColumn(),
                bars.MofNCompleteColumn(),
                bars.TimeRemainingColumn(compact=True),
                bars.TextColumn("left"),
                console=stderr,
                transient=True,
                redirect_stdout=False,
            )
            self.bar.add_task(task, total=total, completed=done)
            self.bar.start()


class _Notes(logging.Handler):
    """Prints each log message once, even if it is logged for several tables or models."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() in self.said:
            return
        self.said.add(record.getMessage())
        if record.levelno >= logging.WARNING:
            _note(f"Warning: {record.getMessage()}", "yellow")
        else:
            _note(record.getMessage(), "dim")


@contextmanager
def reporting(quiet: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """Show the library's progress and log messages, and turn its errors into exit codes.

    A `quiet` process prints only errors, since the process of rank 0 prints the rest.
    """
    log, notes, progress = logging.getLogger("debias_cli"), _Notes(), ProgressDisplay()
    level = log.level
    log.setLevel(logging.ERROR if quiet else logging.INFO)
    log.addHandler(notes)
    try:
        with interrupts.honoured() as check:

            def advance(task: str, done: int, total: int) -> None:
                check()
                progress(task, done, total)

            yield advance
    except DebiasError as error:
        _note(f"Error: {error}", "red")
        raise typer.Exit(BAD_INPUT) from error
    except OSError as error:
        raise typer.Exit(failed(error)) from error
    except KeyboardInterrupt as error:
        if not quiet:
            _note("Interrupted. Run the same command again to resume.")
        raise typer.Exit(INTERRUPTED) from error
    finally:
        progress.close()
        log.removeHandler(notes)
        log.setLevel(level)


def exit_by_gates(gates: "Sequence[Gate]") -> None:
    """Say why any gate is inconclusive, and exit with the code of the worst outcome."""
    for gate in gates:
        if gate.reason:
            _note(f"Inconclusive: --{gate.name}. {gate.reason}", "yellow")
    if any(gate.outcome == "failed" for gate in gates):
        raise typer.Exit(GATE_FAILED)
    if not all(gate.passed for gate in gates):
        raise typer.Exit(INCONCLUSIVE)


def failed(error: OSError) -> int:
    """Print the error and return the exit code. An error that names no file is about stdout."""
    _note(f"Error: Can't use {error.filename or 'stdout'}: {error.strerror or error}.", "red")
    if not error.filename:
        with suppress(OSError):
            sys.stdout.close()  # or Python would try again to flush it, as it exits
    return BAD_INPUT


def _note(text: str, style: str = "") -> None:
    stderr.print(plain(text, style), soft_wrap=True)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")

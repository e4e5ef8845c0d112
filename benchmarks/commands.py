"""The time of every command, through the command line and through Python. For Linux.

python benchmarks/commands.py --sources SOURCES --input few
python benchmarks/commands.py --sources SOURCES --input classes
python benchmarks/commands.py --sources SOURCES --input texts

The stages run in order, in a new folder and with an empty cache, so each time is that of its own
work. Each command pays for its imports, and in Python only the first call does.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from places import add_places
from speed import Cost, Inputs, debias

import debias_cli

INPUTS: dict[str, Callable[[Inputs], Path]] = {
    "few": lambda inputs: inputs.bed("waterbirds-500"),
    "classes": lambda inputs: inputs.bed("numbers"),
    "texts": lambda inputs: inputs.made("texts", None, 200_000),
}
STAGES = ("taskset", "mask", "finetune", "export", "report", "compare")
"""The commands that follow the audit, and take only the run folder."""


@contextmanager
def fresh_folder() -> Iterator[Path]:
    with TemporaryDirectory() as name:
        os.environ["DEBIAS_CACHE"] = str(Path(name) / "cache")
        yield Path(name) / "run"


def on_the_command_line(model: Path, data: Path) -> dict[str, Cost]:
    with fresh_folder() as out:
        commands = {
            "inspect": ("inspect", model, data),
            "embed": ("embed", model, data, "--out", out),
            "cluster": ("cluster", out),
            "audit": ("audit", model, data, "--out", out),
            "review": ("review", out),
            **{stage: (stage, out) for stage in STAGES},
            "evaluate": ("evaluate", out, data, "--split", "all"),
            "prune, again": ("prune", out),
        }
        costs = {name: debias(*words) for name, words in commands.items()}
    with fresh_folder() as out:
        return costs | {"run": debias("run", model, data, "--out", out)}


def in_python(model: Path, data: Path) -> dict[str, float]:
    seconds = {}

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds[name] = time.perf_counter() - start

    with fresh_folder() as out:
        with timed("inspect"):
            debias_cli.inspect(model, data)
        with timed("embed"):
            run = debias_cli.embed(model, data, out)
        for stage in ("cluster", "audit", *STAGES):
            with timed(stage):
                getattr(run, stage)()
        with timed("evaluate"):
            debias_cli.evaluate(out, data, split="all")
        with timed("prune, again"):
            run.prune()
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", choices=INPUTS, required=True)
    add_places(parser)
    given = parser.parse_args()
    bed = INPUTS[given.input](Inputs(given.sources, given.root))
    files = bed / "model", bed / "blind.csv"
    costs, calls = on_the_command_line(*files), in_python(*files)
    print("| command | seconds | share of a run | MB | seconds in Python |\n|---|--:|--:|--:|--:|")
    for name, cost in costs.items():
        share, call = cost.seconds / costs["run"].seconds, calls.get(name)
        cells = f"{cost.seconds:.1f} | {share:.0%} | {cost.megabytes:,.0f}"
        print(f"| {name} | {cells} | {'' if call is None else f'{call:.1f}'} |")

"""The default on many small tasks, each against the model that even data would have given.

python benchmarks/survey.py OUT --sources SOURCES --seeds 1 2
python benchmarks/survey.py OUT2 --sources SOURCES --controls
python benchmarks/survey.py OUT3 --sources SOURCES --data metadata.csv -- --group cue
python benchmarks/survey.py OUT4 --sources SOURCES --reviewed

One task's worst group has 50 to 200 rows and is noisy, so judge a change by the summary.
"""

import argparse
import json
import sys
import tomllib
from pathlib import Path
from typing import Any

import pandas as pd
from harness import by_group, debias, kept, logits_of, plain_timm, show
from make_beds import make, read_split
from places import add_places
from survey_tasks import CONTROL, TASKS

MODELS = ("checkpoint", "export", "even")


def by_cue(model: Path, bed: Path) -> pd.Series:
    """Return the accuracy in percent for each value of the cue, in the classes of a usual value."""
    rows, images, labels = read_split(bed, "test")
    hits = logits_of(plain_timm(model), images).argmax(dim=1) == labels
    return 100 * by_group(rows, hits.numpy(), ["usual", "cue"])


def simulated_review(bed: Path, run: Path) -> Path:
    """Stand in for a person, by sorting the examples that an audit asks about by their true cue."""
    cues = pd.read_csv(bed / "metadata.csv", dtype=str).set_index("path")["cue"]
    asked = tomllib.loads((run / "review.toml").read_text(encoding="utf-8"))["to_sort"]
    examples = [word for path in asked for word in ("--example", f"{cues[path]}={path}")]
    file = run.with_suffix(".toml")
    file.unlink(missing_ok=True)
    debias("review", run, "--sort", "cue", *examples, "--out", file)
    return file


def trial(name: str, seed: int, given: argparse.Namespace, options: list[str]) -> dict[str, Any]:
    """Repair a task or its control through the command line, unless OUT has the result."""
    names = name + CONTROL * given.controls, name + CONTROL
    bed, control = (make(each, seed, given.sources, given.root) for each in names)
    run = given.out / bed.name

    def measure() -> dict[str, Any]:
        inputs, auditing = [bed / "model", bed / given.data, "--out", run], 0.0
        if given.reviewed:
            auditing = debias("audit", *inputs)[1]
            inputs += ["--review", simulated_review(bed, run)]
        said, seconds = debias("run", *inputs, "--no-report", "--json", *options)
        seconds += auditing
        found = {"task": bed.name, "audit": json.loads(said)["audit_verdict"], "seconds": seconds}
        for role, home in zip(MODELS, (bed, run, control), strict=True):
            groups = by_cue(home / "model", bed)
            found |= {role: groups.min(), f"{role} mean": groups.mean()}
        return found

    return kept(run.with_suffix(".json"), measure)


def summarise(results: pd.DataFrame) -> None:
    cells = [
        [row["task"], row["audit"], *(f"{row[m]:.1f} ({row[f'{m} mean']:.1f})" for m in MODELS)]
        for _, row in results.iterrows()
    ]
    show("The worst group, and the mean over groups", ("task", "audit", *MODELS), cells)
    gain, loss = ((results[role] - results["checkpoint"]).sum() for role in ("export", "even"))
    change = results["export mean"] - results["checkpoint mean"]
    figures = {
        "share of the worst group's loss that is recovered": f"{gain / loss:.0%}" if loss else "",
        "change in the mean, on average": f"{change.mean():+.1f}",
        "change in the mean, at worst": f"{change.min():+.1f}",
        "audits that are clear": f"{(results['audit'] == 'clear').sum()} of {len(results)}",
        "CPU seconds of a run": f"{results['seconds'].mean():.0f}",
    }
    show("Summary", ("figure", "value"), figures.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Options after -- go to debias.")
    parser.add_argument("out", type=Path, help="keeps the results, so use a new one after a change")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=[*TASKS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--controls", action="store_true", help="repair the controls instead")
    parser.add_argument("--reviewed", action="store_true", help="sort 48 examples by their cue")
    parser.add_argument("--data", default="blind.csv", help="or train-only.csv, or metadata.csv")
    add_places(parser)
    cut = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    given, options = parser.parse_args(sys.argv[1:cut]), sys.argv[cut + 1 :]
    summarise(pd.DataFrame(trial(n, s, given, options) for s in given.seeds for n in given.tasks))

"""Every method at its defaults. Exits 1 if one costs over two points of mean accuracy.

python benchmarks/defaults.py --sources SOURCES
"""

import sys
from statistics import mean

from harness import cell, show
from trials import SHORTCUT, Trial, arguments, benches

from debias_cli.training.methods.registry import METHODS

MOST_LOST = 0.02
TRIALS: dict[str, Trial] = {
    "checkpoint": {},
    **{name: {"method": name} for name in METHODS},
    "dfr, true groups": {"method": "dfr", "group": SHORTCUT},
    "GroupDRO": {"method": "erm", "objective": "dro", "group": SHORTCUT},
}

if __name__ == "__main__":
    given, costly = arguments(__doc__, ("digits", "environments")), []
    for bed in given.beds:
        seeds = benches(bed, given)
        found = {name: [b.figures(trial) for b in seeds] for name, trial in TRIALS.items()}
        rows = []
        for name, runs in found.items():
            changes = [r["test"] - b.figures({})["test"] for r, b in zip(runs, seeds, strict=True)]
            figures = [cell(run[key] for run in runs) for key in ("worst", "test")]
            seconds = mean(run.get("seconds", 0) for run in runs)
            rows.append([name, *figures, f"{100 * min(changes):+.1f}", f"{seconds:.0f}"])
            if min(changes) < -MOST_LOST:
                costly.append(f"{name} on {bed}")
        show(bed, ("method", "worst group", "mean", "least gain in the mean", "seconds"), rows)
    sys.exit(f"Over two points lost: {', '.join(costly)}" if costly else 0)

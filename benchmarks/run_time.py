"""How long a whole run takes, stage by stage, beside making its bed and beside an earlier commit.

python benchmarks/run_time.py --sources SOURCES --bed celeba --seed 13
python benchmarks/run_time.py --sources SOURCES --bed smile-by-sex --command audit --against b45f074
"""

import argparse
import math
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import show
from make_beds import BEDS

SOURCE = Path(__file__).parents[1]
STAGES = {
    "samples.csv": "imports and embed",
    "clusters.csv": "cluster",
    "audit/images.safetensors": "the audit's encoder",
    "audit/groups.csv": "the rest of the audit",
    "candidates/*/mask.safetensors": "masks",
    "candidates/*/weights.safetensors": "fine-tuning {}",
    "report.json": "export and its checks",
    "report.html": "report",
}
"""Each stage, by a file that it ends with."""


def run_seconds(source: Path, verb: str, bed: Path, out: Path, limit: float | None = None) -> float:
    """Infinite if it is stopped at the limit."""
    command = [sys.executable, "-m", "debias_cli", verb, bed / "model", bed / "blind.csv"]
    start = time.monotonic()
    try:
        subprocess.run([*command, "--out", out], cwd=source, check=True, timeout=limit, stdout=2)
    except subprocess.TimeoutExpired:
        return math.inf
    return time.monotonic() - start


def profile(run: Path, start: float) -> Counter[str]:
    ends = [
        (file.stat().st_mtime, stage.format(file.parent.name))
        for pattern, stage in STAGES.items()
        for file in run.glob(pattern)
    ]
    seconds: Counter[str] = Counter()
    for end, stage in sorted(ends):
        seconds[stage], start = seconds[stage] + end - start, end
    return seconds


def making_seconds(name: str, seed: int, sources: Path, root: Path) -> float:
    """Write the bed and train its checkpoint."""
    script, start = SOURCE / "benchmarks/make_beds.py", time.monotonic()
    options = ["--seed", str(seed), "--sources", sources, "--root", root]
    subprocess.run([sys.executable, script, name, *options], check=True, stdout=2)
    return time.monotonic() - start


def check_out(commit: str, folder: Path) -> Path:
    archive = folder.with_suffix(".zip")
    subprocess.run(["git", "archive", "--output", archive, commit], cwd=SOURCE, check=True)
    shutil.unpack_archive(archive, folder)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bed", choices=BEDS, default="celeba")
    parser.add_argument("--seed", type=int, default=13)
    parser.add_argument("--command", choices=["run", "audit"], default="run")
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument(
        "--patience", type=float, help="stop that commit's run at this many times today's"
    )
    parser.add_argument("--sources", type=Path, required=True, help="as for make_beds.py")
    given = parser.parse_args()
    with TemporaryDirectory() as name:
        home = Path(name)
        others = {"making the bed": making_seconds(given.bed, given.seed, given.sources, home)}
        bed, start = home / f"{given.bed}-{given.seed}", time.time()
        whole = run_seconds(SOURCE, given.command, bed, home / "run")
        stages = profile(home / "run", start).items()
        rows = [[stage, f"{took:.0f}", f"{took / whole:.0%}"] for stage, took in stages]
        show(f"{bed.name}: {whole:.0f} s", ("stage", "seconds", "share"), rows)
        limit = given.patience and given.patience * whole
        if given.against:
            earlier = check_out(given.against, home / "earlier")
            others[given.against] = run_seconds(
                earlier, given.command, bed, home / "earlier-run", limit
            )
    rows = [
        [title, f"{took:.0f}", f"{whole / took:.2f}"]
        if math.isfinite(took)
        else [title, f"over {limit:.0f}", f"under {whole / limit:.2f}"]
        for title, took in others.items()
    ]
    show("The run against", ("", "seconds", "times as long"), rows)

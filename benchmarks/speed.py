"""Speed and memory, as ratios of things measured side by side. For Linux.

python benchmarks/speed.py --sources SOURCES
python benchmarks/speed.py --sources SOURCES --only start embed

It imports no torch, since a child process's peak memory counts from its parent's.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from places import add_places

HERE = Path(__file__).parent
Row = tuple[str, str, str]
"""What, against what, and the ratio."""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    printed: str


def python(*arguments: object) -> Cost:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=out, stderr=errors).pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0), errors.seek(0)
        if status:
            sys.exit(errors.read())
        return Cost(seconds, usage.ru_maxrss / 1024, out.read())


def debias(*arguments: object) -> Cost:
    return python("-m", "debias_cli", *arguments)


def part(*arguments: object) -> dict[str, float]:
    return json.loads(python(HERE / "speed_parts.py", *arguments).printed)


class Inputs:
    """The inputs that are timed. Each is made on its first use, in a process of its own."""

    def __init__(self, sources: Path, root: Path) -> None:
        self.sources, self.root, self.run = sources, root.resolve(), root / "speed" / "run"

    def bed(self, name: str) -> Path:
        if not (self.root / f"{name}-1/model/config.json").exists():
            places = "--sources", self.sources, "--root", self.root
            python(HERE / "make_beds.py", name, "--seed", 1, *places)
        return self.root / f"{name}-1"

    def made(self, kind: str, bed: str | None, rows: int) -> Path:
        out = self.root / "speed" / f"{kind}-{rows}"
        if not (out / "blind.csv").exists():
            origin = self.bed(bed) if bed else self.sources
            python(HERE / "speed_inputs.py", kind, origin, out, rows)
        return out


class Bench(Inputs):
    def start(self) -> Iterator[Row]:
        ours, plain = _beside("import torch", "--help")
        yield f"--help: {ours:.2f} s", f"import torch: {plain:.2f} s", _long(ours, plain)

    def embed(self) -> Iterator[Row]:
        scenes = self.bed("scenes")
        yield self._against_plain("scenes", scenes, scenes, 64, (0, os.cpu_count()))
        exact = self._embed(scenes, scenes, "--device", "cpu", "--precision", "float32").seconds
        yield f"the same with --precision float32: {exact:.1f} s", "", ""

    def photos(self) -> Iterator[Row]:
        scenes, photos = self.bed("scenes"), self.made("photos", "scenes", 600)
        for side in (64, 224):
            title = f"600 photos at {side} px"
            yield self._against_plain(title, scenes, photos, side, (os.cpu_count(),))

    def gpu(self) -> Iterator[Row]:
        if shutil.which("nvidia-smi"):
            self._embed(scenes := self.bed("scenes"), scenes, "--image-size", 224)
            found = part("gpu", self.run)
            slower = max(found["decoding"], found["forward"])
            alone = f"decoding: {found['decoding']:.1f} s; forward: {found['forward']:.1f} s"
            yield f"a GPU's pass: {found['ours']:.1f} s", alone, _fast(found["ours"], slower)

    def step(self) -> Iterator[Row]:
        found = part("steps", self._started("scenes"), self.bed("scenes") / "model")
        ours, plain = (1000 * each for each in found.values())
        yield f"a mask step: {ours:.0f} ms", f"plain: {plain:.0f} ms", _long(ours, plain)

    def compile(self) -> Iterator[Row]:
        wait, usual, ours = part("compiled", self._started("scenes")).values()
        what = f"a compiled mask step: {1000 * ours:.0f} ms, after {wait:.0f} s"
        yield what, f"the usual: {1000 * usual:.0f} ms", _long(ours, usual)

    def again(self) -> Iterator[Row]:
        self._fresh("run", scenes := self.bed("scenes"), scenes)
        command = "run", scenes / "model", scenes / "blind.csv", "--out", self.run
        ours, plain = _beside("import torch, timm", *command)
        against = f"import torch, timm: {plain:.1f} s"
        yield f"a second run: {ours:.1f} s", against, _long(ours, plain)

    def evaluate(self) -> Iterator[Row]:
        model, data = self.bed("digits") / "model", self.made("repeated", "digits", 50_000)
        ours = debias("evaluate", model, table := data / "blind.csv", "--split", "all").seconds
        plain = _plain_seconds(model, table, data / "plain.pt", 32, (0, os.cpu_count()))
        yield f"evaluate on 50,000: {ours:.1f} s", f"plain: {plain:.1f} s", _fast(ours, plain)

    def texts(self) -> Iterator[Row]:
        data = self.made("texts", None, 50_000)
        files = data / "model", data / "blind.csv"
        ours = debias("evaluate", *files, "--split", "all").seconds
        plain = python(HERE / "plain_pipeline.py", *files).seconds
        yield (
            f"evaluate on 50,000 texts: {ours:.1f} s",
            f"pipeline: {plain:.1f} s",
            _fast(ours, plain),
        )

    def tenfold(self) -> Iterator[Row]:
        """There is no encoder, whose fixed cost would hide what grows."""
        bed, costs = self.bed("digits"), []
        for data in (self.made("repeated", "digits", rows) for rows in (5_000, 50_000)):
            own = [self._fresh(verb, bed, data, "--encoder", "none") for verb in ("audit", "run")]
            costs.append([*own, debias("evaluate", self.run, data / "blind.csv", "--split", "all")])
        for verb, usual, large in zip(("audit", "run", "evaluate"), *costs, strict=True):
            yield from _scaled(f"{verb} on 50,000", large, "5,000", usual)

    def million(self) -> Iterator[Row]:
        costs = []
        for rows in (100_000, 1_000_000):
            wide = self.made("wide", "digits", rows)
            costs.append((self._embed(wide, wide), debias("cluster", self.run, "--k", 8)))
        for stage, usual, large in zip(("embed", "cluster"), *costs, strict=True):
            yield from _scaled(f"{stage} on 1 million", large, "100,000", usual)
        ours, plain, inertia, iterations = part("clustering", self.run).values()
        against, command = f"KMeans: {plain:.1f} s, {iterations} iterations", costs[1][1].seconds
        what = f"k-means: {ours:.1f} s, inertia {inertia - 1:+.1%}"
        yield what, against, _fast(ours, plain)
        yield f"the whole of cluster: {command:.1f} s", against, _fast(command, plain)

    def _against_plain(self, title: str, bed: Path, data: Path, side: int, workers: tuple) -> Row:
        ours = self._embed(bed, data, "--device", "cpu", "--image-size", side).seconds
        files = bed / "model", data / "blind.csv", self.run / "plain.pt"
        plain = _plain_seconds(*files, side, workers)
        right = part("answers", self.run, files[2])
        return (
            f"embed {title}: {ours:.1f} s, {right['ours']:.1%} right",
            f"plain: {plain:.1f} s, {right['plain']:.1%} right, {right['same']:.1%} the same",
            _fast(ours, plain),
        )

    def _started(self, name: str) -> Path:
        """A run folder that holds that bed's embeddings."""
        bed = self.bed(name)
        debias("embed", bed / "model", bed / "blind.csv", "--out", self.run)
        return self.run

    def _embed(self, bed: Path, data: Path, *options: object) -> Cost:
        return self._fresh("embed", bed, data, "--keep-class-order", *options)

    def _fresh(self, command: str, bed: Path, data: Path, *options: object) -> Cost:
        shutil.rmtree(self.run, ignore_errors=True)
        return debias(command, bed / "model", data / "blind.csv", "--out", self.run, *options)


def _plain_seconds(model: Path, table: Path, out: Path, side: int, workers: tuple) -> float:
    """The plain loop gets its better number of workers."""
    script = HERE / "plain_embed.py", model, table, out, "--image-size", side
    return min(python(*script, "--workers", count) for count in workers).seconds


def _beside(code: str, *command: object) -> list[float]:
    """Return the least seconds of a command and of some Python code, in three turns each."""
    pairs = [(debias(*command), python("-c", code)) for _ in range(3)]
    return [min(column).seconds for column in zip(*pairs, strict=True)]


def _fast(ours: float, other: float) -> str:
    return f"{other / ours:.2f} times as fast"


def _long(ours: float, other: float) -> str:
    return f"{ours / other:.2f} times as long"


def _scaled(what: str, large: Cost, against: str, usual: Cost) -> Iterator[Row]:
    times = f"{what}: {large.seconds:.0f} s", f"{against}: {usual.seconds:.0f} s"
    yield *times, _long(large.seconds, usual.seconds)
    peaks = f"{what}: {large.megabytes:,.0f} MB", f"{against}: {usual.megabytes:,.0f} MB"
    yield *peaks, f"{large.megabytes / usual.megabytes:.2f} times the memory"


if __name__ == "__main__":
    names = [name for name in vars(Bench) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    add_places(parser)
    given = parser.parse_args()
    bench = Bench(given.sources, given.root)
    print("| what | against | ratio |\n|---|---|---|")
    for name in given.only:
        for row in getattr(bench, name)():
            print(f"| {' | '.join(row)} |", flush=True)

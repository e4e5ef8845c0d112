"""The default against the baselines, on every kind of bed, through the command line.

python benchmarks/quality.py --sources SOURCES
python benchmarks/quality.py --sources SOURCES --beds digits few --seeds 1 --methods auto afr
"""

import argparse
import itertools
import json
import sys
import time
from functools import cached_property
from pathlib import Path
from statistics import mean

import pandas as pd
import timm
import torch
from make_beds import add_places, make, read_split
from safetensors.torch import load_file
from trials import cell, show
from typer.testing import CliRunner

from debias_cli.cli.app import app

BEDS = ["digits", "scenes", "memorised", "twocues", "patches", "clean"]
BEDS += ["transformer", "sharpness", "subclasses", "few", "lopsided", "unplanted"]
WITH_EVERY_METHOD, ON_EVERY_BED = ("digits", "scenes", "patches"), ("auto", "afr", "dfr")
RATES = {"finetune-lr": (1e-4, 1e-3)}
BASELINES = {
    "afr": ("--method afr", {"gamma": (2, 6, 18), "anchor": (0.01, 0.3)}),
    "dfr": ("--method dfr GROUPS", {"l1": (1e-4, 1e-3, 1e-2)}),
    "prusc": ("--method prusc", RATES),
    "probe": ("--method probe", RATES),
    "sfp": ("--method sfp", RATES),
    "dcwp": ("--method dcwp", RATES),
    "groupdro": ("--method erm --objective dro GROUPS", RATES),
}
"""Each one's options, and the grid from which the validation rows' true groups choose."""
TITLES = {"dfr": "dfr, true groups", "groupdro": "GroupDRO, true groups"}

Figures = dict[str, float | str]


def debias(*arguments: object) -> None:
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    if result.exit_code:
        sys.exit(result.output)


def by_group(rows: pd.DataFrame, hits: object) -> pd.Series:
    """The accuracy on each class × value, of each attribute in turn."""
    right = pd.Series(hits, rows.index)
    return pd.concat([right.groupby([rows["label"], rows[a]]).mean() for a in rows.columns[3:]])


class Contest:
    """One draw of one bed. Its methods share a run folder, and finished ones are kept."""

    def __init__(self, bed: str, seed: int, sources: Path, root: Path) -> None:
        self.bed = make(bed, seed, sources, root)
        self.run, self.file = self.bed / "quality", self.bed / "quality.json"
        self.done = json.loads(self.file.read_text()) if self.file.exists() else {}
        rows = pd.read_csv(self.bed / "metadata.csv", dtype=str)
        self.rows, self.table = rows[rows["split"] != "test"], self.bed / "without-test.csv"
        self.rows.to_csv(self.table, index=False)

    def figures(self, method: str) -> Figures:
        if method not in self.done:
            print(f"{self.bed.name}: {method}", file=sys.stderr, flush=True)
            if method == "checkpoint":
                self.done[method] = self._score(self.bed / "model")
            else:
                self.done[method] = self._auto() if method == "auto" else self._tuned(method)
            self.file.write_text(json.dumps(self.done))
        return self.done[method]

    def _auto(self) -> Figures:
        start = time.monotonic()
        debias("run", self.bed / "model", self.table, "--out", self.run, "--no-report")
        seconds, report = time.monotonic() - start, (self.run / "report.json").read_text()
        exported, report = self._score(self.run / "model"), json.loads(report)
        passed_over = report["candidates"].keys() - {report["selected"], "original"}
        rivals = [self._score(self.bed / "model", name) for name in passed_over]
        best = max(each["worst"] for each in (exported, self.figures("checkpoint"), *rivals))
        chosen = {"chosen": report["selected"], "price": report["accuracy_drop"]}
        return exported | chosen | {"seconds": seconds, "regret": best - exported["worst"]}

    def _tuned(self, method: str) -> Figures:
        """The time is that of one setting, and leaves out the embedding."""
        if not (self.run / "clusters.csv").exists():
            debias("embed", self.bed / "model", self.table, "--out", self.run)
            debias("cluster", self.run)
        options, grid = BASELINES[method]
        groups = " ".join(f"--group {column}" for column in self.rows.columns[3:])
        tried, start = {}, time.monotonic()
        for number, values in enumerate(itertools.product(*grid.values())):
            config, name = self.bed / "quality.toml", f"{method}-{number}"
            config.write_text("".join(f"{k} = {v}\n" for k, v in zip(grid, values, strict=True)))
            common = (self.run, "--name", name, "--config", config)
            debias("taskset", *common, *options.replace("GROUPS", groups).split())
            if method in ("prusc", "probe", "dcwp"):
                debias("mask", *common)
            debias("finetune", *common)
            tried[name] = ", ".join(config.read_text().splitlines())
        seconds, best = (time.monotonic() - start) / len(tried), max(tried, key=self._merit)
        debias("export", self.run, "--name", best)
        return self._score(self.run / "model") | {"chosen": tried[best], "seconds": seconds}

    def _merit(self, candidate: str) -> float:
        hits = pd.read_csv(self.run / "candidates" / candidate / "validation.csv", index_col="row")
        paths = pd.read_csv(self.run / "samples.csv")["path"][hits.index]
        rows = self.rows.set_index("path").loc[paths].reset_index()
        groups = by_group(rows, hits["right"].to_numpy())
        return groups.min() + groups.mean()

    @cached_property
    def _test(self) -> tuple[pd.DataFrame, torch.Tensor, torch.Tensor]:
        return read_split(self.bed, "test")

    @torch.no_grad()
    def _score(self, folder: Path, candidate: str | None = None) -> Figures:
        """On the test split, with plain timm."""
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        if candidate:
            weights = self.run / "candidates" / candidate / "weights.safetensors"
            model.load_state_dict(load_file(weights))
        rows, images, labels = self._test
        answers = torch.cat([model(batch).argmax(dim=1) for batch in images.split(256)])
        hits = (answers == labels).numpy()
        return {"worst": by_group(rows, hits).min(), "mean": hits.mean()}


def row(method: str, runs: list[Figures]) -> list[str]:
    keys = ("worst", "mean", "price", "regret")
    figures = [cell(run[key] for run in runs) if key in runs[0] else "" for key in keys]
    seconds = f"{mean(run['seconds'] for run in runs):.0f}" if "seconds" in runs[0] else ""
    chosen = "; ".join(dict.fromkeys(run.get("chosen", "") for run in runs))
    return [TITLES.get(method, method), *figures, seconds, chosen]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beds", nargs="+", choices=BEDS, default=BEDS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--methods", nargs="+", choices=["auto", *BASELINES])
    add_places(parser)
    given = parser.parse_args()
    for bed in given.beds:
        usual = ["auto", *BASELINES] if bed in WITH_EVERY_METHOD else ON_EVERY_BED
        contests = [Contest(bed, seed, given.sources, given.root) for seed in given.seeds]
        methods = ["checkpoint", *(given.methods or usual)]
        rows = [row(method, [each.figures(method) for each in contests]) for method in methods]
        show(bed, ("method", "worst group", "mean", "price", "regret", "seconds", "chosen"), rows)

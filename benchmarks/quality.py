"""The default against the baselines, on every kind of bed, through the command line.

python benchmarks/quality.py --sources SOURCES
python benchmarks/quality.py --sources SOURCES --beds digits few --seeds 1 --methods auto afr

Each bed keeps the export's validation and test logits under logits/. With --regret it keeps every
candidate's, so that another rule of selection can be tried on them in seconds.
"""

import argparse
import itertools
import json
import shutil
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from statistics import mean

import pandas as pd
import torch
from harness import by_group, cell, debias, kept, logits_of, plain_timm, show
from make_beds import BEDS, make, read_split
from places import add_places
from plain_finetune import fine_tune
from published import PASTED, PUBLISHED
from safetensors.torch import load_file, save_file

PLANTED = ["digits", "scenes", "memorised", "twocues", "patches", "clean"]
PLANTED += ["transformer", "sharpness", "subclasses", "few", "lopsided", "unplanted"]
DEFAULTS = {
    "auto": "",
    "train-only": "",
    "biased-validation": "",
    "no-encoder": "--encoder none",
    "last-stage": "--method remix --layers last --augment none",
}
ABLATIONS = {"whole": "", "no-contrast": "--beta 0", "unlearned-mask": "--mask-lr 0"}
DEFAULTS |= {
    f"{name}-{sparsity}": f"--method remix --sparsity {sparsity} {options}"
    for name, options in ABLATIONS.items()
    for sparsity in (0.5, 0.9)
}
PLAIN = "plain"
AS_PRINTED = "--mask gumbel --task-set tenth --class-shift none --augment none"
BASELINES = {
    "afr": ("--method afr", {"gamma": (2, 6, 18), "anchor": (0.01, 0.3)}),
    "dfr": ("--method dfr GROUPS", {"l1": (1e-4, 1e-3, 1e-2)}),
    "groupdro": ("--method erm --objective dro GROUPS --finetune-steps 140", {}),
    "prusc": ("--method prusc", {}),
    "probe": ("--method probe", {}),
    "sfp": ("--method sfp", {}),
    "dcwp": ("--method dcwp --mask sensitivity --steps 100 --finetune-steps 40", {}),
    "as-printed": (f"--method prusc {AS_PRINTED}", {}),
    "no-shift": ("--method prusc --class-shift none", {}),
    "no-contrast": ("--method prusc --beta 0", {}),
    "no-finetuning": ("--method prusc --finetune-steps 0", {}),
    "no-mask": ("--method prusc --mask none --finetune-steps 140", {}),
}
"""Each one's options, and the grid from which the validation rows' true groups choose. dcwp and
groupdro take as many steps as prusc. The others are ablations of prusc."""
SAME_MASK = ("no-shift", "no-finetuning")
"""These start from a copy of prusc's run, so that its mask isn't learned again."""
TITLES = {"dfr": "dfr, true groups", "groupdro": "GroupDRO, true groups"}

Figures = dict[str, float | str]


class Contest:
    """One draw of one bed. Finished methods are kept.

    A method that needs group labels is `told` those attributes, or else all of them. With `regret`,
    the candidates that the default didn't export are scored too.
    """

    def __init__(
        self,
        bed: str,
        seed: int,
        sources: Path,
        root: Path,
        told: Sequence[str] = (),
        regret: bool = False,
    ) -> None:
        self.bed, self.regret = make(bed, seed, sources, root), regret
        (self.bed / "logits").mkdir(exist_ok=True)
        rows = pd.read_csv(self.bed / "metadata.csv", dtype=str)
        self.told = [*(told or rows.columns[3:])]
        self.rows = rows.loc[rows["split"] != "test", ["path", "label", "split", *self.told]]

    def figures(self, method: str) -> Figures:
        return kept(self.bed / "logits" / f"{method}.json", lambda: self._measure(method))

    def _measure(self, method: str) -> Figures:
        if method in ("checkpoint", PLAIN):
            return self._score(
                method, fine_tune(self.bed) if method == PLAIN else self.bed / "model"
            )
        return self._default(method) if method in DEFAULTS else self._baseline(method)

    def _default(self, method: str) -> Figures:
        run, start = self.bed / f"quality-{method}", time.monotonic()
        data = self._table(method)
        debias("run", self.bed / "model", data, "--out", run, *DEFAULTS[method].split())
        seconds, report = time.monotonic() - start, json.loads((run / "report.json").read_text())
        chosen, before = report["selected"], self.figures("checkpoint")
        exported = self._score(f"{method}-{chosen}", run / "model", run, chosen)
        if self.regret:
            others = report["candidates"].keys() - {chosen, "original"}
            rivals = [self._score(f"{method}-{name}", None, run, name) for name in others]
            best = max(each["worst"] for each in (exported, before, *rivals))
            exported["regret"] = best - exported["worst"]
        classes = [key for key in before if key.startswith("class ")]
        return exported | {
            "chosen": chosen,
            "price": report["accuracy_drop"],
            "seconds": seconds,
            "class fall": max(before[key] - exported[key] for key in classes),
        }

    def _table(self, method: str) -> Path:
        """Return a table without groups. A biased validation split has the training rows' mix."""
        if method != "biased-validation":
            return self.bed / ("train-only.csv" if method == "train-only" else "blind.csv")
        train, val = (self.rows[self.rows["split"] == split] for split in ("train", "val"))
        shares = train.groupby("label")[self.told].value_counts(normalize=True)
        groups = val.groupby(["label", *self.told])
        most = (groups.size() / shares).groupby("label").min()
        chosen = [own.head(round(most[key[0]] * shares[key])) for key, own in groups]
        rows = pd.concat([train, *chosen]).sort_index().drop(columns=self.told)
        rows.to_csv(table := self.bed / f"{method}.csv", index=False)
        return table

    def _baseline(self, method: str) -> Figures:
        """The time is that of one setting, and leaves out the embedding."""
        options, grid = BASELINES[method]
        run = self._embedded(with_pasted="GROUPS" in options)
        stem = "prusc" if method in SAME_MASK else method
        if stem != method:
            self.figures(stem)
            run = shutil.copytree(run, self.bed / f"quality-{method}", dirs_exist_ok=True)
        groups = " ".join(f"--group {column}" for column in self.told)
        tried, start = {}, time.monotonic()
        for number, values in enumerate(itertools.product(*grid.values())):
            name = f"{stem}-{number}"
            tried[name] = " ".join(f"--{k} {v}" for k, v in zip(grid, values, strict=True))
            given = f"{options.replace('GROUPS', groups)} {tried[name]}".split()
            given.append("--allow-class-loss")  # or the checkpoint is scored
            debias("prune", run, "--name", name, *given, "--encoder", "none", "--no-report")
        seconds = (time.monotonic() - start) / len(tried)
        best = max(tried, key=lambda name: self._merit(run, name))
        return self._score(method, None, run, best) | {"chosen": tried[best], "seconds": seconds}

    def _embedded(self, with_pasted: bool) -> Path:
        """Return a run of the training and validation rows, which the baselines share."""
        splits = self.rows["split"].str.removeprefix(PASTED if with_pasted else "")
        rows = self.rows.assign(split=splits)[splits.isin(["train", "val"])]
        if not (run := self.bed / f"quality-{len(rows)}-rows").exists():
            rows.to_csv(table := run.with_suffix(".csv"), index=False)
            debias("embed", self.bed / "model", table, "--out", run)
            debias("cluster", run)
        return run

    def _merit(self, run: Path, candidate: str) -> float:
        hits = pd.read_csv(run / "candidates" / candidate / "validation.csv", index_col="row")
        paths = pd.read_csv(run / "samples.csv")["path"][hits.index]
        rows = self.rows.set_index("path").loc[paths].reset_index()
        groups = by_group(rows, hits["right"].to_numpy())
        return groups.min() + groups.mean()

    def hits(self, method: str) -> pd.Series:
        """Return whether the method's model gets each test row right."""
        file = self.bed / "logits" / f"{self.figures(method)['logits']}.safetensors"
        rows, _, labels = self.test
        return pd.Series((load_file(file)["test"].argmax(dim=1) == labels).numpy(), rows.index)

    @cached_property
    def test(self) -> tuple[pd.DataFrame, torch.Tensor, torch.Tensor]:
        return read_split(self.bed, "test")

    def _score(
        self, title: str, folder: Path | None, run: Path | None = None, candidate: str = "original"
    ) -> Figures:
        """On the test split, with plain timm: a model folder, or else the candidate's weights."""
        model = plain_timm(folder or self.bed / "model")
        stored = {}
        if run and candidate != "original":
            home = run / "candidates" / candidate
            stored["validation"] = load_file(home / "validation.safetensors")["logits"]
            if not folder:
                model.load_state_dict(load_file(home / "weights.safetensors"))
        rows, images, labels = self.test
        stored["test"] = logits_of(model, images)
        save_file(stored, self.bed / "logits" / f"{title}.safetensors")
        hits = (stored["test"].argmax(dim=1) == labels).numpy()
        groups, classes = by_group(rows, hits), by_group(rows, hits, ["label"])
        found = {"worst": groups.min(), "mean": groups.mean(), "logits": title}
        return found | {f"class {name}": value for name, value in classes.items()}


def row(method: str, runs: list[Figures]) -> list[str]:
    keys = ("worst", "mean", "class fall", "price", "regret")
    figures = [cell(run[key] for run in runs) if key in runs[0] else "" for key in keys]
    seconds = f"{mean(run['seconds'] for run in runs):.0f}" if "seconds" in runs[0] else ""
    chosen = "; ".join(dict.fromkeys(run.get("chosen", "") for run in runs))
    return [TITLES.get(method, method), *figures, seconds, chosen]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beds", nargs="+", choices=BEDS, default=[*PUBLISHED, *PLANTED])
    parser.add_argument("--seeds", nargs="+", type=int, default=[11, 12])
    known = [*DEFAULTS, PLAIN, *BASELINES]
    parser.add_argument("--methods", nargs="+", choices=known, default=["auto"])
    parser.add_argument("--regret", action="store_true", help="score the other candidates too")
    add_places(parser)
    given = parser.parse_args()
    header = "method", "worst group", "mean over groups", "largest fall of a class", "price"
    for bed in given.beds:
        places = given.sources, given.root
        contests = [Contest(bed, seed, *places, regret=given.regret) for seed in given.seeds]
        methods = ["checkpoint", *given.methods]
        rows = [row(method, [each.figures(method) for each in contests]) for method in methods]
        show(f"{bed}, seeds {given.seeds}", (*header, "regret", "seconds", "chosen"), rows)

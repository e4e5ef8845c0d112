"""One repair of one bed, scored on its test split without debias. Finished trials are kept."""

import argparse
import json
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import timm
import torch
from make_beds import add_places, make, read_split
from torch import Tensor, nn
from torch.utils.data import TensorDataset

import debias_cli

Trial = Mapping[str, Any]
"""A method and its options. An empty one stands for the checkpoint."""
SHORTCUT = "shortcut"
"""The name that a trial has for the bed's planted attribute."""


class Bench:
    def __init__(self, bed: str, seed: int, sources: Path, root: Path) -> None:
        self.folder = make(bed, seed, sources, root)
        self.file = self.folder / "results.json"
        self.done = json.loads(self.file.read_text()) if self.file.exists() else {}

    @cached_property
    def splits(self) -> dict[str, tuple[pd.DataFrame, Tensor, Tensor]]:
        found = {split: read_split(self.folder, split) for split in ("train", "val", "test")}
        return {
            split: (rows.rename(columns={rows.columns[3]: SHORTCUT}), *tensors)
            for split, (rows, *tensors) in found.items()
        }

    def figures(self, trial: Trial) -> dict[str, Any]:
        key = json.dumps(trial, sort_keys=True)
        if key not in self.done:
            print(f"{self.folder.name}: {key}", file=sys.stderr, flush=True)
            self.done[key] = self._repair(**trial) if trial else self._score(self._checkpoint())
            self.file.write_text(json.dumps(self.done))
        return self.done[key]

    def _checkpoint(self) -> nn.Module:
        return timm.create_model(f"local-dir:{self.folder / 'model'}", pretrained=True).eval()

    def _repair(self, method: str, **options: Any) -> dict[str, Any]:
        """Trials share one candidate, so that the next can reuse a mask."""
        (rows, *train), (more, *val) = self.splits["train"], self.splits["val"]
        run = debias_cli.embed(
            self.folder / "model",
            TensorDataset(*train),
            self.folder / "run",
            val=TensorDataset(*val),
            attributes=dict(pd.concat([rows, more]).iloc[:, 3:]),
        )
        run.cluster()
        start = time.monotonic()
        repair = run.prune(method, name="trial", report=False, allow_class_loss=True, **options)
        took = {"seconds": time.monotonic() - start}
        return self._score(repair.model) | took

    @torch.no_grad()
    def _score(self, model: nn.Module) -> dict[str, Any]:
        rows, images, labels = self.splits["test"]
        answers = torch.cat([model(batch) for batch in images.split(256)]).argmax(dim=1)
        test = pd.Series((answers == labels).numpy(), rows.index)
        groups = test.groupby([rows["label"], rows[SHORTCUT]]).mean()
        return {"test": test.mean(), "worst": groups.min()}


def arguments(description: str | None, beds: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--beds", nargs="+", choices=beds, default=beds)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    add_places(parser)
    return parser.parse_args()


def benches(bed: str, given: argparse.Namespace) -> list[Bench]:
    return [Bench(bed, seed, given.sources, given.root) for seed in given.seeds]


def cell(values: Iterable[float]) -> str:
    """In percent: the mean over the seeds, and half their range."""
    points = 100 * pd.Series(list(values))
    spread = f" ±{(points.max() - points.min()) / 2:.1f}" if len(points) > 1 else ""
    return f"{points.mean():.1f}{spread}"


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(header) - 1))
    print(f"### {title}\n", *lines, "", sep="\n", flush=True)

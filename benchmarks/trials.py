"""One repair of one bed, scored on its test split without debias. Finished trials are kept."""

import argparse
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from harness import by_group, kept, logits_of, plain_timm
from make_beds import make, read_split
from places import add_places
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

    @cached_property
    def splits(self) -> dict[str, tuple[pd.DataFrame, Tensor, Tensor]]:
        found = {split: read_split(self.folder, split) for split in ("train", "val", "test")}
        return {
            split: (rows.rename(columns={rows.columns[3]: SHORTCUT}), *tensors)
            for split, (rows, *tensors) in found.items()
        }

    def figures(self, trial: Trial) -> dict[str, Any]:
        def measure() -> dict[str, Any]:
            return (
                self._repair(**trial) if trial else self._score(plain_timm(self.folder / "model"))
            )

        name = ",".join(f"{key}={value}" for key, value in sorted(trial.items())) or "checkpoint"
        return kept(self.folder / "trials" / f"{name}.json", measure)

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

    def _score(self, model: nn.Module) -> dict[str, Any]:
        rows, images, labels = self.splits["test"]
        hits = (logits_of(model, images).argmax(dim=1) == labels).numpy()
        return {"test": hits.mean(), "worst": by_group(rows, hits, ["label", SHORTCUT]).min()}


def arguments(description: str | None, beds: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--beds", nargs="+", choices=beds, default=beds)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    add_places(parser)
    return parser.parse_args()


def benches(bed: str, given: argparse.Namespace) -> list[Bench]:
    return [Bench(bed, seed, given.sources, given.root) for seed in given.seeds]

"""SFP's Table 1: each method trains an untrained network, through the command line.

python benchmarks/sfp_tables.py --sources SOURCES
python benchmarks/sfp_tables.py --sources SOURCES --sweep --seeds 0 --steps 240
"""

import argparse
import shutil
import sys
import zlib
from functools import cache
from pathlib import Path

import pandas as pd
import timm
import torch
from harness import cell, debias, show
from make_beds import make, read_split
from places import add_places
from safetensors.torch import load_file, save_file

WEIGHTS = "model.safetensors"
STEPS = 680
"""These leave plain training near the paper's accuracy on seeds 11 to 13. Seed 0 needs only 240."""
ERM, MRM, SFP = "--method erm", "--method mrm", "--method sfp --minority-share 0.3"
REX = "--objective rex --environment environment"
TABLE = {
    "ERM": ("untrained", ERM, 62.2),
    "MRM": ("untrained", MRM, 81.0),
    "SFP": ("untrained", f"{SFP} --eta 1", 84.3),
    "REx": ("untrained", f"{ERM} {REX} --penalty 1", 87.8),
    "SFP with REx": ("untrained", f"{SFP} --eta 1 {REX} --penalty 1", 93.4),
    "unbiased data": ("untrained-unbiased", ERM, 94.0),
    "ERM, as long as MRM": ("untrained", f"{ERM} --finetune-steps {2 * STEPS + 200}", None),
}
"""Each row's bed, its options, and the paper's test accuracy."""
SWEEP = [
    ERM,
    *(f"{SFP} --eta {eta} --trim 0" for eta in (0.03, 0.3, 1, 3, 10, 256)),
    *(f"{SFP} --eta 3 --trim {share}" for share in (0.001, 0.1)),
    *(f"{SFP} --eta 3 --minority-share {share}" for share in (0, 0.5)),
    *(f"{ERM} {REX} --penalty {weight}" for weight in (0.1, 1, 10, 100)),
    *(f"{MRM} {mask}" for mask in ("", "--sparsity 0.2", "--sparsity 0.8", "--mask gumbel")),
]
"""Algorithm 1 as printed is --trim 0 with --eta 1, or with 256 if it sums the 256 features."""


class Scratch:
    """One draw of a bed whose checkpoint is untrained. Finished models are kept."""

    def __init__(self, bed: str, seed: int, steps: int, sources: Path, root: Path) -> None:
        self.schedule = f"--finetune-steps {steps} --finetune-lr 0.0003"
        self.bed, self.seed = make(bed, seed, sources, root), seed
        self.initial, self.table = self.bed / "model", self.bed / "without-test.csv"
        pd.read_csv(self.bed / "metadata.csv").query("split != 'test'").to_csv(
            self.table, index=False
        )
        self.splits = [read_split(self.bed, split)[1:] for split in ("train", "test")]

    @torch.no_grad()
    def accuracies(self, options: str) -> list[float]:
        """Return the accuracy on the training and test splits, measured with plain timm."""
        folder = self._mrm(options) if MRM in options else self._trained(self.initial, options)
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        found = []
        for images, labels in self.splits:
            answers = torch.cat([model(batch).argmax(dim=1) for batch in images.split(256)])
            found.append((answers == labels).float().mean().item())
        return found

    def _mrm(self, options: str) -> Path:
        """As in its paper: train, learn a mask, and train again from the initial weights."""
        masked = self._trained(self._trained(self.initial, ERM), f"{options} --finetune-steps 0")
        kept, initial = load_file(masked / WEIGHTS), load_file(self.initial / WEIGHTS)
        rewound = self._copy(masked.with_name(f"{masked.name}-rewound"))
        save_file({name: w * (kept[name] != 0) for name, w in initial.items()}, rewound / WEIGHTS)
        return self._trained(rewound, ERM)

    def _trained(self, start: Path, options: str) -> Path:
        name = f"trial-{zlib.crc32(f'{self.schedule} {options}'.encode()):x}"
        run, folder = (start.with_name(f"{start.name}-{end}") for end in ("run", name))
        if not (folder / WEIGHTS).exists():
            print(f"{self.bed.name}: {options}", file=sys.stderr, flush=True)
            debias("embed", start, self.table, "--out", run)
            debias("cluster", run)
            given = f"{self.schedule} {options} --seed {self.seed} --encoder none".split()
            debias("prune", run, "--name", name, *given, "--allow-class-loss", "--no-report")
            weights = run / "candidates" / name / "weights.safetensors"
            shutil.copyfile(weights, self._copy(folder) / WEIGHTS)
        return folder

    def _copy(self, folder: Path) -> Path:
        """Make a model folder that lacks only its weights."""
        folder.mkdir(exist_ok=True)
        shutil.copy(self.initial / "config.json", folder)
        return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[11, 12, 13])
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--sweep", action="store_true", help="try many settings of each method")
    add_places(parser)
    given, drawn, rows = parser.parse_args(), cache(Scratch), []
    trials = {options: ("untrained", options, None) for options in SWEEP} if given.sweep else TABLE
    for title, (bed, options, printed) in trials.items():
        seeds = [drawn(bed, seed, given.steps, given.sources, given.root) for seed in given.seeds]
        found = zip(*(each.accuracies(options) for each in seeds), strict=True)
        rows.append([title, *map(cell, found), printed or ""])
    show(f"Seeds {given.seeds}", ("method", "train", "test", "the paper's test"), rows)

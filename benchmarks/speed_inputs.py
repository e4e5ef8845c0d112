"""Large inputs for `speed.py`, made from a bed.

python benchmarks/speed_inputs.py photos|repeated|wide BED OUT ROWS
python benchmarks/speed_inputs.py texts SOURCES OUT ROWS
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from texts import train, tweets

PHOTOS, PHOTO_SIDE, GRAIN = 100, 3464, 4
TRAINED = 20_000
"""The number of texts that the small BERT is trained on."""


def photos(bed: Path, out: Path, rows: int) -> None:
    """The bed's images at 12 megapixels, with a camera's grain so that they compress as photos."""
    table = pd.read_csv(bed / "blind.csv", dtype=str)[:PHOTOS]
    grain = np.random.default_rng(0).normal(0, GRAIN, (PHOTO_SIDE, PHOTO_SIDE, 1)).astype(np.int16)
    for number, path in enumerate(table["path"]):
        large = Image.open(bed / path).resize((PHOTO_SIDE, PHOTO_SIDE), Image.BICUBIC)
        pixels = (np.asarray(large) + grain).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(out / f"{number}.jpg", quality=90)
    _listed(table.assign(path=[f"{number}.jpg" for number in range(PHOTOS)]), out, rows)


def repeated(bed: Path, out: Path, rows: int) -> None:
    """The bed's images again and again, each time under another name."""
    table, copies = pd.read_csv(bed / "blind.csv", dtype=str), []
    for copy in range(-(-rows // len(table))):
        (out / str(copy)).unlink(missing_ok=True)
        (out / str(copy)).symlink_to(bed)
        copies.append(table.assign(path=f"{copy}/" + table["path"]))
    _listed(pd.concat(copies), out, rows)


def wide(bed: Path, out: Path, rows: int) -> None:
    """As `repeated`, with a small untrained network whose embeddings have 512 dimensions."""
    torch.manual_seed(0)
    classes = sorted(pd.read_csv(bed / "blind.csv", dtype=str)["label"].unique())
    arguments, size = {"channels": (16, 16, 32, 512), "stem_width": 8}, (3, 32, 32)
    declared = {"input_size": size, "test_input_size": size, "crop_pct": 1.0}
    network = timm.create_model(
        "test_resnet", num_classes=len(classes), pretrained_cfg_overlay=declared, **arguments
    )
    names = {"label_names": classes}
    timm.models.save_for_hf(network, out / "model", names, arguments, safe_serialization=True)
    repeated(bed, out, rows)


def texts(sources: Path, out: Path, rows: int) -> None:
    """Random pairs of tweets of one label and split, and a two-layer BERT that has learned them."""
    rng = np.random.default_rng(0)
    table = tweets(sources, rng).query("split != 'test'").drop(columns="target")
    table = table.sample(rows, replace=True, random_state=rng, ignore_index=True)
    table["text"] += " " + table.groupby(["label", "split"])["text"].transform(rng.permutation)
    sizes = {"num_hidden_layers": 2, "hidden_size": 96, "intermediate_size": 384}
    train(table[table["split"] == "train"][:TRAINED], 0, out / "model", **sizes)
    table.to_csv(out / "blind.csv", index=False)


def _listed(table: pd.DataFrame, out: Path, rows: int) -> None:
    table.iloc[np.arange(rows) % len(table)].to_csv(out / "blind.csv", index=False)


if __name__ == "__main__":
    kind, bed, out, rows = sys.argv[1:]
    Path(out).mkdir(parents=True, exist_ok=True)
    makers = {"photos": photos, "repeated": repeated, "wide": wide, "texts": texts}
    makers[kind](Path(bed), Path(out), int(rows))

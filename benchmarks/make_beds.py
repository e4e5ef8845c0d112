"""Write beds: images, tables, and a checkpoint that was trained the ordinary way.

python benchmarks/make_beds.py digits patches --sources SOURCES --seed 1
"""

import argparse
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
import torch.nn.functional as F
from beds import BEDS as PLANTED
from beds import Bed, Stock
from PIL import Image
from places import add_places
from published import LARGE, PUBLISHED
from survey_tasks import SURVEY
from timm.data import IMAGENET_DEFAULT_MEAN as MEAN
from timm.data import IMAGENET_DEFAULT_STD as STD
from torch import Tensor
from torchvision.transforms import CenterCrop, Compose, InterpolationMode, Resize

BEDS, BATCH = PUBLISHED | LARGE | PLANTED | SURVEY, 64
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make(name: str, seed: int, sources: Path, root: Path) -> Path:
    """The bed's folder, built unless it is there already."""
    folder = root / f"{name}-{seed}"
    if not (folder / "model" / "config.json").exists():
        _write_images(BEDS[name], folder, Stock(sources, np.random.default_rng(seed)))
        start = time.monotonic()
        rows, images, labels = read_split(folder, "train")
        train(BEDS[name], folder, seed, images, labels, sorted(rows["label"].unique()))
        (folder / "training-seconds.txt").write_text(f"{time.monotonic() - start:.0f}\n")
    return folder


def read_split(folder: Path, split: str) -> tuple[pd.DataFrame, Tensor, Tensor]:
    """A split's rows, their images as the checkpoint takes them, and their labels' indices."""
    table = pd.read_csv(folder / "metadata.csv", dtype=str)
    labels, wanted = table["label"].factorize(sort=True)[0], table["split"] == split
    side = BEDS[folder.name.rsplit("-", 1)[0]].side
    images = read_images([folder / path for path in table["path"][wanted]], side)
    return table[wanted], images, torch.tensor(labels[wanted])


def read_images(paths: Iterable[Path], side: int) -> Tensor:
    fit = Compose([Resize(side, InterpolationMode.BICUBIC), CenterCrop(side)])
    pixels = np.stack([fit(Image.open(path).convert("RGB")) for path in paths])
    images = (torch.from_numpy(pixels) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
    return images.permute(0, 3, 1, 2).contiguous()


def _write_images(bed: Bed, folder: Path, stock: Stock) -> None:
    """Under shuffled names, so that neither name nor order tells a group."""
    drawn, rows = list(bed.rows(stock)), []
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number, index in enumerate(stock.rng.permutation(len(drawn))):
        image, label, split, attributes = drawn[index]
        path = f"images/{number:05}{image.suffix if isinstance(image, Path) else '.png'}"
        rows.append({"path": path, "label": label, "split": split} | attributes)
        if isinstance(image, Path):
            shutil.copyfile(image, folder / path)
        else:
            image.save(folder / path)
    table = pd.DataFrame(rows)
    table.to_csv(folder / "metadata.csv", index=False)
    blind = table.loc[table["split"].isin(["train", "val"]), ["path", "label", "split"]]
    blind.to_csv(folder / "blind.csv", index=False)
    blind[blind["split"] == "train"].to_csv(folder / "train-only.csv", index=False)


def flip_and_shift(images: Tensor) -> Tensor:
    mirrored = torch.rand(len(images), 1, 1, 1).to(images) < 0.5
    flipped = torch.where(mirrored, images.flip(3), images)
    (top, left), side = torch.randint(9, (2,)), images.shape[-1]
    return F.pad(flipped, (4,) * 4, mode="reflect")[..., top : top + side, left : left + side]


def train(
    bed: Bed,
    folder: Path,
    seed: int,
    images: Tensor,
    labels: Tensor,
    classes: list[str],
    loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy,
) -> None:
    torch.manual_seed(seed)
    batches = len(images) // BATCH
    epochs = round(bed.steps / batches) if bed.steps else bed.epochs
    model = timm.create_model(
        bed.architecture, pretrained=bed.pretrained, num_classes=len(classes), **bed.arguments
    )
    model.to(DEVICE, memory_format=torch.channels_last)
    model.train()
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, bed.learning_rate, max(1, epochs * batches)
    )
    native_bf16 = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(BATCH)[:batches]:
            inputs = images[batch].to(DEVICE)
            inputs = flip_and_shift(inputs) if bed.augment else inputs
            with torch.autocast(DEVICE, torch.bfloat16, enabled=native_bf16):
                logits = model(inputs.contiguous(memory_format=torch.channels_last))
            optimiser.zero_grad()
            loss(logits.float(), labels[batch].to(DEVICE)).backward()
            optimiser.step()
            schedule.step()
    size = (3, bed.side, bed.side)
    declared = {"mean": MEAN, "std": STD, "input_size": size, "test_input_size": size}
    model.pretrained_cfg = model.pretrained_cfg | declared | {"crop_pct": 1.0, "test_crop_pct": 1.0}
    model.to("cpu", memory_format=torch.contiguous_format)
    timm.models.save_for_hf(
        model, folder / "model", {"label_names": classes}, bed.arguments, safe_serialization=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("beds", nargs="+", choices=BEDS)
    parser.add_argument("--seed", type=int, default=0)
    add_places(parser)
    given = parser.parse_args()
    for name in given.beds:
        print(make(name, given.seed, given.sources, given.root), flush=True)

"""Making the demo's files: images, their table, and a checkpoint trained the ordinary way."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd
import timm
import torch
import torch.nn.functional as F
from torch import nn

from debias_cli.base import files
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.keywords import Options
from debias_cli.base.options.settings import Settings
from debias_cli.base.runtime import Progress, Runtime, random_stream
from debias_cli.data.vision.digits import BIAS, CLASSES, SIDE, Sample, samples
from debias_cli.data.vision.preprocessing import Preprocessing

STORY = (
    f"The demo classifies digits as even or odd. In training, {BIAS:.0%} of the even digits are "
    f"on red, and {BIAS:.0%} of the odd digits are on blue."
)
ATTRIBUTE = "background"
MARKER = ".debias-demo"
STEPS = 100
BATCH_SIZE = 64
LEARNING_RATE = 2e-3


class Example(NamedTuple):
    model: Path
    table: Path
    run: Path


def build(out: Path, options: Options, progress: Progress) -> Example:
    if out.exists() and not (out / MARKER).exists() and (out.is_file() or any(out.iterdir())):
        raise DebiasError(f"{out} exists, and the demo didn't make it. Choose another --out.")
    settings = Settings.of(options)
    seed, runtime = settings.seed, Runtime.of(settings, progress)
    made = Example(out / "biased-model", out / "data.csv", out / "run")
    drawn = list(samples(random_stream(seed, "demo")))
    files.write(out / MARKER, b"")
    files.remove_drafts(out, made.model.name, made.table.name, "images")
    _write_data(drawn, made.table)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = _train([sample for sample in drawn if sample.split == "train"], runtime)
    with files.staged(made.model) as draft:
        timm.models.save_for_hf(network, draft, {"label_names": CLASSES}, safe_serialization=True)
    return made


def _write_data(drawn: list[Sample], table: Path) -> None:
    names = [f"{number:04}.png" for number in range(len(drawn))]
    with files.staged(table.parent / "images") as draft:
        draft.mkdir()
        for name, sample in zip(names, drawn, strict=True):
            sample.image.save(draft / name)
    rows = [(f"images/{name}", *sample[1:]) for name, sample in zip(names, drawn, strict=True)]
    files.write(
        table, files.as_csv(pd.DataFrame(rows, columns=["path", "label", "split", ATTRIBUTE]))
    )


def _train(train: list[Sample], runtime: Runtime) -> nn.Module:
    size = (3, SIDE, SIDE)
    declared = {"input_size": size, "test_input_size": size, "crop_pct": 1.0, "test_crop_pct": 1.0}
    network = timm.create_model(
        "test_resnet", num_classes=len(CLASSES), pretrained_cfg_overlay=declared
    )
    preprocess = Preprocessing.of_timm(network)
    inputs = torch.stack([preprocess(sample.image) for sample in train]).to(runtime.device)
    labels = torch.tensor([CLASSES.index(sample.label) for sample in train]).to(runtime.device)
    optimiser = torch.optim.AdamW(network.to(runtime.device).train().parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, STEPS)
    task = "Training a biased model"
    runtime.progress(task, 0, STEPS)
    for step, batch in enumerate(torch.randint(len(train), (STEPS, BATCH_SIZE)), 1):
        optimiser.zero_grad()
        F.cross_entropy(network(inputs[batch]), labels[batch]).backward()
        optimiser.step()
        schedule.step()
        runtime.progress(task, step, STEPS)
    return network.cpu().eval()

"""Small real models and image files, and the command line as a user runs it."""

import csv
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.utils.data import TensorDataset
from typer.main import get_command
from typer.testing import CliRunner

from debias_cli.cli.app import app
from debias_cli.data.groups.signals import Signals
from debias_cli.recipe.store.workspace import Workspace

SIDE = 32
SMALL_BATCH = ("--batch-size", 16)
"""The shared run folders are embedded with it. Without it, `embed` would do its work again."""
NO_MASK = ("--finetune-steps", 2, *SMALL_BATCH, "--device", "cpu", "--no-report")
QUICK = ("--steps", 3, *NO_MASK)
BOTH = ("--method", "prusc", "--method", "probe")
PROBE = ("--method", "probe")
"""One candidate in place of the default's three, for a test that is about something else."""
LIGHT_COLLECTION = "import atexit, gc; gc.set_threshold(50_000); atexit.register(gc.freeze)\n"
"""A script's first line, which saves seconds of garbage collection as it starts and exits."""
COLUMNS = ["path", "label", "split", "place"]


@dataclass
class Bed:
    model: Path
    table: Path
    rows: list[list[str]]

    def variant(self, path, rows, header=COLUMNS):
        """The arguments that give the same images under another table."""
        write_table(path, rows, header)
        return path, "--images", self.table.parent


def settled(network, size=(3, SIDE, SIDE)):
    """An untrained network whose every layer matters, and whose activations keep their scale."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d) and module.affine:
            torch.nn.init.ones_(module.weight)  # timm starts residual branches switched off
            module.momentum = None
    with torch.no_grad():
        network.train()(torch.randn(16, *size))
    return network.eval()


def make_model(folder, classes, architecture="test_resnet", **arguments):
    torch.manual_seed(0)
    size = (arguments.get("in_chans", 3), SIDE, SIDE)
    declared = {"input_size": size, "test_input_size": size, "crop_pct": 1.0}
    network = timm.create_model(
        architecture, num_classes=len(classes), pretrained_cfg_overlay=declared, **arguments
    )
    settled(network, size)
    timm.models.save_for_hf(network, folder, {"label_names": classes}, safe_serialization=True)
    return folder


def make_bed(folder, classes=("coat", "shirt"), sizes=(24, 8, 8), **model):
    """Noise on a colour. The colour follows the class in three rows of four."""
    rng, rows = np.random.default_rng(0), []
    (folder / "images").mkdir(parents=True)
    for index, label in enumerate(classes):
        for split, size in zip(("train", "val", "test"), sizes, strict=True):
            for number in range(size):
                water = (index + (number % 4 == 3)) % 2
                pixels = rng.integers(100, size=(SIDE, SIDE, 3), dtype=np.uint8)
                pixels[..., 2 * water] += 150
                rows.append([f"images/{len(rows)}.png", label, split, ("land", "water")[water]])
                Image.fromarray(pixels).save(folder / rows[-1][0])
    rows = [rows[index] for index in rng.permutation(len(rows))]
    model_folder = make_model(folder / "model", list(classes), **model)
    bed = Bed(model_folder, write_table(folder / "data.csv", rows), rows)
    if len(classes) == 2 and np.mean([hit for _, hit in timm_hits(bed.model, bed, "train")]) < 0.5:
        # An untrained model may be wrong by chance, which looks like swapped classes.
        head = plain_timm(bed.model).pretrained_cfg["classifier"]
        edit_weights(bed.model, lambda name, t: t.flip(0) if name.startswith(f"{head}.") else t)
    return bed


def write_table(path, rows, header=COLUMNS):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def edit_weights(model, change):
    weights = load_file(model / "model.safetensors")
    save_file({k: change(k, v.clone()) for k, v in weights.items()}, model / "model.safetensors")


def points(size, seed):
    """Feature 0 is a loud shortcut, right nine times in ten. Feature 1 is quiet, and true."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(size) % 2
    cue = torch.where(torch.rand(size, generator=generator) < 0.9, labels, 1 - labels)
    noise = 0.1 * torch.randn(size, 2, generator=generator)
    return TensorDataset(torch.stack([4.0 * cue - 2, labels - 0.5], dim=1) + noise, labels), cue


def signals(counts):
    """From {(label, cluster): rows}. The probe predicts the cluster."""
    labels, clusters = np.repeat(list(counts), list(counts.values()), axis=0).T
    sure = np.full(len(labels), 0.9)
    return Signals(np.arange(len(labels)), labels, clusters, clusters, sure, sure > 0, sure)


def mlp():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 32), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(32, 2))


parser_of = cache(get_command)
"""Typer's runner would otherwise build the parser of every command again for each call."""


def debias(*arguments):
    with patch("typer.testing._get_command", parser_of):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def torchrun(*arguments, program=("-m", "debias_cli")):
    """Two processes, which meet on this machine's loopback address."""
    launcher = LIGHT_COLLECTION + "from torch.distributed.run import main; main()"
    launch = ["-c", launcher, "--nproc-per-node", 2, "--standalone"]
    command = [sys.executable, *launch, "--local-addr", "127.0.0.1", *program, *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=400)


def ok(*arguments):
    result = debias(*arguments)
    assert result.exit_code == 0, result.output
    return result


def refused(*arguments):
    """The one error message of a command that must exit 2."""
    result = debias(*arguments)
    assert result.exit_code == 2, result.output
    (message,) = (line for line in result.stderr.splitlines() if line.startswith("Error: "))
    assert "Traceback" not in result.output
    return message


def evaluation(*arguments):
    return json.loads(ok("evaluate", *arguments, "--json", "--device", "cpu").stdout)


def inspection(*arguments):
    return json.loads(ok("inspect", *arguments, "--json", "--device", "cpu").stdout)


def embedded(out, *arguments):
    """What embed stored: the samples, and their logits."""
    ok("embed", *arguments, "--out", out, "--device", "cpu", "--keep-class-order")
    samples = pd.read_csv(out / "samples.csv", dtype=str, na_filter=False)
    return samples, load_file(out / "embeddings/0.safetensors")["logits"]


def copy_run(run, target):
    """Copy a run folder, and record the copy as its home, as if the run had been made there."""
    shutil.copytree(run, target)
    record = json.loads((target / "run.json").read_text()) | {"home": str(target.resolve())}
    (target / "run.json").write_text(json.dumps(record, indent=2) + "\n")
    return target


def answering(monkeypatch, correct):
    """Make each stored candidate get right the validation rows that `correct(name)` says."""
    stored = Workspace.candidate

    def candidate(workspace, name="original"):
        return replace(stored(workspace, name), points=correct(name)[None])

    monkeypatch.setattr(Workspace, "candidate", candidate)


def report(run):
    return json.loads((run / "report.json").read_text())


def contents(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def plain_timm(model):
    return timm.create_model(f"local-dir:{model}", pretrained=True).eval()


def train(bed):
    """Fits the checkpoint to the training rows, so that it has some accuracy to lose."""
    network, rows = plain_timm(bed.model), [row for row in bed.rows if row[2] == "train"]
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    images = torch.stack([transform(Image.open(bed.table.parent / row[0])) for row in rows])
    labels = torch.tensor([network.pretrained_cfg["label_names"].index(row[1]) for row in rows])
    with torch.no_grad():
        features = network.forward_head(network.forward_features(images), pre_logits=True)
    head = network.get_classifier()
    optimiser = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(head(features), labels).backward()
        optimiser.step()
    save_file(network.state_dict(), bed.model / "model.safetensors")


def timm_hits(model, bed, split):
    """Each row of the split, and whether plain timm classifies it correctly."""
    network = plain_timm(model)
    config = timm.data.resolve_model_data_config(network)
    config |= {key: config[key][: config["input_size"][0]] for key in ("mean", "std")}
    transform = timm.data.create_transform(**config)
    rows = [row for row in bed.rows if row[2] == split]
    with torch.no_grad():
        mode = "L" if network.pretrained_cfg["input_size"][0] == 1 else "RGB"
        images = [Image.open(bed.table.parent / row[0]).convert(mode) for row in rows]
        logits = network(torch.stack([transform(image) for image in images]))
    names = network.pretrained_cfg["label_names"]
    return [(row, names[i] == row[1]) for row, i in zip(rows, logits.argmax(1), strict=True)]


AS_STORED = {"image_size": 4, "crop_pct": 1, "mean": [0], "std": [1], "classes": ["a", "b"]}


def reads_red(sign=1):
    """A network that answers b for a red image and a for a dark one, given `AS_STORED`."""
    network = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 1),
        torch.nn.ReLU(),
        torch.nn.Conv2d(4, 4, 1),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
        torch.nn.Linear(4, 2),
    )
    for parameter in network.parameters():
        parameter.data.zero_()
    network[0].weight.data[0, 0] = network[2].weight.data[0, 0] = 1
    network[5].weight.data[1, 0], network[5].bias.data[1] = 40 * sign, -20 * sign
    return network.eval()


def answered(folder, blocks, columns=("place",)):
    """Write a table for `reads_red`. A block is a count, a split, a label, an answer and cells.

    The images are noise whose mean red lies just to one side of a half, so no file property shows.
    """
    rng, rows = np.random.default_rng(0), []
    for count, split, label, answer, *cells in blocks:
        for _ in range(count):
            pixels = rng.integers(256, size=(4, 4, 3), dtype=np.uint8)
            half = rng.integers(4, 250, size=8)
            pixels[..., 0] = np.r_[half, 255 - half + (2 if answer == "b" else -2)].reshape(4, 4)
            rows.append([f"{len(rows)}.png", label, split, *cells])
            Image.fromarray(pixels).save(folder / rows[-1][0])
    return write_table(folder / "data.csv", rows, ["path", "label", "split", *columns])

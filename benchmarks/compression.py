"""What --pattern channels gains, beside magnitude pruning, in ONNX Runtime on one core.

python benchmarks/compression.py --sources SOURCES --beds celeba --seed 13 --sparsities 0.5
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
import torch.nn.functional as F
import torch_pruning
from harness import by_group, debias, show
from make_beds import BATCH, BEDS, make, read_split
from matplotlib.figure import Figure
from places import add_places
from torch import Tensor, nn

from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.runtime import silent
from debias_cli.export.graphs import write_onnx
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import Classifier
from debias_cli.models.inputs.opening import open_checkpoint
from debias_cli.models.onnx_file import Session
from debias_cli.report.deployed import latencies

KINDS = {"channels": "model.onnx", "channels, int8": "model.int8.onnx"}
MAGNITUDE = "magnitude pruning"


def as_onnx(classifier: Classifier, example: torch.Tensor, checkpoint: Checkpoint) -> bytes:
    with TemporaryDirectory() as scratch:
        write_onnx(classifier, example, checkpoint, path := Path(scratch) / "model.onnx")
        return path.read_bytes()


def by_magnitude(bed: Path, size: float, steps: int) -> nn.Module:
    """Torch-Pruning's usual recipe, to that share of the parameters, and then plain fine-tuning."""
    _, images, labels = read_split(bed, "train")
    model = timm.create_model(f"local-dir:{bed / 'model'}", pretrained=True).eval()
    wanted = size * sum(weight.numel() for weight in model.parameters())
    pruner = torch_pruning.pruner.BasePruner(
        model,
        images[:2],
        torch_pruning.importance.GroupMagnitudeImportance(),
        pruning_ratio=0.9,
        iterative_steps=90,
        round_to=8,
        ignored_layers=[model.get_classifier()],
    )
    while sum(weight.numel() for weight in model.parameters()) > wanted:
        pruner.step()
    torch.manual_seed(0)
    optimiser = torch.optim.AdamW(model.to(memory_format=torch.channels_last).train().parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-4, steps)
    for batch in torch.randint(len(images), (steps, BATCH)):
        optimiser.zero_grad()
        F.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    return model.to(memory_format=torch.contiguous_format).eval()


def models(
    bed: Path, sparsities: list[float], example: Tensor
) -> Iterator[tuple[str, float, bytes]]:
    """Each one's kind, sparsity and ONNX file."""
    checkpoint = open_checkpoint(bed / "model", None, LoadOptions(), silent)
    yield "checkpoint", 0, (whole := as_onnx(checkpoint.classifier(), example, checkpoint))
    for sparsity in sparsities:
        options = "--pattern", "channels", "--sparsity", sparsity, "--onnx", "--int8", "--no-report"
        debias("run", bed / "model", bed / "blind.csv", "--out", run := bed / "compact", *options)
        for kind, name in KINDS.items():
            yield kind, sparsity, (run / "deploy" / name).read_bytes()
        remix = json.loads((run / "report.json").read_text())["candidates"]["remix"]["settings"]
        size = (run / "deploy" / KINDS["channels"]).stat().st_size / len(whole)
        plain = by_magnitude(bed, size, remix["steps"] + remix["finetune_steps"])
        yield (
            MAGNITUDE,
            sparsity,
            as_onnx(Classifier(plain, checkpoint.layers), example, checkpoint),
        )


def main(bed: Path, sparsities: list[float]) -> None:
    rows, images, labels = read_split(bed, "test")
    made = list(models(bed, sparsities, images[0]))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    sessions = {str(number): Session(content) for number, (*_, content) in enumerate(made)}
    torch.set_num_threads(threads)
    times, lines, curves = list(latencies(sessions, images[0]).values()), [], {}
    for (kind, sparsity, content), session, ms in zip(made, sessions.values(), times, strict=True):
        answers = torch.cat([session(batch).argmax(dim=1) for batch in images.split(BATCH)])
        groups = 100 * by_group(rows, (answers == labels).numpy())
        curves.setdefault(kind, []).append((ms, groups.min()))
        ratios = f"{len(content) / len(made[0][2]):.2f}", f"{times[0] / ms:.2f}"
        lines.append([kind, sparsity, *ratios, f"{groups.min():.1f}", f"{groups.mean():.1f}"])
    show(bed.name, ("model", "sparsity", "size", "speed", "worst group", "mean over groups"), lines)
    axes = (figure := Figure((5, 3.5), layout="constrained")).subplots()
    for kind, points in curves.items():
        axes.plot(*np.transpose(points), "o-", label=kind)
    axes.set(xlabel="milliseconds for 32 images", ylabel="worst group (%)", title=bed.name)
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    figure.savefig(bed / "compression.png", dpi=150)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beds", nargs="+", choices=BEDS, default=["celeba", "waterbirds"])
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--sparsities", nargs="+", type=float, default=[0.3, 0.5, 0.7])
    add_places(parser)
    given = parser.parse_args()
    for name in given.beds:
        main(make(name, given.seed, given.sources, given.root), given.sparsities)

"""The measurements of `speed.py` that are made inside one process. Each prints a JSON object.

python benchmarks/speed_parts.py steps|compiled|clustering|answers|gpu PATH...
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import timm
import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from debias_cli.auditing.clustering import assign
from debias_cli.base.options.settings import Settings
from debias_cli.base.runtime import Runtime
from debias_cli.data.groups.groups import Groups
from debias_cli.data.loader import load
from debias_cli.models.execution import converted_weights, fastest_mode
from debias_cli.models.inference import InferenceLoop
from debias_cli.recipe.store.folder import RunFolder
from debias_cli.recipe.store.workspace import Workspace
from debias_cli.training.batches import Batches
from debias_cli.training.loop import Trainer
from debias_cli.training.masking import SensitivityLearner
from debias_cli.training.methods.registry import METHODS
from debias_cli.training.taskset import TaskSet

Figures = dict[str, float]
ROUNDS = 15


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def in_turn(**works: Callable[[], object]) -> Figures:
    """Each one's median time."""
    rounds = [[timed(work) for work in works.values()] for _ in range(ROUNDS)]
    return dict(zip(works, map(median, zip(*rounds, strict=True)), strict=True))


def _mask_trainer(run: Path) -> Trainer:
    workspace, runtime = Workspace(RunFolder.open(run)), Runtime.of(Settings())
    rows, settings = workspace.rows.of("train"), METHODS["remix"].settings({})
    task = TaskSet.balanced(Groups(rows, workspace.rows.labels[rows], rows % 2, rows % 2 == 1))
    classifier = workspace.checkpoint.classifier().to(runtime.device)
    learner = SensitivityLearner(classifier, task, settings).to(runtime.device)
    trainer = Trainer(
        learner, Batches(workspace.rows.manifest, task, "mask", settings, runtime), 1, ""
    )
    classifier.mode = fastest_mode(classifier, trainer.first.inputs, allow_bf16=True)
    return trainer


def steps(run: Path, model: Path) -> Figures:
    """The plain step has the same precision and layout, and a fused optimiser."""
    trainer = _mask_trainer(run)
    batch, mode = trainer.first, trainer.learner.classifier.mode
    network = timm.create_model(f"local-dir:{model}", pretrained=True).train()
    network.to(batch.inputs.device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), 1e-5, fused=True)

    def plain() -> None:
        optimiser.zero_grad()
        with torch.autocast(batch.inputs.device.type, torch.bfloat16, enabled=mode.bfloat16):
            logits = network(batch.inputs.contiguous(memory_format=torch.channels_last))
        F.cross_entropy(logits.float(), batch.labels).backward()
        optimiser.step()

    return in_turn(ours=lambda: trainer.step(batch, 0.6), plain=plain)


def compiled(run: Path) -> Figures:
    usual, other = _mask_trainer(run), _mask_trainer(run)
    other.learner.compile()
    compiling = timed(lambda: [other.step(other.first, elapsed) for elapsed in (0.2, 0.6)])
    return {"compiling": compiling} | in_turn(
        ours=lambda: usual.step(usual.first, 0.6), compiled=lambda: other.step(other.first, 0.6)
    )


def clustering(run: Path) -> Figures:
    """Both get unit vectors. Ours reads them from disk; scikit-learn's are in memory already."""
    workspace, k, found = Workspace(RunFolder.open(run)), 8, {}
    workspace.rows.labels  # noqa: B018 (reading the table is no part of k-means)
    ours = timed(lambda: found.update(ours=assign(workspace.outputs, k, 0, Runtime.of(Settings()))))
    points = normalize(workspace.outputs.embedded("embeddings"), copy=False)
    model = KMeans(k, random_state=0)
    plain = timed(lambda: model.fit(points))

    def inertia(clusters: np.ndarray) -> float:
        sums = [points[clusters == c].sum(axis=0, dtype=np.float64) for c in np.unique(clusters)]
        sizes = np.unique(clusters, return_counts=True)[1]
        return len(points) - sum(total @ total / n for total, n in zip(sums, sizes, strict=True))

    ratio = inertia(found["ours"]) / inertia(model.labels_)
    return {"ours": ours, "plain": plain, "inertia": ratio, "iterations": model.n_iter_}


def answers(run: Path, plain: Path) -> Figures:
    workspace = Workspace(RunFolder.open(run))
    ours, theirs = (
        workspace.outputs.embedded("logits").argmax(axis=1),
        torch.load(plain)[1].argmax(dim=1).numpy(),
    )
    accuracies = {"ours": ours == workspace.rows.labels, "plain": theirs == workspace.rows.labels}
    return {key: hits.mean() for key, hits in (accuracies | {"same": ours == theirs}).items()}


@torch.no_grad()
def gpu(run: Path) -> Figures:
    workspace, runtime = Workspace(RunFolder.open(run)), Runtime.of(Settings.of({"device": "cuda"}))
    manifest, classifier = workspace.rows.manifest, workspace.checkpoint.classifier().cuda()
    whole = InferenceLoop.over(np.arange(len(manifest)), 64, "", allow_bf16=True, shallow=True)
    inputs = next(load(manifest, whole.batches[:1], runtime))
    mode = fastest_mode(classifier, inputs, allow_bf16=True)
    with classifier.running(mode):
        weights = converted_weights(classifier, mode)
        forward = timed(lambda: [classifier(inputs, weights) for _ in whole.batches])
    return {
        "forward": forward,
        "decoding": timed(lambda: sum(1 for _ in load(manifest, whole.batches, runtime))),
        "ours": timed(lambda: whole.logits(classifier, manifest, runtime)),
    }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (steps, compiled, clustering, answers, gpu)}
    print(json.dumps(parts[sys.argv[1]](*map(Path, sys.argv[2:]))))

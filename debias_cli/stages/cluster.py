"""The cluster stage: k-means on the last embeddings, and the probe on the shallow features."""

import logging

import numpy as np
import pandas as pd
import torch

from debias_cli.base import files
from debias_cli.base.errors import DebiasError
from debias_cli.base.runtime import Runtime, random_stream
from debias_cli.data.manifest import TRAIN
from debias_cli.evaluation.scored_rows import ScoredRows
from debias_cli.groups.clusters import NEUTRAL, class_counts, default_k, dominant_classes
from debias_cli.groups.kmeans import Centres, kmeans, sample_for
from debias_cli.groups.probe import FOLDS, Folds, Probe
from debias_cli.models.inference import InferenceLoop
from debias_cli.options.settings import Settings
from debias_cli.stages.results import Cluster, Clustering
from debias_cli.store.checkpointer import Checkpointer, saving
from debias_cli.store.folder import CLUSTER_STAGE, Plan
from debias_cli.store.names import CLUSTERS
from debias_cli.store.record import Result
from debias_cli.store.workspace import Workspace
from debias_cli.training.loop import Snapshot

log = logging.getLogger(__name__)


def cluster(workspace: Workspace, asked: Settings, runtime: Runtime) -> Clustering:
    plan = workspace.folder.plan(CLUSTER_STAGE, asked)
    if not workspace.folder.skip(plan):
        with saving(workspace.folder, plan) as checkpointer:
            _fit(workspace, plan, runtime, checkpointer)
    return _summary(workspace)


def assign(workspace: Workspace, k: int, seed: int, runtime: Runtime) -> np.ndarray:
    """Return every row's cluster, by k-means on the training rows."""
    return _nearest(workspace, _centres(workspace, k, seed, runtime), k)


def find_conflicting(
    run: Workspace, rows: ScoredRows, settings: Settings, runtime: Runtime
) -> np.ndarray:
    """Mark the rows of other data that break the shortcut, according to the run's probe."""
    run.folder.require(CLUSTER_STAGE)
    checkpoint, manifest = rows.for_model(run.checkpoint)
    folds = Folds.of(
        run.labels, run.rows(TRAIN), random_stream(settings.seed, "probe"), run.subjects, run.task
    )
    probe = folds.probe(FOLDS, run.embedded("shallow", folds.sample))
    loop = InferenceLoop.over(
        np.arange(len(manifest)), settings.batch_size, "Inferring groups", shallow=True
    )
    batches = loop.outputs(checkpoint.classifier(), manifest, runtime)
    conflicting, done = [], 0
    for batch in batches:
        labels = manifest.labels[done : (done := done + len(batch.logits))]
        conflicting.append(probe.answer(np.asarray(batch.shallow), labels, run.task)[0] != labels)
    return np.concatenate(conflicting)


def _centres(workspace: Workspace, k: int, seed: int, runtime: Runtime) -> Centres:
    train = workspace.rows(TRAIN)
    classes = workspace.task.choices(workspace.labels[train])
    if k > len(train):
        raise DebiasError(
            f"Can't make {k:,} clusters of {len(train):,} training examples. Give a --k of at most "
            f"{len(train)}."
        )
    if k < classes:
        log.warning(
            "There are more classes (%d) than clusters (%d), so --method prusc will find few "
            "examples that break the shortcut. Raise --k if there are enough examples.",
            classes,
            k,
        )
    gpu = (runtime.device.index or 0) if runtime.device.type == "cuda" else None
    runtime.progress("Clustering", 0, 1)
    sample = sample_for(k, train, random_stream(seed, "k-means"))
    if gpu is not None:
        torch.cuda.empty_cache()  # FAISS has an allocator of its own
    found = kmeans(workspace.embedded("embeddings", sample), k, seed, gpu)
    runtime.progress("Clustering", 1, 1)
    if gpu is not None and found.device == "cpu":
        log.info("FAISS can't use the GPU, or ran out of GPU memory, so k-means ran on the CPU.")
    return found


def _nearest(workspace: Workspace, centres: Centres, k: int) -> np.ndarray:
    """Return each row's nearest centre.

    Each label of a multi-label model has its own k clusters.
    """
    nearest = np.concatenate([centres.nearest(part) for _, part in workspace.shards("embeddings")])
    _, questions = np.unique(workspace.task.questions(workspace.labels), return_inverse=True)
    return nearest + k * questions


def _fit(workspace: Workspace, plan: Plan, runtime: Runtime, checkpointer: Checkpointer) -> None:
    labels, train, seed = workspace.labels, workspace.rows(TRAIN), plan.settings.seed
    k = plan.settings.k or default_k(
        workspace.task.choices(labels[train]), workspace.image_count(train)
    )
    if not (found := checkpointer.load("clusters")):
        centres = _centres(workspace, k, seed, runtime)
        clusters = torch.from_numpy(_nearest(workspace, centres, k))
        found = Snapshot({"clusters": clusters}, {"k": k, "device": centres.device})
        checkpointer.save(found, "clusters")
    probe, confidence = _probed(workspace, seed, runtime, checkpointer)
    table = {
        "cluster": found.tensors["clusters"].numpy(),
        "probe": probe,
        "confidence": confidence.round(4),
    }
    workspace.folder.publish(
        plan, {CLUSTERS: files.as_csv(pd.DataFrame(table))}, Result(**found.notes)
    )


def _probed(
    workspace: Workspace, seed: int, runtime: Runtime, checkpointer: Checkpointer
) -> list[np.ndarray]:
    """Return the class that the probe predicts for each row, and its probability."""
    folds = Folds.of(
        workspace.labels,
        workspace.rows(TRAIN),
        random_stream(seed, "probe"),
        workspace.subjects,
        workspace.task,
    )
    sampled, probes, task = (
        workspace.embedded("shallow", folds.sample),
        [],
        "Fitting a classifier on early features",
    )
    for fold in range(FOLDS + 1):
        runtime.progress(task, fold, FOLDS + 1)
        if not (saved := checkpointer.load(f"probe-{fold}")):
            fitted = folds.probe(fold, sampled)._asdict()
            saved = Snapshot({name: torch.tensor(part) for name, part in fitted.items()}, {})
            checkpointer.save(saved, f"probe-{fold}")
        probes.append(Probe(**{name: part.numpy() for name, part in saved.tensors.items()}))
    parts = [folds.predict(probes, *shard) for shard in workspace.shards("shallow")]
    runtime.progress(task, FOLDS + 1, FOLDS + 1)
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _summary(workspace: Workspace) -> Clustering:
    result, names = workspace.folder.entry(CLUSTER_STAGE).result, workspace.classes
    train = workspace.signals(TRAIN)
    counts = class_counts(
        train.clusters, train.labels, result.k * len(workspace.questions), len(names)
    )
    clusters = [
        Cluster(
            {names[i]: int(row[i]) for i in sorted(np.flatnonzero(row), key=(-row).__getitem__)},
            None if dominant == NEUTRAL else names[dominant],
        )
        for row, dominant in zip(counts, dominant_classes(counts), strict=True)
    ]
    wrong = np.bincount(train.labels[train.probe != train.labels], minlength=len(names))
    return Clustering(
        result.device,
        clusters,
        workspace.folder.model.probe_layer,
        samples=dict(zip(names, counts.sum(axis=0).tolist(), strict=True)),
        probe_wrong=dict(zip(names, wrong.tolist(), strict=True)),
    )

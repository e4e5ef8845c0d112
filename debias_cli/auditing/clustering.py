"""k-means on the checkpoint's last embeddings, and the probe on its shallow features."""

import logging

import numpy as np
import pandas as pd
import torch

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.settings import Settings
from debias_cli.base.runtime import Runtime, random_stream
from debias_cli.data.groups.clusters import default_k
from debias_cli.data.groups.kmeans import Centres, kmeans, sample_for
from debias_cli.data.groups.probe import FOLDS, Folds, Probe
from debias_cli.data.manifest import TRAIN
from debias_cli.data.rows import Rows
from debias_cli.evaluation.scored_rows import ScoredRows
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.inference import InferenceLoop
from debias_cli.models.outputs import Outputs
from debias_cli.training.checkpointer import Checkpointer, Snapshot

log = logging.getLogger(__name__)

PROBING = "Fitting a classifier on early features"
OLDEST_FOR_FAISS = 7
"""FAISS has no kernels for a GPU of a lower compute capability, and aborts the process on one."""


def cluster(
    outputs: Outputs, settings: Settings, runtime: Runtime, checkpointer: Checkpointer
) -> tuple[pd.DataFrame, int, str]:
    """Return a table of each row's cluster and probe answer, then k, and where k-means ran."""
    rows, train = outputs.rows, outputs.rows.of(TRAIN)
    k = settings.k or default_k(rows.task.choices(rows.labels[train]), rows.image_count(train))
    if not (found := checkpointer.load("clusters")):
        centres = _centres(outputs, k, settings.seed, runtime)
        clusters = torch.from_numpy(_nearest(outputs, centres, k))
        found = Snapshot({"clusters": clusters}, {"device": centres.device})
        checkpointer.save(found, "clusters")
    probe, confidence = _probed(outputs, settings.seed, runtime, checkpointer)
    table = {
        "cluster": found.tensors["clusters"].numpy(),
        "probe": probe,
        "confidence": confidence.round(4),
    }
    return pd.DataFrame(table), k, found.notes["device"]


def assign(outputs: Outputs, k: int, seed: int, runtime: Runtime) -> np.ndarray:
    """Return every row's cluster, by k-means on the training rows."""
    return _nearest(outputs, _centres(outputs, k, seed, runtime), k)


def find_conflicting(
    checkpoint: Checkpoint, outputs: Outputs, other: ScoredRows, runtime: Runtime
) -> np.ndarray:
    """Mark the rows of `other` data that break the shortcut, according to a run's probe."""
    settings, task = other.request.settings, outputs.rows.task
    checkpoint, manifest = other.for_model(checkpoint)
    folds = _folds(outputs.rows, settings.seed)
    probe = folds.probe(FOLDS, outputs.embedded("shallow", folds.sample))
    loop = InferenceLoop.over(
        np.arange(len(manifest)), settings.batch_size, "Inferring groups", shallow=True
    )
    batches = loop.outputs(checkpoint.classifier(), manifest, runtime)
    conflicting, done = [], 0
    for batch in batches:
        labels = manifest.labels[done : (done := done + len(batch.logits))]
        conflicting.append(probe.answer(np.asarray(batch.shallow), labels, task)[0] != labels)
    return np.concatenate(conflicting)


def _centres(outputs: Outputs, k: int, seed: int, runtime: Runtime) -> Centres:
    rows = outputs.rows
    train = rows.of(TRAIN)
    classes = rows.task.choices(rows.labels[train])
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
    is_usable = gpu is not None and torch.cuda.get_device_capability(gpu)[0] >= OLDEST_FOR_FAISS
    found = kmeans(outputs.embedded("embeddings", sample), k, seed, gpu if is_usable else None)
    runtime.progress("Clustering", 1, 1)
    if gpu is not None and found.device == "cpu":
        log.info("FAISS can't use the GPU, or ran out of GPU memory, so k-means ran on the CPU.")
    return found


def _nearest(outputs: Outputs, centres: Centres, k: int) -> np.ndarray:
    """Return each row's nearest centre.

    Each label of a multi-label model has its own k clusters.
    """
    nearest = np.concatenate([centres.nearest(part) for _, part in outputs.shards("embeddings")])
    rows = outputs.rows
    _, questions = np.unique(rows.task.questions(rows.labels), return_inverse=True)
    return nearest + k * questions


def _folds(rows: Rows, seed: int) -> Folds:
    rng = random_stream(seed, "probe")
    return Folds.of(rows.labels, rows.of(TRAIN), rng, rows.subjects, rows.task)


def _probed(
    outputs: Outputs, seed: int, runtime: Runtime, checkpointer: Checkpointer
) -> list[np.ndarray]:
    """Return the class that the probe predicts for each row, and its probability."""
    folds, probes = _folds(outputs.rows, seed), []
    sampled = outputs.embedded("shallow", folds.sample)
    for fold in range(FOLDS + 1):
        runtime.progress(PROBING, fold, FOLDS + 1)
        if not (saved := checkpointer.load(f"probe-{fold}")):
            fitted = folds.probe(fold, sampled)._asdict()
            saved = Snapshot({name: torch.tensor(part) for name, part in fitted.items()}, {})
            checkpointer.save(saved, f"probe-{fold}")
        probes.append(Probe(**{name: part.numpy() for name, part in saved.tensors.items()}))
    parts = [folds.predict(probes, *shard) for shard in outputs.shards("shallow")]
    runtime.progress(PROBING, FOLDS + 1, FOLDS + 1)
    return [np.concatenate(column) for column in zip(*parts, strict=True)]

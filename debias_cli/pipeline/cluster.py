"""The cluster stage: k-means on the last embeddings, and the probe on the shallow features."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from debias_cli.data.manifest import TRAIN
from debias_cli.discovery.clusters import NEUTRAL, class_counts, default_k, dominant_classes
from debias_cli.discovery.kmeans import Assignment, kmeans
from debias_cli.discovery.probe import probe_predictions
from debias_cli.errors import DebiasError
from debias_cli.pipeline import files
from debias_cli.pipeline.folder import CLUSTER_STAGE, CLUSTERS, Plan
from debias_cli.pipeline.results import Cluster, Clustering
from debias_cli.pipeline.workspace import Workspace
from debias_cli.runtime import Runtime, random_stream

log = logging.getLogger(__name__)


def cluster(workspace: Workspace, options: Mapping[str, Any], runtime: Runtime) -> Clustering:
    plan = workspace.folder.plan(CLUSTER_STAGE, options)
    if not workspace.folder.skip(plan):
        _fit(workspace, plan, runtime)
    return _summary(workspace)


def assign(workspace: Workspace, k: int, seed: int, runtime: Runtime) -> Assignment:
    """Every row's cluster, by k-means on the training rows."""
    train = workspace.rows(TRAIN)
    classes = len(np.unique(workspace.labels[train]))
    if k > len(train):
        raise DebiasError(
            f"Can't make {k:,} clusters of {len(train):,} training images. Give a --k of at most "
            f"{len(train)}."
        )
    if k < classes:
        log.warning(
            "There are more classes (%d) than clusters (%d), so prusc will find few hard cases. "
            "Raise --k if there are images enough.",
            classes,
            k,
        )
    gpu = (runtime.device.index or 0) if runtime.device.type == "cuda" else None
    runtime.progress("Clustering", 0, 1)
    found = kmeans(workspace.embedded("embeddings"), train, k, seed, gpu)
    runtime.progress("Clustering", 1, 1)
    if gpu is not None and found.device == "cpu":
        log.info("This build of FAISS can't use the GPU, so k-means ran on the CPU.")
    return found


def _fit(workspace: Workspace, plan: Plan, runtime: Runtime) -> None:
    labels, train, seed = workspace.labels, workspace.rows(TRAIN), plan.settings.seed
    k = plan.settings.k or default_k(len(np.unique(labels[train])), len(train))
    found = assign(workspace, k, seed, runtime)
    probe, confidence = probe_predictions(
        workspace.embedded("shallow"),
        labels,
        train,
        random_stream(seed, "probe"),
        partial(runtime.progress, "Fitting the probe"),
    )
    table = pd.DataFrame(
        {"cluster": found.clusters, "probe": probe, "confidence": confidence.round(4)}
    )
    workspace.folder.publish(
        plan, {CLUSTERS: files.as_csv(table)}, {"k": k, "device": found.device}
    )


def _summary(workspace: Workspace) -> Clustering:
    result, names = workspace.folder.entry(CLUSTER_STAGE)["result"], workspace.classes
    train = workspace.rows(TRAIN)
    table, labels = workspace.clusters().iloc[train], workspace.labels[train]
    counts = class_counts(table["cluster"].to_numpy(), labels, result["k"], len(names))
    clusters = [
        Cluster(
            {names[i]: int(row[i]) for i in sorted(np.flatnonzero(row), key=(-row).__getitem__)},
            None if dominant == NEUTRAL else names[dominant],
        )
        for row, dominant in zip(counts, dominant_classes(counts), strict=True)
    ]
    wrong = np.bincount(labels[table["probe"] != labels], minlength=len(names))
    return Clustering(
        result["device"],
        clusters,
        workspace.folder.record["model"]["probe_layer"],
        samples=dict(zip(names, counts.sum(axis=0).tolist(), strict=True)),
        probe_wrong=dict(zip(names, wrong.tolist(), strict=True)),
    )

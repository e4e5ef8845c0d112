"""The cluster stage: k-means on the last embeddings, and the probe on the shallow features."""

import numpy as np

from debias_cli.auditing import clustering
from debias_cli.base import files
from debias_cli.base.options.settings import Settings
from debias_cli.base.runtime import Runtime
from debias_cli.data.groups.clusters import NEUTRAL, class_counts, dominant_classes
from debias_cli.data.manifest import TRAIN
from debias_cli.recipe.results import Cluster, Clustering
from debias_cli.recipe.store.folder import Made, Step
from debias_cli.recipe.store.names import CLUSTERS
from debias_cli.recipe.store.record import Result
from debias_cli.recipe.store.workspace import Workspace
from debias_cli.training.checkpointer import Checkpointer
from debias_cli.training.methods.all_settings import in_effect


def cluster(workspace: Workspace, asked: Settings, runtime: Runtime) -> Clustering:
    def make(checkpointer: Checkpointer) -> Made:
        table, k, device = clustering.cluster(workspace.outputs, settings, runtime, checkpointer)
        return Made({CLUSTERS: files.as_csv(table)}, Result(k=k, device=device))

    with workspace.config.updated("cluster", asked) as options:
        settings = Settings.of(options)
        step = Step("cluster", ["embed"], in_effect("cluster", settings))
        return _summary(workspace, workspace.folder.step(step, make))


def _summary(workspace: Workspace, result: Result) -> Clustering:
    rows, names = workspace.rows, workspace.rows.classes
    train = workspace.signals.where(rows.of(TRAIN))
    counts = class_counts(train.clusters, train.labels, result.k * len(rows.questions), len(names))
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

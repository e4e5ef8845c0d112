"""The taskset stage: the rows that a candidate learns from."""

import logging
from collections.abc import Mapping
from typing import Any

import pandas as pd

from debias_cli.data.manifest import TRAIN
from debias_cli.discovery.taskset import Findings, TaskSet
from debias_cli.methods.method import Method
from debias_cli.pipeline import files
from debias_cli.pipeline.folder import TASKSET, TASKSET_STAGE
from debias_cli.pipeline.results import TaskSetSize
from debias_cli.pipeline.workspace import Workspace
from debias_cli.runtime import random_stream

log = logging.getLogger(__name__)

COLUMNS = ("row", "cluster", "hard", "weight", "margin")


def taskset(
    workspace: Workspace, candidate: str, method: Method, options: Mapping[str, Any]
) -> TaskSetSize:
    folder = workspace.folder
    plan = folder.plan(TASKSET_STAGE, options, candidate, inputs=method.name)
    if not folder.skip(plan):
        train = workspace.rows(TRAIN)
        clusters, probe = workspace.clusters()[["cluster", "probe"]].to_numpy()[train].T
        found = Findings(train, workspace.labels[train], clusters, probe)
        task = method.taskset(found, random_stream(plan.settings.seed, "task set"))
        if not task.hard.any():
            log.warning(
                "%s found no hard cases: no row seems to break a shortcut. It goes on with "
                "balanced classes, but has little to learn from.",
                candidate,
            )
        columns = (task.rows, task.clusters, task.hard.astype(int), task.weights, task.margins)
        table = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
        result = {"samples": len(task.rows), "hard_cases": int(task.hard.sum())}
        folder.publish(plan, {TASKSET: files.as_csv(table)}, result)
    return TaskSetSize(**folder.entry(TASKSET_STAGE, candidate)["result"])


def read_taskset(workspace: Workspace, candidate: str) -> TaskSet:
    table = files.read_csv(workspace.folder.file(TASKSET, candidate))
    rows, clusters, hard, weights, margins = (table[name].to_numpy() for name in COLUMNS)
    return TaskSet(rows, clusters, hard.astype(bool), weights, margins)

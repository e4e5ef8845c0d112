"""What the two stages that train a candidate share."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from debias_cli.base import files
from debias_cli.base.runtime import Runtime
from debias_cli.data.manifest import TRAIN
from debias_cli.methods.method import Method
from debias_cli.options.settings import Settings
from debias_cli.selection.score import Scores
from debias_cli.store import migrations
from debias_cli.store.candidate import Candidate
from debias_cli.store.checkpointer import saving
from debias_cli.store.folder import TASKSET_STAGE, Plan, Stage
from debias_cli.store.origin import reopen
from debias_cli.store.record import Result
from debias_cli.store.workspace import Workspace
from debias_cli.training.distributed import sharing
from debias_cli.training.job import Trained, TrainingJob


def plan_for(candidate: Candidate, stage: Stage, asked: Settings) -> Plan:
    """Plan a training stage. One that an earlier release finished, with its defaults, stands."""
    former = _plan(candidate, migrations.as_released(candidate.method), stage, asked)
    is_finished = candidate.workspace.folder.is_current(former)
    return former if is_finished else _plan(candidate, candidate.method, stage, asked)


def _plan(candidate: Candidate, method: Method, stage: Stage, asked: Settings) -> Plan:
    """Plan the stage with default steps that suit the data, and with the audit's mixing."""
    workspace, rows = candidate.workspace, candidate.workspace.rows(TRAIN)
    classes = len(np.unique(workspace.labels[rows]))
    sized = method.sized(workspace.image_count(rows), classes)
    if sized.scales:
        own = workspace.manifest.modality.repair_defaults
        sized = replace(sized, defaults={**sized.defaults, **own})
    if (mix := workspace.folder.entry(TASKSET_STAGE, candidate.name).result.mix) is not None:
        sized = replace(sized, defaults={**sized.defaults, "mix": mix})
    return workspace.folder.plan(stage, asked, candidate.name, method=sized)


def train(
    workspace: Workspace,
    plan: Plan,
    job: TrainingJob,
    runtime: Runtime,
    outputs: Callable[[Trained], tuple[dict[str, bytes], Scores | None]],
    shared: bool = True,
) -> None:
    """Run the job, with any other processes if it is `shared`, and publish its `outputs`."""
    checkpoint, manifest = workspace.checkpoint, workspace.rereadable
    processes = sharing(job, partial(reopen, workspace.folder.model), manifest, runtime)
    with saving(workspace.folder, plan) as checkpointer:
        with processes if shared else nullcontext(runtime) as joint:
            trained = job(checkpoint, manifest, joint, checkpointer)
        (contents, scores), learner = outputs(trained), trained.trainer.learner
        contents[plan.stage.losses] = files.as_csv(
            pd.DataFrame(trained.trainer.history or {"step": []})
        )
        result = Result(
            sparsity=learner.classifier.sparsity(), validation=scores, found=learner.found
        )
        workspace.folder.publish(plan, contents, result)

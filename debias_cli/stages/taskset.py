"""The taskset stage: define a candidate, and choose the rows that it learns from."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from safetensors.torch import save

from debias_cli.auditing.copies import Edits
from debias_cli.auditing.encoding import Encoding
from debias_cli.auditing.named import named_groups
from debias_cli.base import files
from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.runtime import Runtime, random_stream
from debias_cli.data.attribute import UNKNOWN
from debias_cli.data.manifest import TRAIN, VAL
from debias_cli.groups.groups import Groups, cells_of
from debias_cli.groups.registry import groups_from
from debias_cli.methods.method import Method
from debias_cli.options.settings import Contrast, Mixing, Settings, columns_among
from debias_cli.stages import cluster
from debias_cli.stages.results import TaskSetSize
from debias_cli.store.candidate import TASKSET_COLUMNS, linear_head
from debias_cli.store.columns import column_values
from debias_cli.store.fingerprints import fingerprint
from debias_cli.store.folder import CLUSTER_STAGE, TASKSET_STAGE, Plan
from debias_cli.store.names import ARTEFACTS, TASKSET, VOCABULARY
from debias_cli.store.record import Result
from debias_cli.store.workspace import Workspace
from debias_cli.training.taskset import TaskSet

log = logging.getLogger(__name__)


class _Known(NamedTuple):
    """The rows that have every label that the candidate needs, and those labels."""

    rows: np.ndarray
    values: np.ndarray | None
    environments: np.ndarray | None
    named: Groups | None


def taskset(
    workspace: Workspace,
    candidate: str,
    method: Method,
    asked: Settings,
    runtime: Runtime,
    only_findings: bool,
    edits: Callable[[list[str]], Edits],
) -> TaskSetSize:
    """Build and store the candidate's task set, unless it is up to date.

    With `only_findings`, the groups are just the classes if the audit found no shortcut.
    `edits` takes the shortcuts that the user named, and returns the edits that suit the data.
    """
    folder = workspace.folder
    plan = folder.plan(TASKSET_STAGE, asked, candidate, method.name, method)
    shortcuts = plan.settings.shortcut
    named = named_groups(Encoding(workspace, runtime), shortcuts) if shortcuts else None
    known = _known(workspace, method, plan.settings, named)
    if labels := [column for column in known[1:3] if column is not None]:
        plan = plan.depending_on(hashlib.sha256(np.stack([known.rows, *labels]).data).hexdigest())
    if named:
        plan = plan.depending_on(hashlib.sha256(named.values.data).hexdigest())
    inferred, by_class = (
        _inferred(workspace, only_findings) if method.balances and not named else (None, False)
    )
    if inferred:
        known = known._replace(named=inferred.where(known.rows))
        plan = plan.depending_on(fingerprint(inferred.conflicting.tolist(), inferred.description))
    if Mixing in method.takes and (words := folder.file(VOCABULARY)).exists():
        plan = plan.depending_on(str(files.checksum(words)))  # training inserts its words
    if not folder.skip(plan):
        if method.refits_head:
            linear_head(workspace)  # so that a model without one is refused before training
        is_edited = Mixing in method.takes and bool(shortcuts or workspace.shortcuts)
        mix, artefacts = edits(shortcuts) if is_edited else (None, None)
        task_set = _task_set(workspace, method, plan, known, runtime)
        if mix == [] and plan.settings.objective == "erm":
            task_set = task_set.tempered(workspace.labels[task_set.rows])
        if Contrast in method.takes and not (by_class or task_set.conflicting.any()):
            log.warning(
                "%s found no example that seems to break a shortcut, so it has little to learn "
                "from.",
                candidate,
            )
        table = pd.DataFrame(dict(zip(TASKSET_COLUMNS, vars(task_set).values(), strict=True)))
        result = Result(samples=len(task_set.rows), hard_cases=int(task_set.conflicting.sum()))
        result.masked, result.by_class = plan.settings.mask != "none", by_class
        contents = {TASKSET: files.as_csv(table.astype({"hard": int}))}
        files.remove(folder.file(ARTEFACTS, candidate))
        if is_edited:
            result.mix = mix
            contents |= {} if artefacts is None else {ARTEFACTS: save({"artefacts": artefacts})}
        folder.publish(plan, contents, result)
    result = folder.entry(TASKSET_STAGE, candidate).result
    return TaskSetSize(result.samples, result.hard_cases, result.masked)


def _inferred(workspace: Workspace, only_findings: bool) -> tuple[Groups | None, bool]:
    """Return all rows' groups (None for the probe's), and whether they are only the classes."""
    groups = workspace.groups(np.arange(len(workspace.labels)))
    if only_findings and not workspace.shortcuts:
        return groups.as_classes(), True
    return None if groups.alignment is None else groups, False


def _known(
    workspace: Workspace, method: Method, settings: Settings, named: Groups | None
) -> _Known:
    split = VAL if method.refits_head else TRAIN
    asked = {"--group": settings.group} if settings.group else {}
    asked |= {"--environment": [settings.environment]} if settings.environment else {}
    found = {o: column_values(workspace, columns, split, o) for o, columns in asked.items()}
    rows, labels = workspace.rows(split), workspace.labels
    if named:
        asked["--shortcut"], found["--shortcut"] = (
            columns_among(settings.shortcut),
            named.values[rows],
        )
    kept = np.ones(len(rows), dtype=bool)
    for option, numbers in found.items():
        kept &= numbers != UNKNOWN
        if gaps := int((numbers == UNKNOWN).sum()):
            columns = listed(asked[option])
            log.warning("Left out %s %s rows that have no %s.", f"{gaps:,}", split, columns)
    if len(lost := np.setdiff1d(labels[workspace.rows(TRAIN)], labels[rows[kept]])):
        having = f" that have a {listed(chain(*asked.values()))}" if asked else ""
        raise DebiasError(
            f"{method.name} learns from the {split} rows{having}, and there are none of "
            f"{listed(workspace.classes[label] for label in lost)}. Add some."
        )
    values, environments = (
        found[option][kept] if option in found else None for option in ("--group", "--environment")
    )
    return _Known(rows[kept], values, environments, named.where(rows[kept]) if named else None)


def _task_set(
    workspace: Workspace, method: Method, plan: Plan, known: _Known, runtime: Runtime
) -> TaskSet:
    settings, rows = plan.settings, known.rows
    signals = replace(workspace.signals(rows), values=known.values, columns=settings.group)
    if settings.k and settings.k != workspace.folder.entry(CLUSTER_STAGE).result.k:
        signals = replace(
            signals, clusters=cluster.assign(workspace, settings.k, settings.seed, runtime)[rows]
        )
    groups = known.named or groups_from(settings.group_source, signals)
    task_set = method.sampler(groups, settings, random_stream(settings.seed, "task set"))
    if settings.objective == "erm":
        return task_set
    environments = known.environments
    if environments is None:
        assert known.values is not None, "an objective is refused with neither"
        environments = cells_of(groups.labels, known.values)
    task_set = task_set.among(environments[np.searchsorted(rows, task_set.rows)])
    if not task_set.environments.any():
        raise DebiasError(
            f"The rows that {plan.candidate} learns from are all of one environment, so there is "
            "nothing to compare. Give another --environment, or a method that uses every row."
        )
    return task_set

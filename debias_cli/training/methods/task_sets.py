"""Choosing the rows that a candidate learns from, and how often each is drawn."""

import hashlib
import logging
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.settings import Settings, columns_among
from debias_cli.base.runtime import random_stream
from debias_cli.data.attribute import UNKNOWN
from debias_cli.data.groups.groups import Groups, cells_of
from debias_cli.data.groups.registry import groups_from
from debias_cli.data.groups.signals import Signals
from debias_cli.data.manifest import TRAIN, VAL
from debias_cli.data.rows import Rows
from debias_cli.evaluation.columns import column_values
from debias_cli.training.methods.method import Method
from debias_cli.training.taskset import TaskSet

log = logging.getLogger(__name__)


class Known(NamedTuple):
    """The rows that have every label that the candidate needs, and those labels."""

    rows: np.ndarray
    values: np.ndarray | None
    environments: np.ndarray | None

    def digests(self) -> list[str]:
        """Return a digest of the labels, or nothing if the candidate reads none."""
        labels = [column for column in (self.values, self.environments) if column is not None]
        return [hashlib.sha256(np.stack([self.rows, *labels]).data).hexdigest()] if labels else []


def known_rows(rows: Rows, method: Method, settings: Settings, named: Groups | None) -> Known:
    """Read the labels that the settings name. `named` has the groups of any --shortcut."""
    split = VAL if method.is_cross_validated else TRAIN
    asked = {"--group": settings.group} if settings.group else {}
    asked |= {"--environment": [settings.environment]} if settings.environment else {}
    found = {o: column_values(rows, columns, split, o) for o, columns in asked.items()}
    own, labels = rows.of(split), rows.labels
    if named:
        asked["--shortcut"] = columns_among(settings.shortcut)
        found["--shortcut"] = named.values[own]
    kept = np.ones(len(own), dtype=bool)
    for option, numbers in found.items():
        kept &= numbers != UNKNOWN
        if gaps := int((numbers == UNKNOWN).sum()):
            columns = listed(asked[option])
            log.warning("Left out %s %s rows that have no %s.", f"{gaps:,}", split, columns)
    if len(lost := np.setdiff1d(labels[rows.of(TRAIN)], labels[own[kept]])):
        having = f" that have a {listed(chain(*asked.values()))}" if asked else ""
        raise DebiasError(
            f"{method.name} learns from the {split} rows{having}, and there are none of "
            f"{listed(rows.classes[label] for label in lost)}. Add some."
        )
    values, environments = (
        found[option][kept] if option in found else None for option in ("--group", "--environment")
    )
    return Known(own[kept], values, environments)


def task_set(
    name: str,
    method: Method,
    settings: Settings,
    known: Known,
    signals: Signals,
    groups: Groups | None,
) -> TaskSet:
    """Build a candidate's task set from every row's `groups`, or else from its own source."""
    rows = known.rows
    signals = replace(signals.where(rows), values=known.values, columns=settings.group)
    groups = groups.where(rows) if groups else groups_from(settings.group_source, signals)
    found = method.sampler(groups, settings, random_stream(settings.seed, "task set"))
    if settings.objective == "erm":
        return found
    environments = known.environments
    if environments is None:
        assert known.values is not None, "an objective is refused with neither"
        environments = cells_of(groups.labels, known.values)
    found = found.among(environments[np.searchsorted(rows, found.rows)])
    if not found.environments.any():
        raise DebiasError(
            f"The rows that {name} learns from are all of one environment, so there is "
            "nothing to compare. Give another --environment, or a method that uses every row."
        )
    return found

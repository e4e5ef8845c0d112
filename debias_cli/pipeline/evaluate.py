"""Scoring a model on true groups."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from debias_cli.data.from_dataset import read_datasets
from debias_cli.data.from_table import ALL
from debias_cli.data.manifest import Manifest
from debias_cli.errors import DebiasError
from debias_cli.evaluation.metrics import by_attribute, by_class
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.pipeline import inference
from debias_cli.pipeline.results import Evaluation
from debias_cli.pipeline.sources import (
    DataSource,
    ModelSource,
    PathSource,
    open_model,
    table_reader,
)
from debias_cli.runtime import Progress, Runtime
from debias_cli.settings import Options, Settings

log = logging.getLogger(__name__)

Groups = str | Sequence[str] | Mapping[str, Any]


def evaluate(
    model: ModelSource,
    data: DataSource,
    *,
    groups: Groups = (),
    baseline: ModelSource | None = None,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    images: PathSource | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Evaluation:
    """Accuracy over all rows, by class, and by class and attribute value.

    Args:
        model: A timm model folder, or a module.
        data: A table with path and label columns, or a Dataset of (input, label) pairs.
        groups: A table's attribute columns, or a mapping from an attribute's name to its value
            for each row scored.
        baseline: Another model to score on the same rows.
        split: "train", "val", "test" or "all". By default the test split, or all rows where the
            data has no splits.
        classes: The names of the models' outputs, in order.
        images: The folder that a table's paths start from, if not the table's own.
        progress: Called with a task's name, the units done and their total.

    Raises:
        DebiasError: The usage or the input is bad.
    """
    runtime, batch_size = Runtime.of(options, progress), Settings.of(options).batch_size
    given = {"model": model} | ({} if baseline is None else {"baseline": baseline})
    # Each model has its own preprocessing and order of classes. Both are checked before any pass.
    checkpoints = {role: open_model(source, data, classes) for role, source in given.items()}
    rows = {role: _read(data, split, groups, images, c) for role, c in checkpoints.items()}
    _check_attributes(rows["model"])
    results = {
        role: _score(checkpoint, rows[role], batch_size, runtime, f"Scoring the {role}")
        for role, checkpoint in checkpoints.items()
    }
    return replace(results["model"], baseline=results.get("baseline"))


def _read(
    data: DataSource,
    split: str | None,
    groups: Groups,
    images: PathSource | None,
    checkpoint: Checkpoint,
) -> Manifest:
    columns = [groups] if isinstance(groups, str) else [] if isinstance(groups, Mapping) else groups
    if isinstance(data, str | PathLike):
        reader = table_reader(checkpoint, images)
        manifest = reader.for_scoring(Path(data).expanduser(), split, columns)
        manifest.inputs.fingerprint()  # which lists any missing images
    elif columns or split not in (None, ALL):
        raise DebiasError(
            "A Dataset has no columns and no splits. Pass the rows to score, and groups as a "
            "mapping from an attribute's name to its values."
        )
    else:
        manifest = read_datasets({ALL: data}, checkpoint.classes, checkpoint.preprocessing)
    if isinstance(groups, Mapping):
        return replace(manifest, attributes={name: _as_text(v) for name, v in groups.items()})
    return manifest


def _as_text(values: Any) -> np.ndarray:
    values = values.tolist() if hasattr(values, "tolist") else values
    return np.array(["" if pd.isna(value) else str(value) for value in values], dtype=object)


def _check_attributes(manifest: Manifest) -> None:
    for name, values in manifest.attributes.items():
        if len(values) != len(manifest):
            raise DebiasError(
                f"The attribute {name!r} has {len(values):,} values for {len(manifest):,} rows. "
                "Give one for each row scored."
            )
        if (unknown := int((values == "").sum())) == len(values):
            raise DebiasError(f"{name!r} is empty in every row scored. Give another --group.")
        if unknown:
            log.warning("%r is empty in %d rows, which count in none of its groups.", name, unknown)


def _score(
    checkpoint: Checkpoint, manifest: Manifest, batch_size: int, runtime: Runtime, task: str
) -> Evaluation:
    classifier, labels, names = checkpoint.classifier(), manifest.labels, checkpoint.classes
    hits = inference.hits(classifier, manifest, np.arange(len(labels)), batch_size, runtime, task)
    groups = [
        group
        for name, values in manifest.attributes.items()
        for group in by_attribute(hits, labels, names, name, values)
    ]
    return Evaluation(
        split=str(manifest.splits[0]),
        samples=len(hits),
        accuracy=float(hits.mean()),
        worst_group_accuracy=min((group.accuracy for group in groups), default=None),
        sparsity=classifier.sparsity(),
        classes=by_class(hits, labels, names),
        groups=groups,
    )

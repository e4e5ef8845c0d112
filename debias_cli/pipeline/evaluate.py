"""Scoring a model on true groups."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from debias_cli.data.columns import SPLIT_NAMES
from debias_cli.data.from_dataset import read_datasets
from debias_cli.data.labels import loosely
from debias_cli.data.listing import UNSPLIT, Listing, Source
from debias_cli.data.manifest import TEST, Manifest
from debias_cli.data.screening import naming_all_unreadable
from debias_cli.errors import DebiasError
from debias_cli.evaluation.metrics import by_attribute, by_class
from debias_cli.hints import InputOptions, separate
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.pipeline import checks, inference, sources
from debias_cli.pipeline.results import Evaluation
from debias_cli.pipeline.sources import DataSource, ModelSource
from debias_cli.runtime import Progress, Runtime
from debias_cli.settings import Settings

log = logging.getLogger(__name__)

ALL = "all"

Groups = str | Sequence[str] | Mapping[str, Any]


def evaluate(
    model: ModelSource,
    data: DataSource,
    *,
    groups: Groups = (),
    baseline: ModelSource | None = None,
    split: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[InputOptions],
) -> Evaluation:
    """Accuracy over all rows, by class, and by class and attribute value.

    Args:
        model: A model folder, a checkpoint file, a hub name, or a module.
        data: A table, a folder of class folders, or a Dataset of (input, label) pairs.
        groups: A table's attribute columns, or a mapping from an attribute's name to its value
            for each row scored.
        baseline: Another model to score on the same rows.
        split: "train", "val", "test" or "all". By default the test split, or all rows where the
            data has no splits.
        progress: Called with a task's name, the units done and their total.
        options: What the files leave unsaid, for both models.

    Raises:
        DebiasError: The usage or the input is bad.
    """
    hints, settings = separate(options)
    runtime, batch_size = Runtime.of(settings, progress), Settings.of(settings).batch_size
    checkpoints = {"model": sources.open_checkpoint(model, data, hints, runtime.progress)}
    if baseline is not None:
        like = checkpoints["model"]
        checkpoints["baseline"] = sources.open_checkpoint(
            baseline, data, hints, runtime.progress, like
        )
    columns = [groups] if isinstance(groups, str) else [] if isinstance(groups, Mapping) else groups
    # Each model has its own preprocessing and order of classes. Both are checked before any pass.
    if isinstance(data, str | PathLike):
        source = Source.open(Path(data).expanduser(), hints)
        split, listing = _rows(source, split, columns)
        checkpoints = {role: _named(c, source, listing) for role, c in checkpoints.items()}
        if hints.skip_unreadable:
            listing, _ = sources.readable(listing, runtime.progress)
        checks.check_leaks(source, listing, runtime.progress)
        rows = {role: sources.manifest_of(listing, c) for role, c in checkpoints.items()}
    elif columns or split not in (None, ALL):
        raise DebiasError(
            "A Dataset has no columns and no splits. Pass the rows to score, and groups as a "
            "mapping from an attribute's name to its values."
        )
    else:
        split, listing = ALL, None
        rows = {
            role: read_datasets({ALL: data}, c.classes, c.model.preprocessing)
            for role, c in checkpoints.items()
        }
    if isinstance(groups, Mapping):
        attributes = {name: _as_text(values) for name, values in groups.items()}
        rows = {role: replace(manifest, attributes=attributes) for role, manifest in rows.items()}
    _check_attributes(rows["model"])
    with naming_all_unreadable(listing, runtime.progress):
        results = {
            role: _score(checkpoint, rows[role], split, batch_size, runtime, role)
            for role, checkpoint in checkpoints.items()
        }
    return replace(results["model"], baseline=results.get("baseline"))


def _rows(source: Source, split: str | None, columns: Sequence[str]) -> tuple[str, Listing]:
    """The split's name and rows: by default the test split's, or all where there are no splits."""
    wanted = loosely(split or (ALL if source.splits == {UNSPLIT} else TEST))
    wanted = SPLIT_NAMES.get(wanted, wanted)
    if wanted != ALL:
        source.require(wanted, "--split")
    listing = source.listing(source.splits if wanted == ALL else [wanted], columns)
    return wanted, listing


def _named(checkpoint: Checkpoint, source: Source, listing: Listing) -> Checkpoint:
    """A class may be missing from the split that is scored, and still have its output."""
    if not checkpoint.has_names and listing.rows["label"].nunique() < checkpoint.layers.classes:
        with suppress(DebiasError):
            listing = source.listing(source.splits)
    return sources.named_by(checkpoint, listing.rows["label"].unique(), listing.order)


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
    checkpoint: Checkpoint,
    manifest: Manifest,
    split: str,
    batch_size: int,
    runtime: Runtime,
    role: str,
) -> Evaluation:
    classifier, labels, names = checkpoint.classifier(), manifest.labels, checkpoint.classes
    rows, task = np.arange(len(labels)), f"Scoring the {role}"
    predicted = inference.predictions(classifier, manifest, rows, batch_size, runtime, task)
    checks.check_fit(labels, predicted, names, stop=False, who=role)
    hits = predicted == labels
    groups = [
        group
        for name, values in manifest.attributes.items()
        for group in by_attribute(hits, labels, names, name, values)
    ]
    return Evaluation(
        split=split,
        samples=len(hits),
        accuracy=float(hits.mean()),
        worst_group_accuracy=min((group.accuracy for group in groups), default=None),
        sparsity=classifier.sparsity(),
        classes=by_class(hits, labels, names),
        groups=groups,
    )

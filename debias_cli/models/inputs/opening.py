"""Opening MODEL and DATA in any form that the public functions take, and matching them up."""

import logging
import os
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn
from torch.utils.data import Dataset

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.paths import user_path
from debias_cli.base.runtime import Progress
from debias_cli.base.spelling import bare
from debias_cli.data import imagenet, screening
from debias_cli.data.answers import as_rows, names_for
from debias_cli.data.from_dataset import values_of
from debias_cli.data.input_kind import IMAGES, InputKind
from debias_cli.data.labels import names_from_data, output_indices
from debias_cli.data.listing import UNSPLIT, Listing, Source
from debias_cli.data.manifest import TEST, TRAIN, VAL, Manifest, firsts
from debias_cli.data.modality import Modality
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.model_format import Model
from debias_cli.models.opening import open_model, open_pair
from debias_cli.models.transformers_format import distinct

log = logging.getLogger(__name__)

PathSource = str | PathLike[str]
ModelSource = PathSource | nn.Module
DataSource = PathSource | Dataset[Any]

UNUSED = "unused"


def as_path(source: object) -> Path | None:
    return user_path(source) if isinstance(source, str | PathLike) else None


def open_checkpoint(
    model: ModelSource, data: DataSource | None, options: LoadOptions, progress: Progress
) -> Checkpoint:
    opened = open_model(_as_source(model), options, progress, _dataset(data) is None)
    return _checkpoint(opened, data, options)


def open_compared(
    model: ModelSource,
    baseline: ModelSource,
    data: DataSource,
    options: LoadOptions,
    progress: Progress,
) -> tuple[Checkpoint, Checkpoint]:
    """Open a model and its baseline. Each takes from the other any settings that it lacks."""
    sources = _as_source(model), _as_source(baseline)
    opened = open_pair(sources, options, progress, _dataset(data) is None)
    first, second = (_checkpoint(each, data, options) for each in opened)
    if first.task is not second.task:  # a bare state dict doesn't record its task
        first, second = first.as_multi_label(), second.as_multi_label()
    return _named_like(first, second), _named_like(second, first)


def _named_like(checkpoint: Checkpoint, other: Checkpoint) -> Checkpoint:
    borrows = other.has_names and not checkpoint.has_names and checkpoint.width == other.width
    return checkpoint.named(other.outputs) if borrows else checkpoint


def _as_source(model: ModelSource) -> str | nn.Module:
    return model if isinstance(model, nn.Module) else os.fspath(model)


def _dataset(data: DataSource | None) -> Dataset[Any] | None:
    return None if isinstance(data, str | PathLike) else data


def _checkpoint(model: Model, data: DataSource | None, options: LoadOptions) -> Checkpoint:
    checkpoint = Checkpoint.of(model, _dataset(data), options)
    if not model.multi_label or options.multi_label is not None:
        return checkpoint
    if data is not None and _has_one_label_each(data, checkpoint, options):
        raise DebiasError(
            "The checkpoint says that it is multi-label, but each example in the data has one "
            "label. Give --multi-label to score each output as a separate yes or no. Give "
            "--no-multi-label to predict the class with the highest output, which is right for a "
            "model that was trained with mixup."
        )
    return replace(checkpoint, model=model).as_multi_label()


def _has_one_label_each(data: DataSource, checkpoint: Checkpoint, options: LoadOptions) -> bool:
    """Return whether the data is single-label, though mixup may mark its model as multi-label."""
    if (path := as_path(data)) is None:
        items: Any = data
        return len(values_of(items[0][1])) == 1
    if bare(options.label_column or "") in map(bare, checkpoint.outputs):
        return False
    try:
        source = Source.open(path, options, checkpoint.modality.kind)
        listing = source.listing(source.splits - {TEST} or {TEST})
        labels_of(listing, named_by(checkpoint, listing))
    except DebiasError:
        return False
    return True


def reading_for(checkpoint: Checkpoint, options: LoadOptions) -> LoadOptions:
    """Return the options for reading DATA, with the checkpoint's task and class names filled in."""
    if (options.uncertain or options.blank) and not checkpoint.task.multi_label:
        raise DebiasError("--uncertain and --blank have no effect without --multi-label.")
    multi_label = checkpoint.task.multi_label
    names = None if multi_label and not checkpoint.has_names else checkpoint.outputs
    return options.model_copy(update={"multi_label": multi_label, "classes": names})


def open_for_repair(
    data: Path, val: Path | None, options: LoadOptions, kind: InputKind = IMAGES
) -> Source:
    """Open DATA, taking rows with no split as training rows. `val` replaces its validation rows."""
    source = Source.open(data, options, kind).relabelled({UNSPLIT: TRAIN})
    if TRAIN not in source.splits:
        raise DebiasError(
            f"The training split has no rows in {data}. Add training examples, or mark some rows "
            "as train."
        )
    if val is None:
        return source
    more = Source.open(val, options, kind).relabelled({UNSPLIT: VAL, TRAIN: UNUSED})
    more.require(VAL, "--val")
    return replace(source, parts=source.relabelled({VAL: UNUSED}).parts + more.parts)


def named_by(checkpoint: Checkpoint, listing: Listing) -> Checkpoint:
    """Return the checkpoint with its outputs named from the data, unless it has its own names."""
    if checkpoint.has_names:
        return checkpoint
    outputs, labels = checkpoint.width, listing.rows["label"].unique()
    if outputs == imagenet.CLASSES and listing.answers is None:
        if {*labels} <= {*imagenet.synsets()}:
            return checkpoint.named(imagenet.synsets())
        if len(labels) < outputs and {*imagenet.indices(labels).values()} - {None}:
            log.info("The model's 1,000 outputs are taken to be ImageNet's classes.")
            return checkpoint.named(distinct([d.split(",")[0] for d in imagenet.descriptions()]))
    natural = checkpoint.model.format.library == "timm"
    if names := (
        names_from_data(labels, outputs, listing.order, natural)
        if listing.answers is None
        else names_for(listing.answers, outputs)
    ):
        log.info(
            "The model doesn't name its classes, so they are assumed to be in this order: %s. If "
            "that is wrong, give the right order with --classes.",
            listed(names),
        )
    return checkpoint.named(names)


def readable(
    listing: Listing, modality: Modality, progress: Progress
) -> tuple[Listing, pd.DataFrame]:
    """Return the rows whose images can be decoded, and a table of the others' paths and faults."""
    paths = listing.rows["path"]
    faults = screening.unreadable(listing.files, modality, progress)
    if len(faults) == len(paths):
        raise screening.refusal(listing, faults)
    if faults:
        cited = listed(map(listing.cite, faults), most=5)
        log.warning("Left out %s unreadable examples: %s.", f"{len(faults):,}", cited)
    skipped = pd.DataFrame(
        {"path": paths[list(faults)], "reason": list(faults.values())}, dtype=str
    )
    return listing.where(~paths.index.to_series().isin(faults)), skipped


def manifest_of(listing: Listing, checkpoint: Checkpoint, exact: bool = True) -> Manifest:
    """Build a listing's manifest. Unless `exact`, large JPEGs are decoded at a reduced size."""
    rows, modality = listing.rows, checkpoint.modality
    inputs = modality.items(listing.files, exact)
    modality.survey(inputs)
    images, labels = labels_of(listing, checkpoint)
    manifest = Manifest(
        inputs,
        rows["path"].tolist(),
        labels[firsts(images)],
        np.array(rows["split"], dtype=str),
        listing.attribute_values(),
        units=units_of(rows["unit"], rows["path"]),
        modality=modality,
    )
    return manifest.answering(images, labels) if checkpoint.task.multi_label else manifest


def labels_of(listing: Listing, checkpoint: Checkpoint) -> tuple[np.ndarray, np.ndarray]:
    """Return each manifest row's index in the listing, and its class."""
    if listing.answers is not None:
        return as_rows(listing.answers, checkpoint.outputs)
    labels = output_indices(listing.rows["label"], checkpoint.classes, listing.order)
    return np.arange(len(labels)), labels


def units_of(subjects: pd.Series, paths: pd.Series) -> np.ndarray:
    """Number the rows by subject or, where the subject is unknown, by image."""
    return subjects.mask(subjects == "", paths).factorize()[0]

"""The inspect command: show how the inputs would be loaded. Nothing is trained or written."""

import logging
from dataclasses import replace
from typing import Unpack

import numpy as np

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.keywords import InputOptions
from debias_cli.base.options.settings import Settings
from debias_cli.base.paths import user_path
from debias_cli.base.runtime import Progress, Runtime, random_stream, working
from debias_cli.data import leaks, screening
from debias_cli.data.listing import UNSPLIT, Listing, Source
from debias_cli.data.manifest import TEST, TRAIN, VAL
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.inference import InferenceLoop
from debias_cli.models.inputs import checks, guess_check
from debias_cli.models.inputs.opening import (
    UNUSED,
    ModelSource,
    PathSource,
    as_path,
    manifest_of,
    named_by,
    open_checkpoint,
    open_for_repair,
    reading_for,
)
from debias_cli.recipe.results import Copy, DataSummary, Inspection, ModelSummary, Unreadable
from debias_cli.training.methods.all_settings import separate

log = logging.getLogger(__name__)

SAMPLE = 256


@working()
def inspect(
    model: ModelSource,
    data: PathSource | None = None,
    *,
    val: PathSource | None = None,
    progress: Progress | None = None,
    **options: Unpack[InputOptions],
) -> Inspection:
    """Report how the model and data are read, any problems in them, and accuracy on a sample.

    Bad usage or input raises a `DebiasError`, but unreadable images are reported instead.
    """
    load_options, settings = separate(options)
    runtime = Runtime.of(settings, progress)
    checkpoint = open_checkpoint(model, data, load_options, runtime.progress)
    if data is None:
        return Inspection(_model(checkpoint), None)
    load_options = reading_for(checkpoint, load_options)
    path, val = user_path(data), as_path(val)
    how = load_options, checkpoint.modality.kind
    source = open_for_repair(path, val, *how) if val else Source.open(path, *how)
    source = source.relabelled({UNSPLIT: TRAIN})
    source.check_columns([load_options.subject_column or ""])
    listing = _labelled(source).with_patients(checkpoint.modality)
    for warning in leaks.of_subjects(listing.rows, held_out=False):
        log.warning("%s", warning)
    checkpoint = named_by(checkpoint, listing)
    if checkpoint.model.guessed:
        reading = guess_check.better_reading(checkpoint, manifest_of(listing, checkpoint), runtime)
        checkpoint = guess_check.reread(checkpoint, reading)
    return Inspection(_model(checkpoint), _data(listing, checkpoint, settings, runtime))


def _labelled(source: Source) -> Listing:
    """List every row, or only the training and validation rows if the test rows have no labels."""
    try:
        return source.listing(source.splits - {UNUSED})
    except DebiasError as error:
        if not source.splits & {TRAIN, VAL}:
            raise
        listing = source.listing((TRAIN, VAL))
        log.warning("The test split is left out, since a repair doesn't need it. %s", error)
        return listing


def _model(checkpoint: Checkpoint) -> ModelSummary:
    model, layers, classifier = checkpoint.model, checkpoint.layers, checkpoint.classifier()
    stored = {str(d).removeprefix("torch.") for d in model.dtypes.values() if d.is_floating_point}
    return ModelSummary(
        architecture=model.format.architecture,
        library=model.format.library,
        parameters=sum(weight.numel() for weight in classifier.parameters()),
        dtypes=sorted(stored),
        sparsity=classifier.sparsity(),
        head=layers.head.name,
        feature_layer=layers.features.name if layers.features else None,
        probe_layer=layers.early.name,
        classes=checkpoint.outputs,
        preprocessing=checkpoint.modality.preprocessing_steps() or {},
        multi_label=checkpoint.task.multi_label,
    )


def _data(
    listing: Listing, checkpoint: Checkpoint, settings: Settings, runtime: Runtime
) -> DataSummary:
    manifest, classes = manifest_of(listing, checkpoint), checkpoint.classes
    faults = screening.unreadable(listing.files, checkpoint.modality, runtime.progress)
    if not faults:
        checkpoint.modality.summarise(manifest)
    counts = {
        split: dict(
            zip(
                classes,
                np.bincount(manifest.labels[rows], minlength=len(classes)).tolist(),
                strict=True,
            )
        )
        for split in (TRAIN, VAL, TEST)
        if len(rows := manifest.rows(split))
    }
    every, manifest = manifest, manifest.by_image()
    unreadable = [
        Unreadable(manifest.paths[row], listing.row_number(row), reason)
        for row, reason in faults.items()
    ]
    duplicates = [
        [Copy(manifest.paths[row], str(manifest.splits[row])) for row in rows]
        for rows in screening.copies(listing.files, runtime.progress)
    ]
    # Users choose options from this accuracy, so test rows are used only if there are no others.
    pool = (
        np.flatnonzero(manifest.splits != TEST) if counts.keys() != {TEST} else manifest.rows(TEST)
    )
    pool = np.setdiff1d(pool, list(faults))
    rows = np.sort(random_stream(settings.seed, "inspect").permutation(pool)[:SAMPLE])
    summary = DataSummary(str(listing.root), counts, unreadable, duplicates, len(rows), None)
    if not len(rows):
        return summary
    classifier = checkpoint.classifier()
    if every.image_numbers is not None:
        rows, manifest = np.flatnonzero(np.isin(every.image_numbers, rows)), every
    scoring = InferenceLoop.over(rows, settings.batch_size, "Scoring a sample")
    logits, labels = scoring.logits(classifier, manifest, runtime), manifest.labels[rows]
    predicted = classifier.task.predict(logits, labels)
    if classifier.task.multi_label:
        checks.check_answers(labels, logits, checkpoint.outputs, stop=False)
    else:
        checks.check_fit(labels, predicted, checkpoint.classes_by_output, stop=False)
    return replace(summary, accuracy=float((predicted == labels).mean()))

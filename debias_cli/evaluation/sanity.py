"""Checking that a model being scored was loaded with the right classes and preprocessing."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from debias_cli.base.errors import DebiasError
from debias_cli.base.runtime import Runtime
from debias_cli.data.manifest import TRAIN, VAL
from debias_cli.evaluation.grouping import Grouping
from debias_cli.evaluation.metrics import by_group
from debias_cli.evaluation.scored_rows import ScoredRows
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.inference import InferenceLoop
from debias_cli.models.inputs.checks import Misreading, misread_classes, misread_labels
from debias_cli.models.inputs.guess_check import better_reading, has_guess, reread
from debias_cli.models.inputs.opening import manifest_of

log = logging.getLogger(__name__)

TRAINING_IMAGES = 512


def confirm(
    suspicion: Misreading,
    checkpoint: Checkpoint,
    rows: ScoredRows,
    knows_every_class: bool,
    runtime: Runtime,
    role: str,
) -> Misreading | None:
    """Check again a model that seems wrongly loaded, and return None if it is loaded correctly.

    A model that follows a shortcut is at chance on balanced rows, and below chance where the
    shortcut is reversed. Unlike a wrongly loaded model, it does well on its training rows and on
    its best groups.
    """
    if rows.request.load_options.keep_class_order:
        return None
    try:
        manifest = rows.training_sample(checkpoint, TRAINING_IMAGES)
        if manifest is not None:
            title, size = f"Checking the {role} on training rows", rows.request.settings.batch_size
            loop = InferenceLoop.over(np.arange(len(manifest)), size, title)
            logits = loop.logits(checkpoint.classifier(), manifest, runtime)
            if checkpoint.task.multi_label:
                return misread_labels(manifest.labels, logits, checkpoint.outputs, role)
            names = checkpoint.classes_by_output
            return misread_classes(manifest.labels, logits.argmax(axis=1), names, role)
    except DebiasError:  # the training images needn't be on this machine
        log.debug("The training rows can't be scored.", exc_info=True)
    return suspicion if suspicion.is_order or not knows_every_class else None


def knows_every_class(groupings: Sequence[Grouping], correct: np.ndarray, choices: int) -> bool:
    """Return whether each class has some group on which the model clearly beats chance."""
    groups = [g for each in groupings for g in by_group(each, correct, None) if g.interval]
    known = {g.label for g in groups if g.interval and g.interval[0] > 1 / max(2, choices)}
    return bool(known) and known == {group.label for group in groups}


def settled(
    model: Checkpoint, baseline: Checkpoint | None, rows: ScoredRows, runtime: Runtime
) -> tuple[Checkpoint, Checkpoint | None]:
    """Return the model and the baseline, after checking any guessed preprocessing."""
    model, reading = _settled(model, rows, runtime, "model")
    if baseline is None:
        return model, None
    shared = {name: value for name, value in reading.items() if name in baseline.model.guessed}
    borrowed = replace(reread(baseline, shared).model, guessed=baseline.model.guessed)
    return model, _settled(replace(baseline, model=borrowed), rows, runtime, "baseline")[0]


def _settled(
    checkpoint: Checkpoint, rows: ScoredRows, runtime: Runtime, role: str
) -> tuple[Checkpoint, dict[str, Any]]:
    if not has_guess(checkpoint, None if rows.source else rows.request.data):
        return checkpoint, {}
    checkpoint, manifest = rows.for_model(checkpoint)
    for split in (TRAIN, VAL):
        if rows.source and split in rows.source.splits:
            with suppress(DebiasError):  # an evaluation needs neither these rows nor their images
                other = manifest_of(rows.source.listing([split]), checkpoint)
                other.inputs[0]  # This raises an error if the images aren't there.
                manifest = other
                break
    reading = better_reading(checkpoint, manifest, runtime, role)
    return reread(checkpoint, reading), reading

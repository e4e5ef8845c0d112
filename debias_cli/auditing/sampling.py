"""The costly part of an audit: a sample of the images is measured, and embedded by the encoder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from debias_cli.base.options.settings import ENCODER, NO_ENCODER
from debias_cli.base.paths import user_path
from debias_cli.base.runtime import Progress, Runtime, random_stream
from debias_cli.data.groups.signals import Signals
from debias_cli.data.manifest import Manifest, distinct
from debias_cli.data.modality import WordEncoder
from debias_cli.data.rows import Rows
from debias_cli.data.sample import Sample
from debias_cli.models.inference import in_batches
from debias_cli.models.inputs.opening import as_path

BATCH = 32
MEASURING = "Measuring the files"
ENCODING = "Encoding the images"
VARIABLE = "DEBIAS_ENCODER"
CACHE_VARIABLE = "DEBIAS_CACHE"


def drawn(rows: Rows, signals: Signals, seed: int, size: int) -> Sample:
    """Draw the audit's sample, half of it from unseen rows where the splits allow.

    It oversamples the likely minority rows, which the probe or the checkpoint gets wrong, and its
    weights undo that. Rows are drawn in the order of a hash of their paths. So a larger sample
    holds a smaller one, and one of slightly different data holds mostly the same images.
    """
    labels, unseen = rows.labels, rows.validating
    strata = 2 * labels + ((signals.probe != labels) | ~signals.correct)
    paths = f"{seed} " + rows.samples["path"].to_numpy(object)
    order = np.unique(pd.util.hash_array(paths), return_inverse=True)[1]
    unseen = unseen & (not rows.data.unseen)  # if every row is evidence, none is preferred
    train, val = np.flatnonzero(~unseen), np.flatnonzero(unseen)
    of_val = min(len(val), max(size // 2, size - len(train)))
    weights = np.zeros(len(labels))
    for part, count in ((train, size - of_val), (val, of_val)):
        if count:
            sample = Sample.of(strata[part], count, random_stream(0, "audit"), order[part])
            weights[part[sample.rows]] = sample.weights
    return Sample(np.flatnonzero(weights), weights[weights > 0])


def measured(
    manifest: Manifest, classes: Sequence[str], sample: Sample, runtime: Runtime
) -> pd.DataFrame:
    """Return a table of the sample, with the properties of each row's file if there are files."""

    def measure(row: int) -> dict[str, Any]:
        return manifest.modality.measure(manifest, row, classes[manifest.labels[row]])

    found: list[dict[str, Any]] = []
    if manifest.originals is not None:
        own, places = distinct(manifest.image_numbers, sample.rows)
        for properties in runtime.prefetched(measure, sample.rows[own]):
            runtime.progress(MEASURING, len(found), len(own))
            found.append(properties)
        runtime.progress(MEASURING, len(own), len(own))
        found = [found[place] for place in places]
    return pd.DataFrame(found).assign(row=sample.rows, weight=sample.weights)


def embed_images(
    encoder: WordEncoder,
    manifest: Manifest,
    rows: np.ndarray,
    progress: Progress,
    cache: Path | None,
) -> np.ndarray:
    """Return the encoder's embedding of each row, reading from the cache whatever it holds."""
    own, places = distinct(manifest.image_numbers, rows)
    parts: list[np.ndarray] = []
    progress(ENCODING, 0, len(own))
    for part in encoder.embed(manifest, in_batches(rows[own], BATCH), cache):
        parts.append(part)
        progress(ENCODING, sum(map(len, parts)), len(own))
    return np.concatenate(parts)[places]


def shared_cache() -> Path | None:
    """Return the folder in which the user wants embeddings to be kept between runs, if any."""
    return as_path(os.environ.get(CACHE_VARIABLE) or None)


def resolved(name: str | None) -> str:
    """Return the encoder's name, with the default filled in and a folder's path made absolute."""
    name = (name or os.environ.get(VARIABLE) or ENCODER).strip()
    if name.lower() == NO_ENCODER:
        return NO_ENCODER
    return str(here.resolve()) if (here := user_path(name)).is_dir() else name


def is_default(name: str | None) -> bool:
    """Return whether the user named no encoder, either by the option or by the variable."""
    return not (name or os.environ.get(VARIABLE))

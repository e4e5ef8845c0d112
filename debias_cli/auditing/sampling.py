"""The costly part of an audit: a sample of the images is measured, and embedded by the encoder."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from debias_cli.auditing.encoding import NO_WORDS
from debias_cli.auditing.findings import PEOPLE
from debias_cli.auditing.vocabulary import Vocabulary
from debias_cli.auditing.words import Words
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import as_listed
from debias_cli.base.options.settings import ENCODER, NO_ENCODER, Settings, columns_among
from debias_cli.base.paths import user_path
from debias_cli.base.runtime import Progress, Runtime, random_stream
from debias_cli.data.attribute import Attribute, distinct_titles
from debias_cli.data.groups.signals import Signals
from debias_cli.data.manifest import Manifest, distinct
from debias_cli.data.modality import WordEncoder
from debias_cli.data.rows import Rows
from debias_cli.data.sample import Sample, budget
from debias_cli.models.inference import in_batches
from debias_cli.models.inputs.opening import as_path

log = logging.getLogger(__name__)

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
    labels, unseen = rows.labels, rows.unseen
    strata = 2 * labels + ((signals.probe != labels) | ~signals.correct)
    paths = f"{seed} " + rows.samples["path"].to_numpy(object)
    order = np.unique(pd.util.hash_array(paths), return_inverse=True)[1]
    train, val = np.flatnonzero(~unseen), np.flatnonzero(unseen)
    of_val = min(len(val), max(size // 2, size - len(train)))
    weights = np.zeros(len(labels))
    for part, count in ((train, size - of_val), (val, of_val)):
        if count:
            sample = Sample.of(strata[part], count, random_stream(0, "audit"), order[part])
            weights[part[sample.rows]] = sample.weights
    return Sample(np.flatnonzero(weights), weights[weights > 0])


def measured(rows: Rows, sample: Sample, progress: Progress) -> pd.DataFrame:
    """Return a table of the sample, with the properties of each row's file if there are files."""
    found: list[dict[str, Any]] = []
    manifest, names = rows.manifest, rows.samples["label"]
    if manifest.originals is not None:
        own, places = distinct(rows.image_numbers, sample.rows)
        for row in sample.rows[own]:
            progress(MEASURING, len(found), len(own))
            found.append(manifest.modality.measure(manifest, row, names[row]))
        progress(MEASURING, len(own), len(own))
        found = [found[place] for place in places]
    return pd.DataFrame(found).assign(row=sample.rows, weight=sample.weights)


def read_shortcuts(
    manifest: Manifest, settings: Settings, runtime: Runtime
) -> dict[str, np.ndarray]:
    """Return each row's value for each --shortcut in words, on data outside a run folder.

    If there are too many rows, each class is sampled at random, and the other rows get "".
    """
    vocabulary = Vocabulary.read(as_path(settings.vocabulary), manifest.modality.reads_lists)
    if columns_among(settings.shortcut):
        raise DebiasError("Here --shortcut takes words. Name a column with --group.")
    named = [manifest.modality.named(e, manifest, vocabulary.lists) for e in settings.shortcut]
    if all(named):
        return _by_name([each for each in named if each], len(manifest))
    if (name := resolved(settings.encoder)) == NO_ENCODER or not manifest.modality.reads_words:
        raise DebiasError(NO_WORDS)
    encoder = manifest.modality.encoder(name, runtime, settings.allow_bf16)
    size = budget(runtime.device.type, len(manifest.task.parts(manifest.labels)))
    rng = random_stream(settings.seed, "audit")
    numbers = manifest.image_numbers  # all labels draw images in one order, and so share many
    order = 0 if numbers is None else rng.permutation(numbers.max() + 1)[numbers]
    sample = Sample.of(manifest.labels, size, rng, order)
    images = embed_images(encoder, manifest, sample.rows, runtime.progress, shared_cache())
    words = Words(sample, images, encoder.texts)
    found = [words.attribute(vocabulary.entry_of(as_listed(each))) for each in settings.shortcut]
    if any(each.personal for each in found):
        log.warning(PEOPLE)
    return _by_name(found, len(manifest))


def _by_name(attributes: list[Attribute], rows: int) -> dict[str, np.ndarray]:
    """Return each attribute's value for every row, under a name that no other one has."""
    return {
        name: np.array([*each.values, ""], dtype=object)[each.at(np.arange(rows))]
        for name, each in zip(distinct_titles(attributes), attributes, strict=True)
    }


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
    for batch in in_batches(rows[own], BATCH):
        parts.append(encoder.embed(manifest, batch, cache))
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

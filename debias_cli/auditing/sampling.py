"""The costly part of an audit: a sample of the images is measured, and embedded by the encoder."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save

from debias_cli.auditing.encoding import NO_WORDS, Encoding
from debias_cli.auditing.findings import PEOPLE
from debias_cli.auditing.vocabulary import Vocabulary
from debias_cli.auditing.words import Words
from debias_cli.base import files
from debias_cli.base.errors import DebiasError
from debias_cli.base.runtime import Progress, Runtime, random_stream
from debias_cli.data.manifest import VAL, Manifest, distinct
from debias_cli.data.modality import WordEncoder
from debias_cli.data.sample import Sample, budget
from debias_cli.inputs.opening import as_path
from debias_cli.models.inference import in_batches
from debias_cli.options.loading import as_listed
from debias_cli.options.settings import ENCODER, NO_ENCODER, Settings, columns_among
from debias_cli.store.checkpointer import Checkpointer, saving
from debias_cli.store.folder import AUDIT_STAGE, CLUSTER_STAGE
from debias_cli.store.names import AUDIT_PAGE, ENCODED, FINDINGS, MEASURED, PROMPTS, VOCABULARY
from debias_cli.store.record import Result
from debias_cli.store.workspace import Workspace
from debias_cli.training.loop import Snapshot

log = logging.getLogger(__name__)

BATCH = 32
MEASURING = "Measuring the files"
ENCODING = "Encoding the images"


def encode(workspace: Workspace, asked: Settings, runtime: Runtime) -> Encoding:
    """Measure and embed a sample of the images, unless the stored sample is up to date."""
    folder, manifest = workspace.folder, workspace.manifest
    folder.require(CLUSTER_STAGE)
    seed = folder.entry(CLUSTER_STAGE).settings["seed"]
    given = Settings(encoder=resolved(asked.encoder)) if asked.encoder else Settings()
    named = folder.plan(AUDIT_STAGE, given).settings.encoder
    name = named if manifest.modality.reads_words else NO_ENCODER
    plan = folder.plan(AUDIT_STAGE, Settings(encoder=resolved(name)), inputs=str(seed))
    plan.entry.options = {"encoder": named} if named else {}  # the default isn't remembered
    if path := as_path(asked.vocabulary):
        Vocabulary.read(path)  # so that a fault is reported in the user's own file
        folder.set_vocabulary_aside(path)
        files.write(folder.file(VOCABULARY), path.read_bytes())
    encoding = Encoding(workspace, runtime)
    if resolved(name) != NO_ENCODER and not (encoding.identity and folder.is_current(plan)):
        try:
            encoding.encoder = manifest.modality.encoder(resolved(name), runtime)
        except DebiasError as error:
            if not is_default(name):
                raise
            encoding.missing = f"{str(error).split('. ')[0]}."
            log.warning("%s Going on without words, so only the other sources are checked.", error)
    if not encoding.encoder and folder.skip(plan):
        return encoding
    sample = _sample(
        workspace,
        budget(runtime.device.type, len(workspace.questions)),
        random_stream(seed, "audit"),
    )
    table = pd.DataFrame(_measured(workspace, sample.rows, runtime))
    contents = {MEASURED: files.as_csv(table.assign(row=sample.rows, weight=sample.weights))}
    with saving(folder, plan) as checkpointer:
        identity = None
        if encoder := encoding.encoder:
            identity = {"name": encoder.name, "sha256": encoder.sha256}
            images = embed_images(encoder, manifest, sample.rows, runtime.progress, checkpointer)
            contents[ENCODED] = save({"images": torch.from_numpy(images)})
        for stale in (ENCODED, PROMPTS, FINDINGS, AUDIT_PAGE):
            files.remove(folder.file(stale))
        folder.publish(plan, contents, Result(encoder=identity))
    return encoding


def read_shortcuts(
    manifest: Manifest, settings: Settings, runtime: Runtime
) -> dict[str, np.ndarray]:
    """Return each row's value for each --shortcut in words, on data outside a run folder.

    If there are too many rows, each class is sampled at random, and the other rows get "".
    """
    vocabulary = Vocabulary.read(as_path(settings.vocabulary))
    if columns_among(settings.shortcut):
        raise DebiasError("Here --shortcut takes words. Name a column with --group.")
    if (name := resolved(settings.encoder)) == NO_ENCODER or not manifest.modality.reads_words:
        raise DebiasError(NO_WORDS)
    encoder = manifest.modality.encoder(name, runtime)
    size = budget(runtime.device.type, len(manifest.task.parts(manifest.labels)))
    rng = random_stream(settings.seed, "audit")
    sample = Sample.of(manifest.labels, size, rng, manifest.image_numbers)
    words, found = (
        Words(
            sample, embed_images(encoder, manifest, sample.rows, runtime.progress), encoder.texts
        ),
        {},
    )
    for shortcut in settings.shortcut:
        attribute = words.attribute(vocabulary.entry_of(as_listed(shortcut)))
        if attribute.personal:
            log.warning(PEOPLE)
        found[attribute.name] = np.array([*attribute.values, ""], dtype=object)[
            attribute.at(np.arange(len(manifest)))
        ]
    return found


def embed_images(
    encoder: WordEncoder,
    manifest: Manifest,
    rows: np.ndarray,
    progress: Progress,
    checkpointer: Checkpointer | None = None,
) -> np.ndarray:
    """Return the encoder's embedding of each row, resuming from a save if there is one."""
    own, places = distinct(manifest.image_numbers, rows)
    rows, saved = rows[own], checkpointer.load() if checkpointer else None
    parts = (
        [saved.tensors["images"].numpy()]
        if saved and saved.notes["sha256"] == encoder.sha256
        else []
    )
    done = sum(map(len, parts))
    progress(ENCODING, done, len(rows))
    for batch in in_batches(rows[done:], BATCH):
        parts.append(encoder.embed(manifest, batch))
        done += len(batch)
        if checkpointer and checkpointer.is_due(done, len(rows)):
            images = torch.from_numpy(np.concatenate(parts))
            checkpointer.save(Snapshot({"images": images}, {"sha256": encoder.sha256}))
        progress(ENCODING, done, len(rows))
    return np.concatenate(parts)[places]


def _sample(workspace: Workspace, size: int, rng: np.random.Generator) -> Sample:
    """Draw the audit's sample, half of it from the validation rows where the splits allow.

    It oversamples likely minority rows: training rows that the probe gets wrong, and validation
    rows that the checkpoint gets wrong. Within a class, a validation row's chance depends on that
    outcome alone. So this is a case-control sample, on which an exact test holds.
    """
    labels, validating = workspace.labels, (workspace.samples["split"] == VAL).to_numpy()
    probed = workspace.signals(np.arange(len(labels))).probe
    likely = np.where(validating, ~workspace.predictions.correct, probed != labels)
    train, val = np.flatnonzero(~validating), np.flatnonzero(validating)
    of_val = min(len(val), max(size // 2, size - len(train)))
    weights = np.zeros(len(labels))
    for part, count in ((train, size - of_val), (val, of_val)):
        images = None if (numbers := workspace.image_numbers) is None else numbers[part]
        sample = Sample.of((2 * labels + likely)[part], count, rng, images)
        weights[part[sample.rows]] = sample.weights
    return Sample(np.flatnonzero(weights), weights[weights > 0])


def _measured(workspace: Workspace, rows: np.ndarray, runtime: Runtime) -> list[dict[str, Any]]:
    """Return the properties of each row's file, or an empty list if the data has no files."""
    measured: list[dict[str, Any]] = []
    manifest, names = workspace.manifest, workspace.samples["label"]
    if manifest.files:
        own, places = distinct(workspace.image_numbers, rows)
        for row in rows[own]:
            runtime.progress(MEASURING, len(measured), len(own))
            measured.append(manifest.modality.measure(manifest, row, names[row]))
        runtime.progress(MEASURING, len(own), len(own))
        measured = [measured[place] for place in places]
    return measured


VARIABLE = "DEBIAS_ENCODER"


def resolved(name: str | None) -> str:
    """Return the encoder's name, with the default filled in and a folder's path made absolute."""
    name = (name or os.environ.get(VARIABLE) or ENCODER).strip()
    if name.lower() == NO_ENCODER:
        return NO_ENCODER
    return str(here.resolve()) if (here := Path(name).expanduser()).is_dir() else name


def is_default(name: str | None) -> bool:
    """Return whether the user named no encoder, either by the option or by the variable."""
    return not (name or os.environ.get(VARIABLE))

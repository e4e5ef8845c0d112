"""The embed stage: one pass gives the last embeddings, the shallow features and the logits."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from safetensors.numpy import save

from debias_cli.auditing.review.parsing import read_review
from debias_cli.auditing.review.shortcut import Review
from debias_cli.auditing.vocabulary import Vocabulary
from debias_cli.base import files
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.options.settings import Settings
from debias_cli.base.packing import fingerprint
from debias_cli.base.runtime import Progress, Runtime
from debias_cli.data import changes, leaks
from debias_cli.data.from_dataset import read_datasets
from debias_cli.data.identity import identify
from debias_cli.data.listing import PATIENT, Listing, Source, as_subjects
from debias_cli.data.manifest import TEST, TRAIN, VAL, Manifest, hold_out
from debias_cli.data.rows import DataRecord
from debias_cli.data.screening import naming_all_unreadable
from debias_cli.evaluation import columns
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.inputs import checks, guess_check
from debias_cli.models.inputs.opening import (
    UNUSED,
    DataSource,
    ModelSource,
    as_path,
    manifest_of,
    named_by,
    open_checkpoint,
    open_for_repair,
    readable,
    reading_for,
    units_of,
)
from debias_cli.models.outputs import read_shards
from debias_cli.recipe import usage
from debias_cli.recipe.results import Overview, Split
from debias_cli.recipe.store import origin
from debias_cli.recipe.store.config import Config
from debias_cli.recipe.store.folder import Made, RunFolder, Step
from debias_cli.recipe.store.names import (
    AUDIT_PAGE,
    DIGESTS,
    EMBEDDINGS,
    FINDINGS,
    OF_EXPORT,
    SAMPLES,
    SKIPPED,
)
from debias_cli.recipe.store.record import Result
from debias_cli.recipe.store.shards import Sharding
from debias_cli.recipe.store.workspace import Workspace
from debias_cli.training import distributed
from debias_cli.training.checkpointer import Checkpointer
from debias_cli.training.methods.all_settings import in_effect

log = logging.getLogger(__name__)

MOST_CHECKED = 100_000
"""Roughly the most rows that are used to check the order of a multi-label model's outputs."""


class Inputs(NamedTuple):
    """The model and the data, as the user gave them."""

    model: ModelSource
    data: DataSource
    val: DataSource | None
    attributes: Mapping[str, Any]
    """The attribute values that take the place of a table's columns, if the data is a Dataset."""


class _Read(NamedTuple):
    checkpoint: Checkpoint
    manifest: Manifest
    source: Source | None = None
    listing: Listing | None = None
    skipped: pd.DataFrame = pd.DataFrame()
    rows: str | None = None
    """The digest of the rows, including those that were skipped."""


def embed(
    inputs: Inputs,
    out: Path,
    load_options: LoadOptions,
    asked: Settings,
    runtime: Runtime,
    auditing: bool = False,
) -> Workspace:
    """Read and check the inputs, start or reopen the run folder, and embed the images.

    With `auditing`, no test image is opened, not even to look for copies of it.
    """
    model, data, val, attributes = inputs
    places = model, data, val, load_options.images, load_options.base
    folder = RunFolder.open_or_start(out, [path for each in places if (path := as_path(each))])
    if attributes and as_path(data):
        raise DebiasError(
            "`attributes` can be used only with a Dataset. For a table, add the attributes as "
            "columns."
        )
    review = read_review(path) if (path := as_path(asked.review)) else Review()
    named = [*columns.named_in(asked), *(e.column for e in review.decided().shortcuts if e.column)]
    read = _read(inputs, load_options, named, runtime.progress)
    if vocabulary := as_path(asked.vocabulary):
        # Report an error in the vocabulary now, before the slow embedding.
        Vocabulary.read(vocabulary, read.manifest.modality.reads_lists)
    if reading := guess_check.better_reading(read.checkpoint, read.manifest, runtime):
        load_options = load_options.model_copy(update=reading)  # The run remembers these options.
        read = _read(inputs, load_options, named, runtime.progress)
    checkpoint, manifest, source, listing, skipped, rows = read
    if not auditing:
        usage.check_repairable(checkpoint, folder, load_options.multi_label)
    subjects = None if source else _subjects(manifest.attributes, load_options.subject_column)
    if subjects is not None:
        manifest = replace(manifest, units=units_of(subjects, pd.Series(manifest.paths)))
    checks.check_trainable(manifest, checkpoint)
    if held_out := not len(manifest.rows(VAL)):
        manifest = _held_out(manifest, asked.seed)
    if held_out and not (auditing or load_options.unseen):
        log.warning(
            "There is no validation split, so a fifth of the training rows are used for "
            "validation. The checkpoint may have been trained on those rows, so the accuracy that "
            "a repair costs can't be measured. If it wasn't trained on DATA, give --unseen. "
            "Otherwise give examples that it wasn't trained on with --val TABLE_OR_FOLDER, or mark "
            "their rows as val in a split column."
        )
    if source and listing:
        compared = source.relabelled({TEST: UNUSED}) if auditing else source
        divided = manifest if held_out else None
        leaked = leaks.in_files(
            compared, listing, manifest.modality, runtime.progress, divided
        ).warnings
    else:
        leaked = leaks.in_datasets(manifest, subjects)
    record = folder.record
    with naming_all_unreadable(listing, manifest.modality, runtime.progress):
        identity = identify(manifest, record.data.identity if record.data else {}, runtime.progress)
        manifest.modality.summarise(manifest)
    record.home = _absolute(out)
    record.model = origin.remember(model, load_options, checkpoint, record.model)
    record.data = DataRecord(
        path=_absolute(data),
        val=_absolute(val),
        images=str(listing.root) if listing else None,
        options=columns.table_options(load_options),
        held_out=held_out,
        skipped=len(skipped),
        rows=rows,
        identity=identity,
        leaks=leaked,
        unseen=load_options.unseen,
    )
    workspace = Workspace(folder, is_checked=True)
    workspace.checkpoint, workspace.rows.manifest = checkpoint, manifest
    workspace.config = Config(folder, afresh=True)
    # A table of millions of rows stays in memory only if its columns will be read.
    if source and (named or auditing):
        workspace.rows.source = source
    with workspace.config.updated("embed", asked):
        _embed(workspace, listing, not load_options.keep_class_order, asked, runtime)
    folder.set_vocabulary_aside(vocabulary)  # like any option, it has to be given again
    workspace.review = review
    if len(skipped):
        folder.write(SKIPPED, files.as_csv(skipped))
    else:
        folder.discard(SKIPPED)
    return workspace


def _held_out(manifest: Manifest, seed: int) -> Manifest:
    """Hold out whole subjects, unless they are too few, as when each class is one subject."""
    if (names := manifest.subject_names) is not None:
        others = manifest.subject_of_rows() if manifest.units is None else manifest.units
        units = pd.factorize(np.where(names == "", others, names))[0]
        with suppress(DebiasError):
            return replace(manifest, splits=hold_out(replace(manifest, units=units), seed).splits)
    return hold_out(manifest, seed)


def _embed(
    workspace: Workspace,
    listing: Listing | None,
    strict: bool,
    asked: Settings,
    runtime: Runtime,
) -> None:
    folder, checkpoint, manifest = workspace.folder, workspace.checkpoint, workspace.rows.manifest
    names = np.array(checkpoint.classes, dtype=object)[manifest.labels]
    table = pd.DataFrame({"path": manifest.paths, "label": names, "split": manifest.splits})
    given, numbers, images = folder.data.options, manifest.image_numbers, manifest.by_image()
    table = table if numbers is None else table.assign(image=numbers)
    has_subjects = "subject_column" in given or (listing and listing.rows["column"][0] == PATIENT)
    samples = files.as_csv(table.assign(subject=manifest.units) if has_subjects else table)
    inputs = fingerprint(
        folder.model.fingerprint,
        hashlib.sha256(samples).hexdigest(),
        folder.data.identity["digest"],
        folder.data.held_out,
        *filter(None, [given.get("pixel_range"), given.get("encoding"), folder.model.revision]),
    )
    step = Step("embed", settings=in_effect("embed", asked), inputs=inputs)
    sharding = Sharding.of(images, asked)

    def check_fit(home: Path) -> None:
        logits = read_shards(home, len(sharding.shards), "logits")
        if numbers is None:
            predicted = np.concatenate([part.argmax(axis=1) for part in logits])
            checks.check_fit(manifest.labels, predicted, checkpoint.classes_by_output, strict)
        else:
            rows = np.flatnonzero(numbers % -(-len(numbers) // MOST_CHECKED) == 0)
            sampled = np.concatenate([*logits])[numbers[rows]]
            checks.check_answers(manifest.labels[rows], sampled, checkpoint.outputs, strict)

    def make(checkpointer: Checkpointer) -> Made:
        with naming_all_unreadable(listing, manifest.modality, runtime.progress):
            start = sharding.saved(checkpointer)
            follow, reopen = partial(sharding.follow, start), partial(origin.reopen, folder.model)
            with distributed.sharing(follow, reopen, images, runtime) as joint:
                sharding.write(start, checkpoint, images, joint, checkpointer)
            check_fit(checkpointer.path)
            digests = save({"digests": manifest.digests})
        result = Result(shards=len(sharding.shards))
        return Made({SAMPLES: samples, DIGESTS: digests, EMBEDDINGS: checkpointer.path}, result)

    if folder.is_current(step):
        check_fit(folder.file(EMBEDDINGS))
    is_new = folder.entry(step.name).key != folder.key(step)
    folder.step(step, make, outdated=(FINDINGS, AUDIT_PAGE, *OF_EXPORT) if is_new else ())
    folder.save()  # MODEL and DATA may have moved


def overview(workspace: Workspace) -> Overview:
    workspace.folder.require("embed")
    rows, model, correct = workspace.rows, workspace.folder.model, workspace.outputs.correct
    splits = [
        Split(name, rows.image_count(rows.of(name)), float(correct[rows.of(name)].mean()))
        for name in (TRAIN, VAL)
    ]
    return Overview(model.architecture, rows.classes, model.preprocessing, splits, model.labels)


def _read(
    inputs: Inputs,
    load_options: LoadOptions,
    named: list[str],
    progress: Progress,
) -> _Read:
    """Open the model, and list the training and validation rows."""
    model, data, val, attributes = inputs
    path = as_path(data)
    if val is not None and (path is None) != (as_path(val) is None):
        raise DebiasError("`data` and `val` must both be paths, or both be Datasets.")
    checkpoint = open_checkpoint(model, data, load_options, progress)
    load_options = reading_for(checkpoint, load_options)
    if path is None:
        datasets: dict[str, Any] = {TRAIN: data} | ({} if val is None else {VAL: val})
        reading = checkpoint.modality, load_options, attributes
        return _Read(checkpoint, read_datasets(datasets, checkpoint.outputs, *reading))
    source = open_for_repair(path, as_path(val), load_options, checkpoint.modality.kind)
    source.check_columns([*named, load_options.subject_column or ""])
    listing, skipped = (
        source.listing((TRAIN, VAL)).with_patients(checkpoint.modality),
        pd.DataFrame(),
    )
    rows = changes.rows_digest(listing)
    checkpoint = named_by(checkpoint, listing)
    if load_options.skip_unreadable:
        listing, skipped = readable(listing, checkpoint.modality, progress)
    manifest = manifest_of(listing, checkpoint, exact=False)
    return _Read(checkpoint, manifest, source, listing, skipped, rows)


def _subjects(attributes: Mapping[str, np.ndarray], name: str | None) -> pd.Series | None:
    if name and name not in attributes:
        raise DebiasError(
            f"No attribute {name!r}: a Dataset has no columns. Pass "
            f"attributes={{{name!r}: values}}."
        )
    return as_subjects(pd.Series(attributes[name], name=name)) if name else None


def _absolute(source: object) -> str | None:
    path = as_path(source)
    return str(path.resolve()) if path else None

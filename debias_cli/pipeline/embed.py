"""The embed stage: one pass gives the last embeddings, the shallow features and the logits."""

import hashlib
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch

from debias_cli.data.from_dataset import read_datasets
from debias_cli.data.manifest import TRAIN, VAL, Manifest, hold_out
from debias_cli.errors import DebiasError, listed
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import Outputs
from debias_cli.pipeline import files, inference
from debias_cli.pipeline.folder import EMBED_STAGE, EMBEDDINGS, SAMPLES, RunFolder, fingerprint
from debias_cli.pipeline.results import Overview, Split
from debias_cli.pipeline.sources import (
    DataSource,
    ModelSource,
    PathSource,
    as_path,
    open_model,
    table_reader,
)
from debias_cli.pipeline.workspace import Workspace
from debias_cli.runtime import Runtime

log = logging.getLogger(__name__)

SHARD_ROWS = 16_384


def embed(
    model: ModelSource,
    data: DataSource,
    val: DataSource | None,
    classes: Sequence[str] | None,
    images: PathSource | None,
    out: Path,
    options: Mapping[str, Any],
    runtime: Runtime,
) -> Workspace:
    folder = RunFolder.open_or_start(
        out, [p for s in (model, data, val, images) if (p := as_path(s))]
    )
    folder.forget_options()
    checkpoint = open_model(model, data, classes)
    manifest, root = _read(data, val, images, checkpoint)
    _check_trainable(manifest, checkpoint.classes)
    if held_out := not len(manifest.rows(VAL)):
        manifest = hold_out(manifest, folder.plan(EMBED_STAGE, options).settings.seed)
        log.warning(
            "There is no validation split, so a fifth of the training rows serve as one. The "
            "checkpoint has seen them, so the guard against exporting a worse model is off."
        )
    names = np.array(checkpoint.classes, dtype=object)[manifest.labels]
    samples = files.as_csv(
        pd.DataFrame({"path": manifest.paths, "label": names, "split": manifest.splits})
    )
    weights = checkpoint.fingerprint()
    inputs = fingerprint(
        weights, hashlib.sha256(samples).hexdigest(), manifest.inputs.fingerprint(), held_out
    )
    plan = folder.plan(EMBED_STAGE, options, inputs=inputs)
    sources = {
        "model": {
            "path": _absolute(model),
            "fingerprint": weights,
            "architecture": checkpoint.architecture,
            "classes": checkpoint.classes,
            "probe_layer": checkpoint.layers.early.name,
        },
        "data": {
            "path": _absolute(data),
            "val": _absolute(val),
            "images": _absolute(root),
            "held_out": held_out,
        },
    }
    if folder.skip(plan):
        folder.record |= sources
        folder.save()
    else:
        rows, size = np.arange(len(manifest)), plan.settings.batch_size
        batches = inference.outputs(
            checkpoint.classifier(), manifest, rows, size, runtime, "Embedding", shallow=True
        )
        # The shards go in place only once all are written, so a failed pass costs nothing.
        with ExitStack() as staging:
            draft = staging.enter_context(files.staged(folder.file(EMBEDDINGS)))
            shards = _write_shards(batches, max(1, SHARD_ROWS // size), draft)
            folder.record |= sources
            with folder.publishing(plan, {"shards": shards}):
                files.write(folder.file(SAMPLES), samples)
                staging.close()
    workspace = Workspace(folder)
    workspace.checkpoint, workspace.manifest = checkpoint, manifest
    return workspace


def overview(workspace: Workspace) -> Overview:
    workspace.folder.require(EMBED_STAGE)
    hits = workspace.embedded("predictions") == workspace.labels
    splits = {name: hits[workspace.rows(name)] for name in (TRAIN, VAL)}
    return Overview(
        workspace.folder.record["model"]["architecture"],
        workspace.classes,
        [Split(name, len(part), float(part.mean())) for name, part in splits.items()],
    )


def _read(
    data: DataSource, val: DataSource | None, images: PathSource | None, checkpoint: Checkpoint
) -> tuple[Manifest, Path | None]:
    """The training and validation rows, and the folder that their paths start from."""
    table = as_path(data)
    if val is not None and (table is None) != (as_path(val) is None):
        raise DebiasError("data and val must both be tables, or both be Datasets.")
    if table:
        reader = table_reader(checkpoint, images)
        return reader.for_repair(table, as_path(val)), reader.root(table)
    datasets: dict[str, Any] = {TRAIN: data} | ({} if val is None else {VAL: val})
    return read_datasets(datasets, checkpoint.classes, checkpoint.preprocessing), None


def _check_trainable(manifest: Manifest, classes: list[str]) -> None:
    counts = np.bincount(manifest.labels[manifest.rows(TRAIN)], minlength=len(classes))
    present = [name for name, count in zip(classes, counts, strict=True) if count]
    if len(present) < 2:
        found = f"only the class {present[0]!r}" if present else "no rows"
        raise DebiasError(
            f"The training split has {found}. Add training rows of at least two classes."
        )
    if absent := [name for name, count in zip(classes, counts, strict=True) if not count]:
        log.warning("No training rows for %s: a repair will forget such a class.", listed(absent))


def _write_shards(batches: Iterator[Outputs], per_shard: int, folder: Path) -> int:
    folder.mkdir()
    shards = 0
    while shard := list(itertools.islice(batches, per_shard)):
        columns = map(torch.cat, zip(*shard, strict=True))
        tensors = dict(zip(Outputs._fields, columns, strict=True))
        (folder / f"{shards}.safetensors").write_bytes(safetensors.torch.save(tensors))
        shards += 1
    return shards


def _absolute(source: object) -> str | None:
    path = as_path(source)
    return str(path.resolve()) if path else None

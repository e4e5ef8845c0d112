"""Recording MODEL in run.json, so that later stages open it just as `embed` did."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions, OfImages
from debias_cli.base.paths import user_path
from debias_cli.base.runtime import silent
from debias_cli.models import onnx_file
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.hub import hub_name
from debias_cli.models.inputs.opening import ModelSource, open_checkpoint
from debias_cli.models.own_code import is_own
from debias_cli.recipe.store import traits, upgrade
from debias_cli.recipe.store.fingerprints import of_checkpoint
from debias_cli.recipe.store.record import ModelRecord

OPENING = (
    "arch",
    "base",
    "weights_key",
    "trust_pickle",
    "classes",
    "prompts",
    "multi_label",
    "max_length",
    *OfImages.declared,
)
"""The load options that are needed to open the model again."""
TAPS = ("feature_layer", "probe_layer")


def remember(
    model: ModelSource,
    load_options: LoadOptions,
    checkpoint: Checkpoint,
    before: ModelRecord | None,
) -> ModelRecord:
    """Return the record from which `reopen` can open this model again.

    If it is the same model as `before`, it keeps that record's keys, and so the stored results.
    """
    source = None if isinstance(model, nn.Module) else os.fspath(model)
    if source and not hub_name(source):
        source = _absolute(source)
    options = load_options.model_dump(include={*OPENING, *TAPS}, exclude_defaults=True)
    if load_options.base and not hub_name(load_options.base):
        options["base"] = _absolute(load_options.base)
    if arch := load_options.arch:
        home, _, function = arch.rpartition(":")
        if is_own(arch) and home.endswith(".py"):
            options["arch"] = f"{_absolute(home)}:{function}"
        elif Path(arch).is_file():
            options["arch"] = _absolute(arch)
    form, modality = checkpoint.model.format, checkpoint.modality
    own = of_checkpoint(checkpoint, before.fingerprint if before else None)
    found = traits.of(checkpoint)
    revision = traits.digest(found)
    if before and before.fingerprint == own and traits.agree(before.traits or found, found):
        revision = before.revision
    return ModelRecord(
        path=source,
        options=options,
        trusted=_digests(source, options),
        fingerprint=own,
        architecture=form.architecture,
        library=form.library,
        classes=checkpoint.classes,
        preprocessing=modality.preprocessing_steps(),
        probe_layer=checkpoint.layers.early.name,
        labels=checkpoint.outputs if checkpoint.task.multi_label else [],
        joined=checkpoint.classes_by_output if checkpoint.layers.joined else [],
        inputs=modality.kind.name,
        traits=found,
        revision=revision,
        is_zero_shot=bool(checkpoint.model.prompts),
    )


def reopen(record: ModelRecord) -> Checkpoint:
    """Open the model as `embed` did, and refuse it if it has changed since.

    --trust-pickle was given for the bytes that were embedded, and doesn't pass to a replaced file.
    """
    source, options = str(record.path), record.options
    if _digests(source, options) == record.trusted:
        has_arch = record.library not in ("torch", onnx_file.LIBRARY)
        found = {"arch": record.architecture} if has_arch else {}
        names = record.labels or record.joined or record.classes
        outputs = {"classes": names, "multi_label": bool(record.labels)}
        load_options = LoadOptions.of(found | options | outputs)
        checkpoint = open_checkpoint(
            upgrade.model_source(source, options), None, load_options, silent
        )
        if earlier := upgrade.earlier_guesses(record, checkpoint):
            load_options = LoadOptions.of(found | options | outputs | earlier)
            checkpoint = open_checkpoint(
                upgrade.model_source(source, options), None, load_options, silent
            )
        if of_checkpoint(checkpoint, record.fingerprint) == record.fingerprint and (
            not record.traits
            or traits.agree(record.traits, traits.of(checkpoint), across_versions=True)
        ):
            return checkpoint
    raise DebiasError(f"{source} has changed since it was embedded. Run debias embed again.")


def evaluation_options(record: ModelRecord) -> dict[str, Any]:
    """Return the options that `evaluate` needs to open the export, and the checkpoint beside it."""
    options = {key: value for key, value in record.options.items() if key in OPENING}
    if record.library == "torch" and record.path and options.get("trust_pickle"):
        options.setdefault("arch", record.path)
    return options


def _absolute(path: str) -> str:
    """Make a path absolute, without resolving a link to a file.

    The hub's cache links model.safetensors to a file that is named only by its hash.
    """
    given = user_path(path)
    return str(given.resolve() if given.is_dir() else given.parent.resolve() / given.name)


def _digests(source: str | None, options: Mapping[str, Any]) -> list[str]:
    """Return the SHA-256 of each file that may be unpickled."""
    named = [source, *map(options.get, ("arch", "base"))] if options.get("trust_pickle") else []
    digests = []
    for path in filter(Path.is_file, map(Path, filter(None, named))):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests

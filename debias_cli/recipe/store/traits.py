"""Noticing that a model has changed in something other than its weights and its layers."""

import json
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from debias_cli.base import files
from debias_cli.base.packing import fingerprint
from debias_cli.base.quiet import quietly
from debias_cli.models import identify
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.recipe.store.record import Traits

IGNORED = {"transformers_version", "_name_or_path", "is_local", "local_files_only"}
IGNORED |= {"id2label", "label2id"}
"""The keys that only say how a model was loaded, and the names that its fingerprint covers."""
LOGITS = 16
TOLERANCE = 1e-3
"""Rounding differs between machines, so logits may move by this share of the largest."""


def of(checkpoint: Checkpoint) -> Traits:
    return Traits(
        settings=_settings(checkpoint),
        transformers=version("transformers"),
        logits=_logits(checkpoint),
    )


def digest(found: Traits) -> str:
    """Hash the traits. The logits are rounded, so that a stopped run can resume on other cores."""
    return fingerprint(found.settings, [f"{logit:.4g}" for logit in found.logits])


def agree(stored: Traits, now: Traits, across_versions: bool = False) -> bool:
    """Return whether two sets of traits belong to the same model.

    Another version of transformers may spell the same settings differently. With `across_versions`,
    they then get the benefit of the doubt.
    """
    is_excused = across_versions and stored.transformers != now.transformers
    margin = TOLERANCE * max(map(abs, stored.logits), default=0)
    return (
        (is_excused or stored.settings == now.settings)
        and len(stored.logits) == len(now.logits)
        and np.allclose(stored.logits, now.logits, rtol=0, atol=margin)
    )


def _settings(checkpoint: Checkpoint) -> str:
    """Hash what transformers would save of the config, the image processor and the tokenizer."""
    model = checkpoint.model
    parts: Any = (
        getattr(model.network, "config", None),
        getattr(model.preprocessing, "processor", None),
    )
    found = [_parsed(part.to_json_string()) for part in parts if hasattr(part, "to_json_string")]
    if model.modality:
        with quietly(), TemporaryDirectory(prefix="debias-") as scratch:
            model.modality.save(Path(scratch))
            for file in sorted(filter(Path.is_file, Path(scratch).iterdir())):
                is_config = file.name.endswith("config.json")
                found.append(_parsed(file.read_bytes()) if is_config else files.checksum(file))
    return fingerprint(*found)


def _parsed(config: str | bytes) -> Any:
    return json.loads(config, object_hook=lambda own: {k: own[k] for k in own.keys() - IGNORED})


def _logits(checkpoint: Checkpoint) -> list[float]:
    """Return an image network's answer to fixed noise, which shows a change in its code.

    A network that answers at random has none. An ONNX file needs none, since its bytes are hashed.
    """
    model = checkpoint.model
    if checkpoint.is_opaque or not (checkpoint.channels and model.preprocessing):
        return []
    size = model.preprocessing.input_size
    one, other = (identify.response(model.network, size) for _ in range(2))
    return one[0, :LOGITS].tolist() if one is not None and identify.same(one, other) else []

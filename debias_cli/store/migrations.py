"""All that is needed to open what earlier releases stored.

A stored file is never rewritten for this. Each function reads an older form as the present one, and
says which release wrote it: the first is commit 7748839, the second is ed78e1f, and the third is
b45f074.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from debias_cli.base.errors import DebiasError
from debias_cli.base.quiet import quietly
from debias_cli.data.listing import Source
from debias_cli.methods.method import Method
from debias_cli.methods.registry import METHODS
from debias_cli.models import adapter
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.model_format import CONFIG
from debias_cli.models.timm_format import WEIGHTS_FILES
from debias_cli.options.loading import LoadOptions
from debias_cli.options.settings import Mixing
from debias_cli.store.names import DEPLOY_FILES, DEPLOYED, DIGESTS, RESULTS
from debias_cli.store.record import ModelRecord, Record

ADDED_SETTINGS = {"pattern": "weights", "class_shift": "none", "erase": 0}
"""Settings that a release lacked, each with the value that gives that release's behaviour. That
value enters no fingerprint, so stored stages stay up to date."""
RENAMED_TENSORS = {"mask.sample": "mask.pattern.sample"}
"""Keys in the saves of a stage that was stopped under an earlier release."""
_REMIX = METHODS["remix"]
STORED_METHODS = METHODS | {
    "adjust": replace(
        _REMIX,
        name="adjust",
        summary="It learned most from the rows that seem to break the shortcut.",
        takes=tuple(each for each in _REMIX.takes if each is not Mixing),
        defaults={**_REMIX.defaults, "mix": []},
    )
}
"""Every method that a stored candidate may have used. Both releases had `adjust`."""
FORMER_METRICS = ("validation", "strength")
"""The columns that both releases wrote beside the losses of fine-tuning."""
_MODEL_FILES = (
    "README.md",
    "config.json",
    "preprocessor_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
)
_PREPROCESSING = ("image_size", "crop_pct", "crop_mode", "interpolation", "mean", "std", "channels")
_LAYERS = ("head", "twins", "features", "early", "classes", "squashed")


def as_released(method: Method) -> Method:
    """Return the method with the third release's defaults, in which `remix` had larger batches."""
    return replace(method, defaults={**method.defaults, "batch_size": 64}, unedited={})


def fingerprinted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a stage's settings that enter its fingerprint."""
    return {n: value for n, value in settings.items() if (n, value) not in ADDED_SETTINGS.items()}


def predates_multi_label(record: Record) -> bool:
    """Return whether the first release embedded the run. It alone kept no checksums."""
    embedded = record.stages.get("embed")
    return bool(embedded and embedded.sizes and not embedded.checksums)


def task_set(table: pd.DataFrame) -> pd.DataFrame:
    """Add the bias label, which the first release kept as the cluster."""
    return table.assign(bias_label=table.get("bias_label", table["cluster"]))


def is_measured(report: Mapping[str, Any]) -> bool:
    """Return whether report.json has figures that were measured on the exported file.

    The first release's report lacks them, so its model is measured again but isn't rewritten.
    """
    return "calibration" in report


def completed_report(report: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in the keys of report.json that the first release didn't write."""
    lists = dict.fromkeys(("trade_off", "shortcuts", "classes", "grown", "warnings", "edits"), ())
    candidates = {
        name: {"masked": name != "original", **entry}
        for name, entry in report["candidates"].items()
    }
    return {**lists, "calibration": {}, "given_up": {}, **report, "candidates": candidates}


def prompts(stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Also key each prompt's embedding in lower case. The second release kept the capitals."""
    return {prompt.lower(): vector for prompt, vector in stored.items()} | dict(stored)


def written_files(path: Path) -> list[str]:
    """Work out which files are a run's own, which neither release listed in run.json."""
    names = [*RESULTS]
    with suppress(OSError, ValueError, KeyError, TypeError):
        deployed = [each["name"] for each in json.loads((path / DEPLOYED).read_bytes())["files"]]
        names += [DEPLOYED, *(name for name in DEPLOY_FILES if Path(name).name in deployed)]
    return sorted(name for name in names if (path / name).exists())


def model_files(model: Path) -> list[str]:
    """Return patterns for an export's own files, which the first three releases didn't list.

    A tokenizer's files are those that it writes when it is saved again.
    """
    names = [*_MODEL_FILES]
    if (model / "tokenizer_config.json").exists():
        with (
            suppress(DebiasError),
            TemporaryDirectory(prefix="debias-") as scratch,
            quietly(str(model)) as transformers,
        ):
            tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
            tokenizer.save_pretrained(scratch)
            names += [entry.name for entry in Path(scratch).iterdir()]
    return names


def source(opened: Callable[[LoadOptions], Source], options: LoadOptions, run: Path) -> Source:
    """Open a run's DATA. The first three releases read a table that isn't Unicode as Windows-1252.

    Their folders are the ones with no digests.
    """
    try:
        return opened(options)
    except DebiasError as error:
        was_guessed = not (options.encoding or (run / DIGESTS).exists())
        if not (was_guessed and isinstance(error.__cause__, UnicodeDecodeError)):
            raise
    return opened(options.model_copy(update={"encoding": "windows-1252"}))


def earlier_guesses(record: ModelRecord, checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the steps of preprocessing in which the run's guess differs from today's."""
    model, used = checkpoint.model, record.preprocessing or {}
    steps = LoadOptions.of({step: used.get(step) for step in model.guessed}).preprocessing()
    return {step: v for step, v in steps.items() if v != getattr(model.preprocessing, step)}


def model_source(source: str, options: Mapping[str, Any]) -> str:
    """Return the path that opens the same model as when the run was started.

    The second release ignored an adapter beside a whole model, unless it was given --base.
    """
    weights = [file for name in WEIGHTS_FILES for file in sorted(Path(source).glob(f"{name}*"))]
    has_both = weights and (Path(source) / adapter.SETTINGS).exists()
    return str(Path(source) / CONFIG) if has_both and "base" not in options else source


def first_description(steps: Any, layers: Any, library: str) -> tuple[str | None, str]:
    """Return the text that the first release hashed for a checkpoint. It must never change."""

    def call(name: str, keys: tuple[str, ...], texts: Any) -> str:
        return f"{name}({', '.join(map('{}={}'.format, keys, texts))})"

    texts = [
        call("Tap", ("name", "channel_axis"), map(repr, value))
        if value and key in ("head", "features", "early")
        else repr(value)
        for key, value in zip(_LAYERS, layers, strict=True)
    ]
    kind = "Processor" if library == "transformers" else "Preprocessing"
    return steps and call(kind, _PREPROCESSING, map(repr, steps)), call("Layers", _LAYERS, texts)

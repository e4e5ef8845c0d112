"""All that is needed to open what earlier releases stored.

`record` converts a folder of format 1 when it is opened, and the result is written along with the
next change. The other functions read an older form of a model or a file as the present one. The
first release is commit 7748839, the second is ed78e1f, and the third is b45f074.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import tomlkit
from pydantic import BaseModel

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.options.settings import Mixing
from debias_cli.base.packing import fingerprint, packed
from debias_cli.base.quiet import quietly
from debias_cli.data.groups.probe import DESCRIPTION
from debias_cli.data.listing import Source
from debias_cli.export.formats import EXTERNAL_DATA
from debias_cli.models import adapter
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.model_format import CONFIG
from debias_cli.models.timm_format import WEIGHTS_FILES
from debias_cli.recipe.store.names import (
    CANDIDATES,
    DEPLOY,
    DEPLOY_FILES,
    DEPLOYED,
    DIGESTS,
    MODEL,
    REPAIR,
    REPORT,
    RESULTS,
)
from debias_cli.recipe.store.names import CONFIG as CONFIG_FILE
from debias_cli.recipe.store.record import FORMAT, ModelRecord, Record
from debias_cli.training.methods.all_settings import CARRIED, DESIGN
from debias_cli.training.methods.registry import METHODS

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


class _Stage(BaseModel):
    """An entry of format 1's run.json."""

    options: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    inputs: str = ""
    after: str | None = None
    fingerprint: str | None = None
    sizes: dict[str, int] = {}
    checksums: dict[str, int] = {}
    result: dict[str, Any] = {}


class _Format1(BaseModel):
    stages: dict[str, _Stage]
    export: dict[str, str] | None = None
    written: list[str] | None = None
    model_files: list[str] | None = None


def record(stored: dict[str, Any], path: Path, new_files: dict[str, bytes]) -> dict[str, Any]:
    """Return the contents of a run.json of format 1 as today's, and add to the `new_files`."""
    old = _Format1.model_validate(stored)
    steps = {name: _step(name, old.stages) for name in old.stages}
    if config := _config(old.stages):
        new_files[CONFIG_FILE] = tomlkit.dumps(config).encode()
    if (path / MODEL).is_dir():
        own = old.model_files or _model_files(path / MODEL)
        found = (file for pattern in own for file in sorted((path / MODEL).glob(pattern)))
        steps["export"] = {"sizes": _sizes(path, found)}
    with suppress(OSError, ValueError, KeyError, TypeError):
        export, new_files[REPAIR] = _export(old, path)
        steps["export"] = steps.get("export", {}) | export
        steps["deploy"] = _deployment(old, path)
    written = _written_files(path) if old.written is None else old.written
    kept = {key: value for key, value in stored.items() if key not in _Format1.model_fields}
    return kept | {"format": FORMAT, "steps": steps, "written": written}


def _step(name: str, stages: Mapping[str, _Stage]) -> dict[str, Any]:
    old, (candidate, _, stage) = stages[name], name.rpartition("/")
    home, taskset = f"{CANDIDATES}/{candidate}/" if candidate else "", f"{candidate}/taskset"
    before = {"cluster": "embed", "audit": "embed", "groups": "cluster", "taskset": "cluster"}
    is_masked = stages.get(taskset, old).result.get("masked", True)
    before |= {"mask": taskset, "finetune": f"{candidate}/mask" if is_masked else taskset}
    return old.model_dump(include={"settings", "inputs", "result"}) | {
        "design": {key: value for key, value in old.options.items() if key in DESIGN and candidate},
        "needs": {before[stage]: old.after} if stage in before else {},
        "key": old.fingerprint,
        "sizes": {home + file: size for file, size in old.sizes.items()},
        "checksums": {home + file: checksum for file, checksum in old.checksums.items()},
    }


def _config(stages: Mapping[str, _Stage]) -> dict[str, Any]:
    """Return the options that the stages remembered, and those whose default has changed."""
    tables: dict[str, dict[str, Any]] = {}
    for name, stage in stages.items():
        candidate = name.rpartition("/")[0]
        kept = CARRIED if candidate else {*CARRIED, "k"}
        options = {key: value for key, value in stage.options.items() if key in kept}
        taskset = stages.get(f"{candidate}/taskset", stage)
        if taskset.inputs in ("remix", "adjust") and "batch_size" in stage.settings:
            changed = ["batch_size", *([] if stage.settings.get("mix") else _REMIX.unedited)]
            used = {"erase": 0.0} | stage.settings
            options |= {key: used[key] for key in changed if key in used}
        if stages.get(f"{candidate}/mask", stage).settings.get("pattern") == "channels":
            options["finetune_steps"] = stage.settings.get("finetune_steps")
        dashed = {key.replace("_", "-"): v for key, v in options.items() if v is not None}
        tables.setdefault(candidate, {}).update(dashed)
    whole, candidates = tables.pop("", {}), {name: own for name, own in tables.items() if own}
    return whole | ({CANDIDATES: candidates} if candidates else {})


def _export(old: _Format1, path: Path) -> tuple[dict[str, Any], bytes]:
    """Return the export's step and its stored figures, or raise an error if it is out of date."""
    report, known = json.loads((path / REPORT).read_bytes()), old.export or {}
    names = [name for name in report["candidates"] if name != "original"]
    keys = {name: old.stages[f"{name}/finetune"].fingerprint for name in names}
    if known["inputs"] != fingerprint(report["guard"], [*keys.items()]):
        raise ValueError("a candidate has been trained since")
    more: dict[str, Any] = {}
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads((path / "audit/for-report.json").read_bytes())
        more = stored if stored["export"] == known["outputs"] else {}
    validation, candidates = report["validation"], report["candidates"]
    figures = report | more | {
        "candidates": {n: {"masked": n != "original", **each} for n, each in candidates.items()},
        "held_out": validation["held_out"],
        "validation_samples": validation["samples"],
        "scoring_groups": validation.get("description", DESCRIPTION),
        "select_group": validation["columns"],
    }  # fmt: skip
    settings = {name: each["settings"] for name, each in candidates.items()}
    exported = {"record": figures, "settings": settings, "examples": more.get("examples", {})}
    needs = {f"{name}/finetune": key for name, key in keys.items()}
    return {"key": known["outputs"], "needs": needs}, packed(exported)


def _deployment(old: _Format1, path: Path) -> dict[str, Any]:
    """Return the step of the files to deploy, or raise an error if they are of another export."""
    stored, key = json.loads((path / DEPLOYED).read_bytes()), (old.export or {})["outputs"]
    sizes = _sizes(path, [path / name for name in (DEPLOYED, *DEPLOY_FILES)])
    for each in stored["files"]:
        name = f"{DEPLOY}/{each['name']}"
        size = sizes.get(name, 0) + sizes.get(name + EXTERNAL_DATA, 0)
        if stored["export"] != key or (each["name"] != "checkpoint" and size != each["bytes"]):
            raise ValueError("a file has changed")
    checksums = {f"{DEPLOY}/{name}": crc for name, crc in stored.get("checksums", {}).items()}
    return {"key": key, "needs": {"export": key}, "sizes": sizes, "checksums": checksums}


def _sizes(path: Path, found: Iterable[Path]) -> dict[str, int]:
    return {f.relative_to(path).as_posix(): f.stat().st_size for f in found if f.is_file()}


def predates_multi_label(record: Record) -> bool:
    """Return whether the first release embedded the run. It alone kept no checksums."""
    embedded = record.steps.get("embed")
    return bool(embedded and embedded.sizes and not embedded.checksums)


def task_set(table: pd.DataFrame) -> pd.DataFrame:
    """Add the bias label, which the first release kept as the cluster."""
    return table.assign(bias_label=table.get("bias_label", table["cluster"]))


def prompts(stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Also key each prompt's embedding in lower case. The second release kept the capitals."""
    return {prompt.lower(): vector for prompt, vector in stored.items()} | dict(stored)


def _written_files(path: Path) -> list[str]:
    """Work out which files are a run's own, if run.json doesn't list them."""
    names = [name for name in RESULTS if name != CONFIG_FILE]
    with suppress(OSError, ValueError, KeyError, TypeError):
        deployed = [each["name"] for each in json.loads((path / DEPLOYED).read_bytes())["files"]]
        names += [DEPLOYED, *(name for name in DEPLOY_FILES if Path(name).name in deployed)]
    return sorted(name for name in names if (path / name).exists())


def _model_files(model: Path) -> list[str]:
    """Return patterns for an export's own files, if run.json doesn't list them.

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

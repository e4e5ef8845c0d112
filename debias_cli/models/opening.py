"""Opening MODEL in any of its forms: a folder, a file, a hub name, an adapter or a module."""

import copy
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from debias_cli.base.documents import from_json
from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.paths import user_path
from debias_cli.base.runtime import Progress, silent
from debias_cli.data.vision.preprocessing import STEPS, Preprocessing
from debias_cli.models import (
    adapter,
    bare_text,
    hub,
    onnx_file,
    onnx_folder,
    plain_format,
    recorded_preprocessing,
    saved,
    state_dict,
    timm_format,
    transformers_format,
    weights_file,
    zero_shot,
)
from debias_cli.models.from_module import from_module
from debias_cli.models.from_state_dict import Stored, from_state_dict, into_module
from debias_cli.models.guesses import borrowing, warn_of_last_resorts, with_options
from debias_cli.models.libraries import Blueprint, is_architecture
from debias_cli.models.model_format import CONFIG, WEIGHTS, Model
from debias_cli.models.own_code import TORCHVISION
from debias_cli.models.safe_pickle import Placeholder

FOLDER_KEYS = ("architecture", "model_type", "module")
"""The keys that mark a config.json as written by timm, transformers or debias."""
MODEL_SUFFIXES = (*weights_file.SUFFIXES, onnx_file.SUFFIX)


def open_model(
    source: str | nn.Module, options: LoadOptions, progress: Progress, from_files: bool = True
) -> Model:
    """Open a model.

    `from_files` means that its inputs are image files, which need preprocessing.
    """
    model = _completed(_open(source, options, progress, None), options, from_files)
    _check_prompts([model], options)
    warn_of_last_resorts(model)
    return model


def open_pair(
    sources: tuple[str | nn.Module, str | nn.Module],
    options: LoadOptions,
    progress: Progress,
    from_files: bool,
) -> list[Model]:
    """Open two models to compare. Each takes from the other the preprocessing that it lacks."""
    # A state dict may need the other model to be built, so it is opened second.
    order = -1 if _is_weights_file(sources[0]) and not _is_weights_file(sources[1]) else 1
    first_source, second_source = sources[::order]
    first = _open(first_source, options, progress, None)
    second = borrowing(_open(second_source, options, progress, first), first)
    models = [_completed(m, options, from_files) for m in (borrowing(first, second), second)]
    if type(first.modality) is not type(second.modality):
        raise DebiasError(
            "The model and the baseline take different kinds of input. Give two image classifiers, "
            "or two text classifiers as folders, hub names or ONNX files."
        )
    _check_prompts(models, options)
    for model, other in (models, models[::-1]):
        warn_of_last_resorts(model, known=STEPS - other.guessed)
    return models[::order]


def _check_prompts(models: list[Model], options: LoadOptions) -> None:
    if options.prompts and not any(model.prompts for model in models):
        raise DebiasError(
            "--prompts is for a zero-shot SigLIP or CLIP model, and this model has a head of its "
            "own. Leave it out."
        )


def _open(
    source: str | nn.Module, options: LoadOptions, progress: Progress, like: Model | None
) -> Model:
    """Open a model. A state dict that fits the model `like` takes any missing settings from it."""
    # Initialising a network must not change the caller's random state.
    with torch.random.fork_rng(devices=[]):
        if isinstance(source, nn.Module):
            return from_module(source)
        if name := hub.hub_name(source):
            return _from_hub(name, options, like)
        return _from_path(user_path(source), options, progress, like)


def _completed(model: Model, options: LoadOptions, from_files: bool) -> Model:
    if model.modality:
        return with_options(replace(model, modality=model.modality.configured(options)), options)
    has_text_options = options.text_column or options.max_length
    if (from_files or has_text_options) and bare_text.takes_tokens(model.network):
        raise bare_text.refusal()
    if has_text_options:
        raise DebiasError(
            "--text-column and --max-length are for a text classifier, and this model isn't one. "
            "Give a transformers sequence classifier, as a folder or a hub name."
        )
    if model.preprocessing is None and from_files:
        model = replace(model, preprocessing=Preprocessing())
    return with_options(model, options)


def _is_weights_file(source: str | nn.Module) -> bool:
    if isinstance(source, nn.Module) or source.lower().endswith(onnx_file.SUFFIX):
        return False
    return user_path(source).is_file()


def _from_transformers(
    source: str, config: dict[str, Any], options: LoadOptions, like: Model | None
) -> Model:
    """Open a classifier, or make one of a zero-shot model, which may borrow its classes."""
    if not zero_shot.is_zero_shot(config):
        return transformers_format.read(source)
    classes = options.classes or (like and like.classes)
    return zero_shot.read(source, options.model_copy(update={"classes": classes}))


def _from_hub(name: str, options: LoadOptions, like: Model | None = None) -> Model:
    if settings := hub.fetched(name, adapter.SETTINGS):
        hub.fetched(name, CONFIG)
        transformers_format.fetch_processor(name)
        hub.fetched(name, *timm_format.WEIGHTS_FILES)
        hub.download(name, *adapter.WEIGHTS_FILES)
        return _from_path(settings.parent, options, silent, None)
    folder = hub.download(name, CONFIG).parent
    if "architecture" not in (config := _config(folder)):
        return _from_transformers(name, config, options, like)
    file = hub.download(name, *timm_format.WEIGHTS_FILES)
    model = timm_format.read_folder(folder, config, file, _tensors(file, options))
    return replace(model, multi_label=recorded_preprocessing.says_multi_label(config))


def _from_path(path: Path, options: LoadOptions, progress: Progress, like: Model | None) -> Model:
    if not path.exists():
        on_hub = f" On the Hugging Face Hub it is timm/{path}." if timm.is_model(path.name) else ""
        raise DebiasError(
            f"Can't find the model {path}. Give a folder, a file, or hf-hub:OWNER/NAME.{on_hub}"
        )
    is_part = path.name.removesuffix(weights_file.INDEX) in (CONFIG, *timm_format.WEIGHTS_FILES)
    if is_part and _is_model_folder(path.parent) and _has_weights(path.parent):
        return _from_folder(path.parent, options, progress, like)
    if (is_part and _is_model_folder(path.parent)) or path.name in adapter.FILES:
        path = path.parent
    if path.suffix.lower() == onnx_file.SUFFIX and path.is_file():
        return onnx_folder.open_file(path)
    if not path.is_dir():
        with weights_file.suspecting_a_shard(path):
            return _from_file(path, options, progress, like)
    if not (path / adapter.SETTINGS).is_file():
        return _from_folder(path, options, progress, like)
    if options.base or not _has_weights(path):
        return _from_adapter(path, options)
    return _merged_already(path, options)


def _from_folder(path: Path, options: LoadOptions, progress: Progress, like: Model | None) -> Model:
    """Open the whole model that a folder holds, without any adapter that lies beside it."""
    if not (path / CONFIG).is_file():
        files = [file.name for file in path.iterdir() if file.name.endswith(MODEL_SUFFIXES)]
        fix = f"one of its files as MODEL: {listed(sorted(files))}" if files else "a model's folder"
        raise DebiasError(f"{path} has no {CONFIG}. Give {fix}.")
    config = _config(path)
    if not _has_weights(path) and onnx_folder.graphs_in(path):
        return onnx_folder.open_folder(path, config)
    if "architecture" not in config and "model_type" in config:
        return _from_transformers(str(path), config, options, like)
    names = [name + end for end in ("", weights_file.INDEX) for name in timm_format.WEIGHTS_FILES]
    file = next((path / name for name in names if (path / name).exists()), path / WEIGHTS)
    tensors = _tensors(file, options)
    if "architecture" in config:
        return _heeding(timm_format.read_folder(path, config, file, tensors), config, options)
    blueprint, recorded = plain_format.read_config(config, path)
    if blueprint is None and options.arch is None and like is None:
        raise DebiasError(
            f"{path} holds the weights of {config['module']}, a network that only your own code "
            "can build. Give --arch file.py:function, or --arch PICKLED_MODEL with --trust-pickle."
        )
    stored = Stored(file, tensors, recorded, [blueprint] if blueprint else [])
    options = options.model_copy(update={"arch": None}) if blueprint else options
    model = _from_stored(stored, options, progress, like)
    return replace(model, multi_label=recorded_preprocessing.says_multi_label(config))


def _has_weights(folder: Path) -> bool:
    """Return whether a folder holds a whole model's weights, in one file or in shards."""
    return any(any(folder.glob(f"{name}*")) for name in timm_format.WEIGHTS_FILES)


def _is_adapter(folder: Path) -> bool:
    return (folder / adapter.SETTINGS).is_file() and not _has_weights(folder)


def _merged_already(folder: Path, options: LoadOptions) -> Model:
    """Open the whole model beside an adapter, if it is that adapter merged into its own base."""
    with suppress(DebiasError):
        whole = _from_folder(folder, options, silent, None)
        if adapter.same_weights(whole.network, _from_adapter(folder, options).network):
            return whole
    weights = min(file for name in timm_format.WEIGHTS_FILES for file in folder.glob(f"{name}*"))
    raise DebiasError(
        f"{folder} holds both a whole model and a peft adapter, and it is unclear whether the "
        f"adapter is merged into it already. Give --base {folder} to apply the adapter to that "
        f"model, or give {weights} as MODEL to leave the adapter out."
    )


def _from_adapter(folder: Path, options: LoadOptions) -> Model:
    if not (base := adapter.base_of(folder, options.base)):
        raise DebiasError(
            f"{folder} holds a LoRA or other peft adapter, and doesn't name its base model. Give "
            "the base model with --base, as a folder, a file or a hub name."
        )
    files = [folder / name for name in adapter.WEIGHTS_FILES]
    tensors = weights_file.read_weights(next(filter(Path.exists, files), files[0]), trust=False)
    name, path = hub.hub_name(base), user_path(base)
    home = hub.download(name, CONFIG).parent if name else path
    if _is_adapter(home) or home.name in adapter.FILES:
        raise DebiasError(
            f"The base model {base} is itself an adapter. Give a complete model with --base."
        )
    if _is_model_folder(home) and "architecture" not in (c := _config(home)) and "model_type" in c:
        return adapter.over_transformers(folder, tensors, name or str(path))
    # --trust-pickle covers only the files that the user named, and not those that an adapter names.
    if not options.base:
        options = options.model_copy(update={"trust_pickle": False})
    if name:
        model = _from_hub(name, options.model_copy(update={"base": None}))
    else:
        model = (_from_folder if path.is_dir() else _from_path)(path, options, silent, None)
    return adapter.over_model(folder, tensors, model)


def _is_model_folder(folder: Path) -> bool:
    try:
        return bool(_config(folder))
    except DebiasError:
        return False


def _config(folder: Path) -> dict[str, Any]:
    try:
        config = from_json((folder / CONFIG).read_bytes())
    except (OSError, ValueError) as error:
        raise DebiasError(
            f"Can't read {folder / CONFIG}: {error}. Restore the file from the original model."
        ) from error
    if not isinstance(config, dict) or not config.keys() & FOLDER_KEYS:
        raise DebiasError(
            f"{folder / CONFIG} isn't a timm or transformers config. Give the weights file as "
            "MODEL."
        )
    return config


def _read(path: Path, options: LoadOptions, key: str | None) -> tuple[Any, saved.Weights]:
    content = weights_file.read_weights(path, options.trust_pickle)
    if (weights := saved.find_weights(content, key, path)) is not None:
        return content, weights
    inner = content.values() if isinstance(content, dict) else [content]
    if names := [value.name for value in (content, *inner) if isinstance(value, Placeholder)]:
        raise weights_file.untrusted(path, dict.fromkeys(names))
    raise DebiasError(
        f"{path} holds no model weights. Give the file in which the model's state_dict() was saved."
    )


def _tensors(file: Path, options: LoadOptions) -> dict[str, torch.Tensor]:
    _, weights = _read(file, options, None)
    return state_dict.unwrapped(weights.state_dict() if isinstance(weights, nn.Module) else weights)


def _from_file(path: Path, options: LoadOptions, progress: Progress, like: Model | None) -> Model:
    content, weights = _read(path, options, options.weights_key)
    recorded, records = saved.notes(content), weights_file.metadata(path) or content
    if isinstance(weights, nn.Module):
        return _heeding(with_options(from_module(weights), recorded), records, options)
    name = recorded.arch or ""
    blueprints = [Blueprint(name, saved.timm_arguments(content)), Blueprint(TORCHVISION + name)]
    blueprints = blueprints[::-1] if saved.is_torchvisions(content) else blueprints
    suggested = [blueprint for blueprint in blueprints if is_architecture(blueprint.arch)]
    stored = Stored(path, state_dict.unwrapped(weights), recorded, suggested)
    return _heeding(_from_stored(stored, options, progress, like), records, options)


def _heeding(model: Model, records: Any, options: LoadOptions) -> Model:
    """Apply the rest of a file's records: hints of its preprocessing, and whether it is
    multi-label.
    """
    likely = recorded_preprocessing.likely_preprocessing(records)
    if better := {step: value for step, value in likely.items() if step in model.guessed}:
        model = replace(with_options(model, LoadOptions.of(better)), guessed=model.guessed)
    used = with_options(model, options).preprocessing or Preprocessing()
    recorded_preprocessing.warn_of_preprocessing(records, used, options)
    return replace(model, multi_label=recorded_preprocessing.says_multi_label(records))


def _from_stored(
    stored: Stored, options: LoadOptions, progress: Progress, like: Model | None
) -> Model:
    sibling = like if like and state_dict.fits(like.network, stored.tensors) else None
    if sibling and not options.arch and not stored.suggested:
        model = into_module(stored, copy.deepcopy(sibling.network), sibling.format.architecture)
    elif options.arch and Path(options.arch).is_file():
        _, module = _read(Path(options.arch), options, None)
        if not isinstance(module, nn.Module):
            raise DebiasError(
                f"{options.arch} isn't a pickled model. Give --arch an architecture's name, or "
                "file.py:function."
            )
        model = into_module(stored, module, type(module).__name__)
    else:
        model = _built_beside(stored, options, progress, like)
    if sibling and sibling.preprocessing:
        model = replace(model, preprocessing=sibling.preprocessing, guessed=sibling.guessed)
    if sibling:
        model = replace(model, classes=sibling.classes)
    return with_options(model, stored.recorded)


def _built_beside(
    stored: Stored, options: LoadOptions, progress: Progress, like: Model | None
) -> Model:
    """Build the model from its state dict. If that fails, try the image size of the model `like`.

    A transformer's weights fit only one image size, which may not be its architecture's default.
    """
    try:
        return from_state_dict(stored, options, progress)
    except DebiasError as error:
        if options.image_size or not (like and like.preprocessing):
            raise
        size = LoadOptions(image_size=like.preprocessing.image_size)
        with suppress(DebiasError):
            sized = options.model_copy(update=size.preprocessing())
            return with_options(from_state_dict(stored, sized, progress), size)
        raise error

"""A LoRA or other peft adapter, merged into its base model."""

import json
import logging
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from debias_cli.devices import is_out_of_memory
from debias_cli.errors import DebiasError, listed
from debias_cli.models import transformers_format
from debias_cli.models.libraries import Blueprint
from debias_cli.models.model_format import CONFIG, Model
from debias_cli.models.plain_format import PlainFormat
from debias_cli.models.state_dict import dtypes_of
from debias_cli.models.timm_format import TimmFormat
from debias_cli.models.transformers_processor import quietly

log = logging.getLogger(__name__)

SETTINGS, WEIGHTS_FILES = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")
FILES, PREFIX = (SETTINGS, *WEIGHTS_FILES), "base_model.model."


def base_of(folder: Path) -> str | None:
    """The name that it gives its base model, as a path if one lies beside it."""
    if not (name := _settings(folder).get("base_model_name_or_path")):
        return None
    homes = (home / str(name) for home in (Path(), folder, *folder.resolve().parents[:2]))
    return str(next(filter(Path.exists, homes), name))


def over_transformers(folder: Path, tensors: Mapping[str, Tensor], base: str) -> Model:
    """The adapter's folder may have the classes and the processor, as Trainer leaves them."""
    with quietly(base) as transformers:
        config = transformers.AutoConfig.from_pretrained(
            folder if (folder / CONFIG).exists() else base, trust_remote_code=False
        )
        if (outputs := _outputs(tensors, "classifier")) not in (None, config.num_labels):
            config.num_labels = outputs
        network, report = transformers.AutoModelForImageClassification.from_pretrained(
            base,
            config=config,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    reshaped = [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]]
    untrained = [*report["missing_keys"], *reshaped]
    merged = _merged(folder, network.float().eval(), _renamed(tensors, network), untrained)
    has_processor = any(folder.glob("*processor_config.json"))
    return transformers_format.model_of(merged, str(folder) if has_processor else base)


def over_model(folder: Path, tensors: Mapping[str, Tensor], base: Model) -> Model:
    """A saved head of another size takes the place of a timm model's own."""
    network: Any = base.network
    head = getattr(network, "pretrained_cfg", {}).get("classifier")
    if head and (outputs := _outputs(tensors, head)) and outputs != network.num_classes:
        network.reset_classifier(outputs)
        base = replace(base, classes=None, format=_resized(base, outputs))
    merged = _merged(folder, network.eval(), tensors, [])
    return replace(base, network=merged, dtypes=dtypes_of(merged.state_dict()))


def _resized(base: Model, outputs: int) -> TimmFormat | PlainFormat:
    size = {"num_classes": outputs}
    if isinstance(form := base.format, TimmFormat):
        nested = {
            key: form.config[key] | size
            for key in ("pretrained_cfg", "model_args")
            if key in form.config
        }
        return TimmFormat({**form.config, **size, **nested})
    assert isinstance(form, PlainFormat), "transformers' models are opened another way"
    blueprint = form.blueprint and Blueprint(
        form.blueprint.arch, {**form.blueprint.arguments, **size}
    )
    return replace(form, blueprint=blueprint)


def _outputs(tensors: Mapping[str, Tensor], head: object) -> int | None:
    """Of the head that was saved, if one was."""
    own = (t for key, t in tensors.items() if re.fullmatch(rf"{PREFIX}{head}(\.\d+)?\.weight", key))
    return next((len(tensor) for tensor in own if tensor.dim() > 1), None)


def _renamed(tensors: Mapping[str, Tensor], network: Any) -> dict[str, Tensor]:
    """transformers 5 has other names for many layers, and knows the old ones."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming, rename_source_key

    rules = [e for e in get_model_conversion_mapping(network) if isinstance(e, WeightRenaming)]
    modules = dict(network.named_modules())

    def rename(key: str) -> str:
        if _layer(key, modules):
            return key
        return PREFIX + rename_source_key(key.removeprefix(PREFIX), rules, [])[0]

    return {rename(key): tensor for key, tensor in tensors.items()}


def _layer(key: str, modules: Mapping[str, nn.Module]) -> str | None:
    """The layer with weights of its own that a stored tensor belongs to."""
    parts = key.removeprefix(PREFIX).split(".")
    names = (".".join(parts[:end]) for end in range(len(parts) - 1, 0, -1))
    found = next((name for name in names if name in modules), None)
    return found if found and next(modules[found].children(), None) is None else None


def _merged(
    folder: Path, network: nn.Module, tensors: Mapping[str, Tensor], untrained: list[str]
) -> nn.Module:
    """peft only warns of tensors that it has no place for, so they are checked here."""
    import peft

    own, modules = network.state_dict(), dict(network.named_modules())
    saved = {key.removeprefix(PREFIX) for key in tensors} & own.keys()
    if lacking := sorted({*untrained} - saved):
        raise DebiasError(
            f"Neither {folder} nor its base model has {listed(lacking, 3)}, so the trained head is "
            "lost. Train with it among modules_to_save, or save the merged model."
        )
    adapted = (k for k in tensors if k.removeprefix(PREFIX) not in own and "base_layer" not in k)
    layers = sorted({layer for key in adapted if (layer := _layer(key, modules))})
    try:
        with warnings.catch_warnings(action="ignore"):
            config: Any = peft.PeftConfig.from_pretrained(str(folder))
            config.task_type = None
            if layers and not getattr(config, "target_parameters", None):
                config.target_modules, config.layers_to_transform = {*layers}, None
            wrapped = peft.get_peft_model(network, config)
            expected = peft.get_peft_model_state_dict(wrapped, save_embedding_layers=False).keys()
            if odd := sorted(expected ^ tensors.keys()):
                raise ValueError(f"only one of the two has {listed(odd, 3)}")
            peft.set_peft_model_state_dict(wrapped, dict(tensors))
            merged = wrapped.merge_and_unload(safe_merge=True)
    except Exception as error:  # each kind of adapter fails in its own way
        if is_out_of_memory(error):
            raise
        raise DebiasError(
            f"peft can't merge {folder} into its base model: {' '.join(str(error).split())[:400]}. "
            "Check --base, or save the model after merge_and_unload()."
        ) from error
    _warn_of_losses(folder, own.keys() - saved, has_head=bool(saved))
    return merged.requires_grad_(True).eval()


def _warn_of_losses(folder: Path, unsaved: set[str], has_head: bool) -> None:
    if not has_head:
        log.warning("%s has no head of its own, so its base model's is used.", folder)
    if any(key.endswith("running_mean") for key in unsaved):
        log.warning(
            "%s doesn't hold the batch norms' statistics. If they moved in training, its logits "
            "are no longer those that you saw: save the model after merge_and_unload() then.",
            folder,
        )


def _settings(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / SETTINGS).read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise DebiasError(f"Can't read {folder / SETTINGS}: {error}. Restore it.") from error

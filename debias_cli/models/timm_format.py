"""Reading and writing timm's model folder, which has a config.json beside the weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn

from debias_cli.base.errors import DebiasError
from debias_cli.data.vision.preprocessing import Preprocessing
from debias_cli.models import state_dict
from debias_cli.models.libraries import Built
from debias_cli.models.model_format import (
    BGR,
    CONFIG,
    MULTI_LABEL,
    WEIGHTS,
    Model,
    names_in_order,
    write_folder,
)

WEIGHTS_FILES = (WEIGHTS, "pytorch_model.bin")
LOADING = """\
import timm

model = timm.create_model("local-dir:path/to/this/folder", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))"""


@dataclass(frozen=True)
class TimmFormat:
    config: Mapping[str, Any]
    loading: str = LOADING
    library = "timm"

    @classmethod
    def of(cls, built: Built) -> "TimmFormat":
        arguments = dict(built.blueprint.arguments)
        published = timm.models.filter_pretrained_cfg(built.network.pretrained_cfg, True)
        unrelated = ("tag", "custom_load", "license", "label_offset", "label_names", "origin_url")
        config = {
            "architecture": built.blueprint.arch.partition(".")[0],
            "num_classes": arguments.pop("num_classes"),
            "model_args": arguments,
            "pretrained_cfg": {k: v for k, v in published.items() if k not in unrelated},
        }
        return cls(config)

    @property
    def architecture(self) -> str:
        return self.config["architecture"]

    def write(self, model: Model, weights: dict[str, Tensor], folder: Path) -> None:
        config = {**self.config, "label_names": model.classes}
        if "label_descriptions" in config and model.classes != self.config.get("label_names"):
            del config["label_descriptions"]
        if model.preprocessing and model.preprocessing != Preprocessing.of_timm(model.network):
            used = model.preprocessing.for_timm()
            used |= {"test_input_size": used["input_size"], "test_crop_pct": used["crop_pct"]}
            config |= (
                {"pretrained_cfg": config["pretrained_cfg"] | used}
                if "pretrained_cfg" in config
                else used
            )
        # The older layout has no place for keys that timm doesn't know.
        if "pretrained_cfg" in config:
            if model.multi_label or MULTI_LABEL in config:
                config[MULTI_LABEL] = model.multi_label
            if model.preprocessing and (model.preprocessing.bgr or BGR in config):
                config[BGR] = model.preprocessing.bgr
        write_folder(folder, config, weights)

    def read_back(self, model: Model, folder: Path) -> tuple[nn.Module, Preprocessing | None]:
        network = _create(folder, pretrained=True)
        return network, Preprocessing.of_timm(network)


def read_folder(
    folder: Path, config: dict[str, Any], file: Path, tensors: state_dict.Tensors
) -> Model:
    """Read a timm folder, checking the keys since timm silently drops a head of the wrong size."""
    network = _create(folder, pretrained=False)
    try:
        misfit, fix = (
            f"{file} doesn't fit its {CONFIG}",
            "Check that the two files belong to the same model.",
        )
        dtypes = state_dict.load(network, tensors, misfit, fix)
    except DebiasError as error:
        mismatch = state_dict.compare(network, tensors)
        if mismatch.reshaped or not (mismatch.missing and mismatch.unexpected):
            raise
        try:  # the keys may be an older release's, which timm renames and then loads strictly
            network = _create(folder, pretrained=True)
        except DebiasError:
            raise error from None
        dtypes = state_dict.dtypes_of(network.state_dict())
    names = network.pretrained_cfg.get("label_names")
    if isinstance(names, Mapping):
        names = names_in_order(names, max(2, network.num_classes))
    preprocessing = Preprocessing.of_timm(network).updated({BGR: config.get(BGR) is True})
    return Model(network, dtypes, TimmFormat(config), preprocessing, names)


def _create(folder: Path, pretrained: bool) -> Any:
    try:
        return timm.create_model(f"local-dir:{folder}", pretrained=pretrained).eval()
    except Exception as error:  # timm raises every kind of error over a bad config
        raise DebiasError(
            f"timm can't load {folder}: {' '.join(str(error).split())[:600]}. Check its {CONFIG}, "
            "or upgrade timm."
        ) from error

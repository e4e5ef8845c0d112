"""A transformers image classifier: its folder or hub name, with its own image processor."""

import copy
import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from debias_cli.errors import DebiasError
from debias_cli.models.model_format import BGR, CONFIG, Model
from debias_cli.models.preprocessing import Preprocessing
from debias_cli.models.state_dict import Mismatch, dtypes_of
from debias_cli.models.transformers_processor import Processor, quietly
from debias_cli.models.weights_file import SUFFIXES, check_whole

log = logging.getLogger(__name__)

PROCESSOR, MULTI_LABEL = "preprocessor_config.json", "multi_label_classification"
LOADING = """\
from transformers import AutoImageProcessor, AutoModelForImageClassification

model = AutoModelForImageClassification.from_pretrained("path/to/this/folder")
processor = AutoImageProcessor.from_pretrained("path/to/this/folder")"""


@dataclass(frozen=True)
class TransformersFormat:
    architecture: str
    library, loading = "transformers", LOADING

    def write(self, model: Model, weights: dict[str, Tensor], folder: Path) -> None:
        network: Any = copy.deepcopy(model.network)
        network.load_state_dict(weights, strict=True, assign=True)
        config, names = network.config, list(model.classes or ())
        if model.preprocessing and (model.preprocessing.bgr or hasattr(config, BGR)):
            config.bgr = model.preprocessing.bgr
        if model.multi_label:
            config.problem_type = MULTI_LABEL
        if config.num_labels == 1:  # the length of id2label is the number of logits
            config.label_names = names
        elif names != distinct(_names(config) or []):
            config.id2label = dict(enumerate(names))
            config.label2id = {name: index for index, name in enumerate(names)}
        with quietly():
            network.save_pretrained(folder)
            if isinstance(model.preprocessing, Processor):
                model.preprocessing.processor.save_pretrained(folder)
        for file in folder.glob("*.safetensors"):  # which are created for their owner alone
            shutil.copymode(folder / CONFIG, file)

    def read_back(self, model: Model, folder: Path) -> tuple[nn.Module, Preprocessing | None]:
        network = _network(str(folder))
        return network.float(), _processor(str(folder), network.config)


def read(source: str) -> Model:
    """From a folder or a hub name."""
    for file in Path(source).glob("*model*"):
        if file.suffix in SUFFIXES:
            check_whole(file)
    try:
        network = _network(source)
    except DebiasError as error:
        if not (kinds := _other_kinds(source)):
            raise
        raise DebiasError(
            f"{source} is a {' or '.join(kinds)}, which has no head that classifies images. Give "
            f"a model that was trained to. {error}"
        ) from error
    return model_of(network, source)


def model_of(network: Any, source: str) -> Model:
    """With the image processor that `source` has."""
    dtypes, bgr = dtypes_of(network.state_dict()), getattr(network.config, BGR, None) is True
    processor = replace(_processor(source, network.config), bgr=bgr)
    model_format, names = TransformersFormat(type(network).__name__), _names(network.config)
    several = network.config.num_labels > 1 and network.config.problem_type == MULTI_LABEL
    return Model(
        network.float(), dtypes, model_format, processor, names and distinct(names), several
    )


def _other_kinds(source: str) -> list[str]:
    """What its config says that it is, unless that is an image classifier."""
    with suppress(DebiasError), quietly(source) as transformers:
        config, _ = transformers.PretrainedConfig.get_config_dict(source)
        return [name for name in config.get("architectures") or () if "ImageClassif" not in name]
    return []


def distinct(names: list[str]) -> list[str]:
    """ImageNet has two classes named crane. The second goes by its index too."""
    first = {name: index for index, name in reversed(list(enumerate(names)))}
    return [name if first[name] == i else f"{name} ({i})" for i, name in enumerate(names)]


def _names(config: Any) -> list[str] | None:
    if config.num_labels == 1:
        return getattr(config, "label_names", None)
    names = [str(config.id2label[index]) for index in range(config.num_labels)]
    return None if names == [f"LABEL_{index}" for index in range(len(names))] else names


@contextmanager
def _without_adapter(source: str) -> Iterator[str]:
    """transformers would apply one that was left beside the model that it was merged into."""
    if not (left := [*Path(source).glob("adapter_*")]):
        yield source
        return
    log.warning("%s has a whole model, so the adapter beside it is ignored.", source)
    with tempfile.TemporaryDirectory() as folder:
        for file in {*Path(source).iterdir()} - {*left}:
            (Path(folder) / file.name).symlink_to(file.resolve())
        yield folder


def _network(source: str) -> Any:
    with quietly(source) as transformers, _without_adapter(source) as whole:
        network, report = transformers.AutoModelForImageClassification.from_pretrained(
            whole,
            dtype="auto",
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are reported with the rest
        )
    reshaped = [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]]
    keys = map(sorted, (report["missing_keys"], report["unexpected_keys"], reshaped))
    if mismatch := Mismatch(*keys):
        raise DebiasError(
            f"The weights of {source} don't fit {type(network).__name__}. {mismatch} Give a model "
            "that was trained to classify images."
        )
    return network.eval()


def _processor(source: str, config: Any) -> Processor:
    channels = getattr(config, "num_channels", 3)
    with quietly(source) as transformers:
        load = partial(transformers.AutoImageProcessor.from_pretrained, trust_remote_code=False)
        if not Path(source).is_dir() or any(Path(source).glob("*processor_config.json")):
            return Processor.of(load(source), channels)
        log.warning("%s has no %s, so its architecture's defaults are used.", source, PROCESSOR)
        with tempfile.TemporaryDirectory() as folder:
            config.save_pretrained(folder)
            (Path(folder) / PROCESSOR).write_text("{}")
            usual = Processor.of(load(folder), 3)
    side = getattr(config, "image_size", None)
    size = (side, side) if isinstance(side, int) else side or usual.image_size
    return usual.updated({"image_size": size, "channels": channels})

"""Reading and writing a transformers classifier, with its own image processor or tokenizer."""

import copy
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from debias_cli.base.errors import DebiasError
from debias_cli.base.quiet import quietly
from debias_cli.data.modality import Modality
from debias_cli.models import hub
from debias_cli.models.model_format import BGR, CONFIG, Model
from debias_cli.models.state_dict import Mismatch, dtypes_of
from debias_cli.models.weights_file import SUFFIXES, check_whole
from debias_cli.text import loading as text
from debias_cli.vision.preprocessing import STEPS, Preprocessing
from debias_cli.vision.transformers_processor import Processor

PROCESSOR, MULTI_LABEL = "preprocessor_config.json", "multi_label_classification"
LOADING = """\
from transformers import AutoImageProcessor, AutoModelForImageClassification

model = AutoModelForImageClassification.from_pretrained("path/to/this/folder")
processor = AutoImageProcessor.from_pretrained("path/to/this/folder")"""


@dataclass(frozen=True)
class TransformersFormat:
    architecture: str
    loading: str = LOADING
    library = "transformers"

    def write(self, model: Model, weights: dict[str, Tensor], folder: Path) -> None:
        network: Any = copy.deepcopy(model.network)
        network.load_state_dict(weights, strict=True, assign=True)
        config, names = network.config, list(model.classes or ())
        if model.preprocessing and (model.preprocessing.bgr or hasattr(config, BGR)):
            config.bgr = model.preprocessing.bgr
        if model.multi_label:
            config.problem_type = MULTI_LABEL
        # Training with mixup sets this on a single-label model.
        elif config.problem_type == MULTI_LABEL:
            config.problem_type = None
        if config.num_labels == 1:  # the length of id2label is the number of logits
            config.label_names = names
        elif names != distinct(_names(config) or []):
            config.id2label = dict(enumerate(names))
            config.label2id = {name: index for index, name in enumerate(names)}
        with quietly():
            network.save_pretrained(folder)
            if isinstance(model.preprocessing, Processor):
                model.preprocessing.processor.save_pretrained(folder)
            if model.modality:
                model.modality.save(folder)
        # safetensors creates files that only their owner can read.
        for file in folder.glob("*.safetensors"):
            shutil.copymode(folder / CONFIG, file)

    def read_back(self, model: Model, folder: Path) -> tuple[nn.Module, Preprocessing | None]:
        network = _network(str(folder))
        return network.float(), None if model.modality else _processor(str(folder), network.config)


def read(source: str) -> Model:
    """Read a model from a folder or a hub name."""
    for file in Path(source).glob("*model*"):
        if file.suffix in SUFFIXES:
            check_whole(file)
    try:
        network = _network(source)
    except DebiasError as error:
        if not (kinds := _other_kinds(source)):
            raise
        raise DebiasError(
            f"{source} is a {' or '.join(kinds)}, which has no head that classifies images or "
            f"texts. Give a model that was trained as a classifier. {error}"
        ) from error
    return model_of(network, source)


def model_of(network: Any, source: str) -> Model:
    """Return a `Model` of the network, with the processor or tokenizer that `source` has."""
    dtypes = dtypes_of(network.state_dict())
    modality = modality_of(source, network.config, network.float())
    form = TransformersFormat(type(network).__name__, text.LOADING if modality else LOADING)
    model = Model(network, dtypes, form, None, None, modality=modality)
    return described(model, network.config, source)


def modality_of(source: str, config: Any, network: Any = None) -> Modality | None:
    """Return the modality that the tokenizer of `source` defines, if the model classifies texts."""
    return text.opened(*hub.located(source), config, network) if text.classifies(config) else None


def described(model: Model, config: Any, source: str) -> Model:
    """Return the model with this config's classes and task, and that source's processor."""
    bgr, names = getattr(config, BGR, None) is True, _names(config)
    unsaid = STEPS - {"image_size"} if hasattr(config, "patch_size") else STEPS
    is_multi_label = config.num_labels > 1 and config.problem_type == MULTI_LABEL
    model = replace(model, classes=names and distinct(names), multi_label=is_multi_label)
    if model.modality:
        return model
    return replace(
        model,
        preprocessing=replace(_processor(source, config), bgr=bgr),
        guessed=frozenset() if has_processor(source) else unsaid,
    )


def read_config(source: str) -> Any:
    name, revision = hub.located(source)
    with quietly(source) as transformers:
        return transformers.AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )


def has_processor(source: str) -> bool:
    """Return whether `source` has an image processor or a tokenizer."""
    files = (Path(source).glob(name) for name in ("*processor_config.json", *text.FILES))
    return not Path(source).is_dir() or any(map(any, files))


def load(source: str, **arguments: Any) -> tuple[Any, Mismatch]:
    """Return the whole model that `source` holds, and how its weights differ from the network."""
    task = (
        "Sequence" if text.classifies(arguments.get("config") or read_config(source)) else "Image"
    )
    with quietly(source) as transformers, _without_adapter(source) as whole:
        name, revision = hub.located(whole)
        network, report = getattr(
            transformers, f"AutoModelFor{task}Classification"
        ).from_pretrained(
            name,
            revision=revision,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are reported with the rest
            **arguments,
        )
    reshaped = [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]]
    # RoBERTa's classifiers don't use the pooler that many of their checkpoints still hold.
    unexpected = [key for key in report["unexpected_keys"] if "roberta.pooler." not in key]
    keys = map(sorted, (report["missing_keys"], unexpected, reshaped))
    return network.eval(), Mismatch(*keys)


def _other_kinds(source: str) -> list[str]:
    """Return the architectures that the model's config names, other than classifiers."""
    name, revision = hub.located(source)
    with suppress(DebiasError), quietly(source) as transformers:
        config, _ = transformers.PretrainedConfig.get_config_dict(name, revision=revision)
        names = config.get("architectures") or ()
        return [name for name in names if not re.search("(Image|Sequence)Classif", name)]
    return []


def distinct(names: list[str]) -> list[str]:
    """Make names unique by adding the index to a repeat. ImageNet has two classes named crane."""
    first = {name: index for index, name in reversed(list(enumerate(names)))}
    return [name if first[name] == i else f"{name} ({i})" for i, name in enumerate(names)]


def _names(config: Any) -> list[str] | None:
    if config.num_labels == 1:
        return getattr(config, "label_names", None)
    names = [str(config.id2label[index]) for index in range(config.num_labels)]
    return None if names == [f"LABEL_{index}" for index in range(len(names))] else names


@contextmanager
def _without_adapter(source: str) -> Iterator[str]:
    """Yield the model's folder without any adapter files, which transformers would apply.

    Whether to apply an adapter is decided in `models.opening`.
    """
    if not (left := [*Path(source).glob("adapter_*")]):
        yield source
        return
    with tempfile.TemporaryDirectory() as folder:
        for file in {*Path(source).iterdir()} - {*left}:
            (Path(folder) / file.name).symlink_to(file.resolve())
        yield folder


def _network(source: str) -> Any:
    network, mismatch = load(source, dtype="auto")
    if mismatch:
        raise DebiasError(
            f"The weights of {source} don't fit {type(network).__name__}. {mismatch} Give a model "
            "that was trained as a classifier."
        )
    return network


def _processor(source: str, config: Any) -> Processor:
    channels = getattr(config, "num_channels", 3)
    with quietly(source) as transformers:
        fetch = partial(transformers.AutoImageProcessor.from_pretrained, trust_remote_code=False)
        if has_processor(source):
            name, revision = hub.located(source)
            return Processor.of(fetch(name, revision=revision), channels)
        with tempfile.TemporaryDirectory() as folder:
            config.save_pretrained(folder)
            (Path(folder) / PROCESSOR).write_text("{}")
            usual = Processor.of(fetch(folder), 3)
    side = getattr(config, "image_size", None)
    size = (side, side) if isinstance(side, int) else side or usual.image_size
    return usual.updated({"image_size": size, "channels": channels})

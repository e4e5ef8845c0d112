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
from debias_cli.data.text import loading as text
from debias_cli.data.text.modality import Text
from debias_cli.data.vision.preprocessing import STEPS, Preprocessing
from debias_cli.data.vision.transformers_processor import Processor
from debias_cli.models import hub
from debias_cli.models.model_format import BGR, CONFIG, Model
from debias_cli.models.no_pad_token import accept_batches
from debias_cli.models.simple_transformers import Arguments, arguments_of
from debias_cli.models.state_dict import Mismatch, dtypes_of
from debias_cli.models.weights_file import SUFFIXES, check_whole

PROCESSOR, MULTI_LABEL = "preprocessor_config.json", "multi_label_classification"
PROCESSOR_FILES = (PROCESSOR, "processor_config.json")
SETFIT_FILES = ("model_head.pkl", "config_setfit.json")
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
        if not model.modality:
            return network.float(), processor_of(str(folder), network.config)
        accept_batches(network)
        return network.float(), None


def read(source: str) -> Model:
    """Read a model from a folder or a hub name."""
    for file in Path(source).glob("*model*"):
        if file.suffix in SUFFIXES:
            check_whole(file)
    try:
        network = _network(source)
    except DebiasError as error:
        if hub.file_in(source, *SETFIT_FILES):
            raise DebiasError(
                f"{source} is a SetFit model, whose head is kept apart from its transformer, and "
                "debias can't read that. Load it with AutoModelForSequenceClassification, train "
                "the new head, and give the folder that save_pretrained() then writes."
            ) from error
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
    network, modality = network.float(), None
    if text.classifies(network.config):
        modality = text.opened(*hub.located(source), network.config, network)
        accept_batches(network)
    form = TransformersFormat(type(network).__name__, text.LOADING if modality else LOADING)
    model = Model(network, dtypes, form, None, None, modality=modality)
    return described(model, network.config, source)


def described(model: Model, config: Any, source: str) -> Model:
    """Return the model with this config's classes and task, and that source's processor."""
    own = arguments_of(source) if model.modality else Arguments()
    check_classifies(config, own.regression)
    names = own.classes or _names(config)
    kinds = [own.model_class or "", *(config.architectures or ())]
    is_multi_label = config.problem_type == MULTI_LABEL or any("MultiLabel" in k for k in kinds)
    model = replace(
        model,
        classes=names and distinct(names),
        multi_label=is_multi_label and config.num_labels > 1,
    )
    if isinstance(model.modality, Text):
        tokenizer = model.modality.tokenizer
        longest = min(own.max_seq_length or tokenizer.max_length, tokenizer.max_length)
        return replace(model, modality=Text(tokenizer.limited(longest)))
    bgr = getattr(config, BGR, None) is True
    unsaid = STEPS - {"image_size"} if hasattr(config, "patch_size") else STEPS
    return replace(
        model,
        preprocessing=replace(processor_of(source, config), bgr=bgr),
        guessed=frozenset() if has_processor(source, config) else unsaid,
    )


def check_classifies(config: Any, is_regression: bool = False) -> None:
    """Refuse a regression model, whose outputs would otherwise be taken for logits."""
    if is_regression or getattr(config, "problem_type", None) == "regression":
        raise DebiasError(
            "The model was trained for regression, so its outputs are quantities and not the "
            "logits of classes. Give a model that was trained as a classifier."
        )


def read_config(source: str) -> Any:
    name, revision = hub.located(source)
    with quietly(source) as transformers:
        return transformers.AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )


def has_processor(source: str, config: Any) -> bool:
    """Return whether `source` has the tokenizer or the image processor that this config needs."""
    return bool(hub.file_in(source, *(text.FILES if text.classifies(config) else PROCESSOR_FILES)))


def fetch_processor(name: str) -> None:
    """Download a hub name's image processor or tokenizer into its cached folder, if it has one."""
    hub.fetched(name, *PROCESSOR_FILES)
    if hub.fetched(name, *text.FILES):
        # Any fault is reported when the folder is opened.
        with suppress(DebiasError), quietly() as transformers:
            text.load_tokenizer(*hub.located(name), transformers.PretrainedConfig())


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


def processor_of(source: str, config: Any) -> Processor:
    channels = getattr(config, "num_channels", 3)
    with quietly(source) as transformers:
        fetch = partial(transformers.AutoImageProcessor.from_pretrained, trust_remote_code=False)
        if has_processor(source, config):
            name, revision = hub.located(source)
            return Processor.of(fetch(name, revision=revision), channels)
        with tempfile.TemporaryDirectory() as folder:
            config.save_pretrained(folder)
            (Path(folder) / PROCESSOR).write_text("{}")
            usual = Processor.of(fetch(folder), 3)
    side = getattr(config, "image_size", None)
    size = (side, side) if isinstance(side, int) else side or usual.image_size
    return usual.updated({"image_size": size, "channels": channels})

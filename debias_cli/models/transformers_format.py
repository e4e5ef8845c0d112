"""A transformers image classifier: its folder or hub name, with its own image processor."""

import copy
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor, nn

from debias_cli.errors import DebiasError
from debias_cli.models.model_format import CONFIG, Model
from debias_cli.models.preprocessing import Preprocessing, crop_share
from debias_cli.models.state_dict import Mismatch, dtypes_of
from debias_cli.models.weights_file import SUFFIXES, check_whole

log = logging.getLogger(__name__)

PROCESSOR = "preprocessor_config.json"
LOADING = """\
from transformers import AutoImageProcessor, AutoModelForImageClassification

model = AutoModelForImageClassification.from_pretrained("path/to/this/folder")
processor = AutoImageProcessor.from_pretrained("path/to/this/folder")"""


@dataclass(frozen=True)
class Processor(Preprocessing):
    """The library's processor does the work. The other fields describe it."""

    processor: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, processor: Any, channels: int) -> "Processor":
        made = cls(channels=channels, processor=processor)
        height, width = made(Image.new("RGB", (64, 64))).shape[-2:]
        size = dict(processor.size or {})
        resize = size.get("shortest_edge") or size.get("height") or height
        normalises = processor.do_normalize
        return replace(
            made,
            image_size=(height, width),
            crop_pct=getattr(processor, "crop_pct", None) or crop_share(height, resize),
            crop_mode="center" if size.get("shortest_edge") else "squash",
            interpolation=Image.Resampling(processor.resample).name.lower(),
            mean=tuple(processor.image_mean) if normalises else (0.0,) * channels,
            std=tuple(processor.image_std) if normalises else (1.0,) * channels,
        )

    def updated(self, changes: Mapping[str, Any]) -> "Processor":
        """Processors differ in which sizes they heed, so a changed one is always CLIP's kind."""
        wanted = super().updated(changes)
        if wanted == self:
            return self
        height, width = (int(side / wanted.crop_pct) for side in wanted.image_size)
        squash = wanted.crop_mode == "squash"
        with quietly() as transformers:
            processor = transformers.CLIPImageProcessor(
                size={"height": height, "width": width}
                if squash
                else {"shortest_edge": max(height, width)},
                crop_size=dict(zip(("height", "width"), wanted.image_size, strict=True)),
                resample=Image.Resampling[wanted.interpolation.upper()],
                image_mean=list(wanted.mean),
                image_std=list(wanted.std),
                do_convert_rgb=wanted.channels == 3,
            )
        return replace(wanted, processor=processor)

    def __call__(self, image: Image.Image) -> Tensor:
        image = image.convert("L") if self.channels == 1 else image
        return self.processor(image, return_tensors="pt")["pixel_values"][0]


@dataclass(frozen=True)
class TransformersFormat:
    architecture: str
    library, loading = "transformers", LOADING

    def write(self, model: Model, weights: dict[str, Tensor], folder: Path) -> None:
        network: Any = copy.deepcopy(model.network)
        network.load_state_dict(weights, strict=True, assign=True)
        config, names = network.config, list(model.classes or ())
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

    def read_back(self, model: Model, folder: Path) -> nn.Module:
        return _network(str(folder)).float()


def read(source: str) -> Model:
    """From a folder or a hub name."""
    for file in Path(source).glob("*model*"):
        if file.suffix in SUFFIXES:
            check_whole(file)
    network = _network(source)
    dtypes = dtypes_of(network.state_dict())
    processor = _processor(source, network.config)
    model_format, names = TransformersFormat(type(network).__name__), _names(network.config)
    return Model(network.float(), dtypes, model_format, processor, names and distinct(names))


def distinct(names: list[str]) -> list[str]:
    """ImageNet has two classes named crane. The second goes by its index too."""
    first = {name: index for index, name in reversed(list(enumerate(names)))}
    return [name if first[name] == i else f"{name} ({i})" for i, name in enumerate(names)]


def _names(config: Any) -> list[str] | None:
    if config.num_labels == 1:
        return getattr(config, "label_names", None)
    names = [str(config.id2label[index]) for index in range(config.num_labels)]
    return None if names == [f"LABEL_{index}" for index in range(len(names))] else names


def _network(source: str) -> Any:
    with quietly(source) as transformers:
        network, report = transformers.AutoModelForImageClassification.from_pretrained(
            source,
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


@contextmanager
def quietly(source: str = "") -> Iterator[Any]:
    """The library, kept quiet. While it reads a source, its errors are the user's."""
    import transformers

    logs = transformers.utils.logging
    level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:
        if not source:
            raise
        raise DebiasError(
            f"transformers can't load {source}: {' '.join(str(error).split())[:400]}. Check that "
            "its files are whole, and that it classifies images."
        ) from error
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()

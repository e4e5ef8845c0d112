"""The `Modality` for images, through which most other packages use this one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from debias_cli.base.options.settings import Settings
from debias_cli.base.process_group import ProcessGroup
from debias_cli.base.runtime import Runtime
from debias_cli.base.task import Task
from debias_cli.base.tensors import Tensors, first
from debias_cli.data.attribute import Attribute
from debias_cli.data.file_kinds import is_dicom
from debias_cli.data.input_files import InputFiles
from debias_cli.data.manifest import Inputs, Manifest
from debias_cli.data.modality import (
    Converter,
    Drawn,
    Edit,
    Locate,
    Modality,
    Preview,
    Restyle,
    WordEncoder,
    WordLists,
)
from debias_cli.data.sample import Sample, spaced
from debias_cli.data.vision import (
    artefacts,
    augment,
    descriptors,
    dicom,
    edits,
    file_properties,
    mixing,
)
from debias_cli.data.vision.encoder import Encoder
from debias_cli.data.vision.images import ImageFiles, ImageInputs, PictureConverter, Preprocess
from debias_cli.data.vision.pictures import as_picture, as_pictures, as_uri, overlaid, pictures
from debias_cli.data.vision.preprocessing import Preprocessing

PREVIEW_SIDE = 128
VISIBLE_CHANNELS = (1, 3)


@dataclass(frozen=True)
class Vision(Modality):
    preprocessing: Preprocessing | None
    """This is None for a model that only ever gets tensors from a Dataset."""
    channels: int = 3
    shows_evidence = True

    @staticmethod
    def recognises(item: Any) -> bool:
        """Return whether an item of a Dataset is a picture, or a tensor that is shaped like one."""
        return isinstance(item, Image.Image) or np.ndim(item) == 3

    @property
    def reads_words(self) -> bool:
        return self.channels in VISIBLE_CHANNELS

    def preprocessing_steps(self) -> dict[str, Any] | None:
        return self.preprocessing.to_dict() if self.preprocessing else None

    def example(self) -> Tensors:
        assert self.preprocessing, "open_model gives preprocessing to any model that reads files"
        return torch.zeros(self.preprocessing.input_size)

    def items(self, files: InputFiles, exact: bool = True) -> Inputs:
        assert self.preprocessing, "open_model gives preprocessing to any model that reads files"
        side = None if exact else self.preprocessing.ample_side
        return ImageInputs(ImageFiles.of(files), self.preprocessing, side)

    def originals(self, files: InputFiles, prepare: Callable[[Any], Tensors]) -> Inputs | None:
        return ImageInputs(ImageFiles.of(files), cast(Preprocess, prepare))

    def survey(self, items: Inputs) -> None:
        if isinstance(items, ImageInputs):
            items.files.survey()

    def decoder(self, files: InputFiles) -> Callable[[int], object]:
        return ImageFiles.of(files).read

    def subjects(self, files: InputFiles) -> np.ndarray:
        count = len(files.paths)
        if not any(is_dicom(files.file(row)) for row in spaced(count)):
            return super().subjects(files)
        return np.array([dicom.patient(files.file(row)) for row in range(count)], dtype=object)

    def converter(self, dataset: Any, pixel_range: tuple[float, float] | None) -> Converter:
        return PictureConverter.of(dataset, self.preprocessing, pixel_range)

    def measure(self, manifest: Manifest, row: int, label: str) -> dict[str, str | float]:
        if not isinstance(manifest.originals, ImageInputs):
            return {}
        return file_properties.measure(manifest.originals.files, row, label)

    @property
    def text_properties(self) -> tuple[str, ...]:
        return (*file_properties.KINDS, *dicom.PROPERTIES)

    def features(self, measured: pd.DataFrame, shallow: np.ndarray | None) -> list[np.ndarray]:
        own = [measured[[*file_properties.LEVELS]].to_numpy(float)] if "size" in measured else []
        return [*super().features(measured, shallow), *own]

    def descriptor(self, item: Tensors) -> np.ndarray:
        return descriptors.described(first(item))

    def attributes(
        self, measured: pd.DataFrame, sample: Sample, manifest: Manifest, lists: WordLists
    ) -> list[Attribute]:
        if "size" not in measured:
            return []
        return file_properties.file_attributes(measured, sample, manifest)

    def encoder(self, name: str, runtime: Runtime, allow_bf16: bool) -> WordEncoder:
        return Encoder.open(name, runtime, allow_bf16)

    def encoder_identity(self, name: str) -> dict[str, str] | None:
        return Encoder.identify(name)

    def edits(self, manifest: Manifest, attribute: Attribute) -> list[Edit]:
        return edits.edits_of(manifest, attribute, self.preprocessing if manifest.files else None)

    def locator(self, manifest: Manifest) -> Locate:
        return artefacts.Locator(manifest)

    def pasting(self, manifest: Manifest, donors: np.ndarray, masks: np.ndarray) -> Edit:
        return artefacts.pasting(manifest, donors, masks)

    def augment(self, batch: Tensors, settings: Settings, rng: np.random.Generator) -> Tensors:
        assert isinstance(batch, Tensor), "a batch of images is one tensor"
        warped = augment.augment(batch, settings.augment, rng, settings.warp)
        return warped if settings.augment == "none" else augment.erase(warped, settings.erase, rng)

    def paste(
        self,
        batch: Tensors,
        supplies: Tensor,
        drawn: Drawn,
        settings: Settings,
        rng: np.random.Generator,
    ) -> tuple[Tensors, None]:
        if "artefact" not in settings.mix:
            return batch, None
        return mixing.paste(first(batch), supplies, ~drawn.conflicting, rng), None

    def mix(
        self,
        batch: Tensors,
        labels: np.ndarray,
        settings: Settings,
        rng: np.random.Generator,
        task: Task,
        processes: ProcessGroup,
    ) -> tuple[Tensors, Restyle | None]:
        assert isinstance(batch, Tensor), "a batch of images is one tensor"
        mixed, restyling = mixing.mix(batch, labels, settings.mix, rng, task)
        return mixed, None if restyling is None else restyling._replace(
            processes=processes
        ).__call__

    def previews(self, manifest: Manifest, rows: np.ndarray, pattern: str = "") -> list[Preview]:
        if self.channels not in VISIBLE_CHANNELS:
            return []
        return [as_uri(_small(each)) for each in pictures(manifest, rows.tolist(), PREVIEW_SIDE)]

    def preview_inputs(self, manifest: Manifest, inputs: Sequence[Tensors]) -> list[Preview]:
        if self.channels not in VISIBLE_CHANNELS or not inputs:
            return []
        steps = self.preprocessing if manifest.files else None
        return [as_uri(_small(each)) for each in as_pictures([*map(first, inputs)], steps)]

    def preview_evidence(self, item: Tensor, evidence: np.ndarray | None = None) -> str:
        picture = _small(as_picture(item))
        return as_uri(picture) if evidence is None else overlaid(picture, evidence)


def _small(picture: Image.Image) -> Image.Image:
    picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    return picture

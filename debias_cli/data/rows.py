"""The training and validation rows of a run, as every step after `embed` receives them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel
from safetensors.numpy import load_file

from debias_cli.base import files
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.task import Task, task_of
from debias_cli.data.digests import independent_units
from debias_cli.data.input_files import InputFiles
from debias_cli.data.input_kind import InputKind
from debias_cli.data.labels import output_indices
from debias_cli.data.listing import Source
from debias_cli.data.manifest import VAL, Manifest, distinct
from debias_cli.data.modality import Modality


class DataRecord(BaseModel, extra="allow"):
    """Where DATA is, how it was read, and what it held when it was embedded."""

    path: str | None
    val: str | None
    images: str | None
    options: dict[str, str]
    held_out: bool
    """Whether the validation rows were taken from DATA's training rows."""
    skipped: int
    rows: str | None
    identity: dict[str, Any]
    leaks: list[str] = []
    unseen: bool = False
    """Whether the user has said that the checkpoint wasn't trained on DATA."""

    @property
    def validation_is_seen(self) -> bool:
        """Whether the checkpoint may have been trained on the validation rows."""
        return self.held_out and not self.unseen

    def scaled(self, options: LoadOptions) -> LoadOptions:
        """Return `options` with the run's --pixel-range, which its models expect, as a default."""
        stored = LoadOptions.of({"pixel_range": self.options.get("pixel_range")}).pixel_range
        return options.model_copy(update={"pixel_range": options.pixel_range or stored})


@dataclass
class Rows:
    """Each part is read when it is first needed, so a step that needs no input opens none."""

    data: DataRecord
    classes: list[str]
    label_names: list[str]
    """A multi-label model's outputs, each of which has two of the `classes`."""
    kind: InputKind
    table_file: Path
    """The table of each row's path, label and split."""
    digests_file: Path
    open_modality: Callable[[], Modality]
    open_source: Callable[[LoadOptions], Source]
    images: Path | None = None
    """The folder that the images have moved to, if they have."""

    @cached_property
    def samples(self) -> pd.DataFrame:
        return files.read_csv(self.table_file, text=("path", "label", "split"))

    @cached_property
    def labels(self) -> np.ndarray:
        return output_indices(self.samples["label"], self.classes)

    @property
    def task(self) -> Task:
        return task_of(bool(self.label_names))

    def of(self, split: str) -> np.ndarray:
        """Return the numbers of a split's rows."""
        return np.flatnonzero(self.samples["split"] == split)

    @property
    def validating(self) -> np.ndarray:
        """For each row, whether it is a validation row that the checkpoint wasn't trained on."""
        return (self.samples["split"] == VAL).to_numpy() & (not self.data.validation_is_seen)

    @property
    def unseen(self) -> np.ndarray:
        """For each row of either split, whether the checkpoint wasn't trained on it."""
        return self.validating | self.data.unseen

    @cached_property
    def questions(self) -> dict[str, np.ndarray]:
        """The rows of each question, by name.

        A question is one label of a multi-label model. A single-label model has just one, which is
        named "" and has every row.
        """
        names, task = self.label_names or [""], self.task
        return {names[task.questions(self.labels[own])[0]]: own for own in task.parts(self.labels)}

    @property
    def image_numbers(self) -> np.ndarray | None:
        """The number of each row's image, or None if each image has one row. See `Manifest`."""
        return self.samples["image"].to_numpy() if "image" in self.samples else None

    def image_count(self, rows: np.ndarray) -> int:
        return len(distinct(self.image_numbers, rows)[0])

    @property
    def subjects(self) -> np.ndarray | None:
        """The subjects that the run stored, from --subject-column or the DICOM headers, if any."""
        return self.samples["subject"].to_numpy() if "subject" in self.samples else None

    @cached_property
    def subject_of_rows(self) -> np.ndarray:
        """A number for each row's subject, which is the unit of every test and interval.

        Identical inputs count as one subject.
        """
        return independent_units(self.manifest.subject_of_rows(), self.digests)

    @cached_property
    def digests(self) -> np.ndarray:
        """The digest of each row's input. If none were stored, they are computed from DATA."""
        path = self.digests_file
        return load_file(path)["digests"] if path.exists() else self.manifest.digests

    @property
    def load_options(self) -> LoadOptions:
        """The options that DATA was read with."""
        moved = {"images": self.images} if self.images else {}
        given: dict[str, Any] = self.data.options | moved
        classes = self.label_names or self.classes
        return LoadOptions.of(given | {"multi_label": bool(self.label_names), "classes": classes})

    @cached_property
    def source(self) -> Source:
        """The parsed tables or class folders of DATA."""
        return self.open_source(self.load_options)

    @cached_property
    def manifest(self) -> Manifest:
        modality, paths = self.open_modality(), self.samples["path"].tolist()
        root = self.images or Path(str(self.data.images))
        splits = self.samples["split"].to_numpy(str)
        pixel_range = self.data.scaled(LoadOptions()).pixel_range
        held = self.source.held if self.kind.may_lie_in_cells else None
        stored = InputFiles(
            root,
            paths,
            pixel_range,
            self._subject_names(),
            held=held,
            encoding=self.load_options.encoding,
        )
        inputs, numbers = modality.items(stored, False), self.image_numbers
        return Manifest(
            inputs, paths, self.labels, splits, image_numbers=numbers, modality=modality
        )

    def _subject_names(self) -> np.ndarray | None:
        """Return each row's subject, if known.

        samples.csv lacks the subjects if their column was recognised only by its name, so they are
        then read from DATA.
        """
        if self.subjects is not None:
            return self.subjects.astype(str)
        with suppress(DebiasError):  # a later stage can do without the table
            return self.source.subjects_of(self.samples["path"])
        return None

    @cached_property
    def rereadable(self) -> Manifest:
        """The manifest for training, which caches the inputs that it reads from files.

        A user's Dataset isn't cached, because it may return a different input each time. Nor are
        texts, since padding them anew on a GPU would wait for it at every row.
        """
        is_cached = self.manifest.files and not self.manifest.modality.padding_mask
        return replace(self.manifest, kept={} if is_cached else None)

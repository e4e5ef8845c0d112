"""A data set as rows: an input, a label, a split, and any attributes that were asked for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from debias_cli.base.errors import DebiasError
from debias_cli.base.runtime import random_stream
from debias_cli.base.task import Task, task_of
from debias_cli.base.tensors import Tensors
from debias_cli.data import digests
from debias_cli.data.input_files import InputFiles
from debias_cli.data.modality import Modality

TRAIN = "train"
VAL = "val"
TEST = "test"
HELD_OUT_SHARE = 0.2


class Inputs(Protocol):
    def __getitem__(self, row: int) -> Tensors: ...


@dataclass(frozen=True)
class Manifest:
    inputs: Inputs
    paths: list[str]
    labels: np.ndarray
    """Each row's class, as an index into the model's classes."""
    splits: np.ndarray
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)
    units: np.ndarray | None = None
    """Each row's unit (its image, lesion or patient), numbered from 0 with no gap."""
    kept: dict[int, Tensors] | None = None
    """A cache of inputs by row, which `data.loader.load` fills. None turns the cache off."""
    loaders: dict[tuple[int, str], list[Any]] = field(default_factory=dict, compare=False)
    """The idle loaders that `data.loader.load` can reuse, by number of workers and device type."""
    image_numbers: np.ndarray | None = None
    """For multi-label data, each row's image, numbered from 0 with no gap.

    Such data has a row for each known yes or no of each label, and an image's rows are adjacent.
    """
    modality: Modality = field(default_factory=Modality, compare=False)

    @property
    def files(self) -> InputFiles | None:
        """The inputs' files, or None if they come from a Dataset."""
        return getattr(self.inputs, "files", None)

    @property
    def originals(self) -> Any:
        """The inputs as read from their files, which an ImageFolder has too. Otherwise None."""
        return self.inputs if self.files else getattr(self.inputs, "originals", None)

    def batch(self, rows: Iterable[int]) -> Tensors:
        """Read a few rows as one batch on the CPU. `data.loader.load` is for many."""
        return self.modality.collate([self.inputs[int(row)] for row in rows])

    def __len__(self) -> int:
        return len(self.paths)

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    @property
    def task(self) -> Task:
        return task_of(self.image_numbers is not None)

    @property
    def subject_names(self) -> np.ndarray | None:
        """Each row's subject, which is empty where it is unknown. None if the data names none."""
        return getattr(self.inputs, "subjects", None)

    @cached_property
    def digests(self) -> np.ndarray:
        """A number for each row's content, which identical inputs share in any data set."""
        inputs: Any = self.inputs
        if self.originals is None:
            return np.array(inputs.digests, dtype=np.int64)
        return digests.of_files(self.originals.files)

    def subject_of_rows(self) -> np.ndarray:
        """Number each row's subject, such as its patient, from 0 and with no gap.

        An image whose subject is unknown is a subject of its own, which all its rows share.
        """
        images = pd.factorize(np.array(self.paths, dtype=object))[0]
        if (names := self.subject_names) is None:
            return images
        return pd.factorize(np.where(names == "", -1 - images, pd.factorize(names)[0]))[0]

    def answering(self, images: np.ndarray, labels: np.ndarray) -> "Manifest":
        """Expand to one row for each multi-label answer, given each answer's image and class."""
        rows, numbers = self._at(images), np.unique(images, return_inverse=True)[1]
        units = numbers if rows.units is None else np.unique(rows.units, return_inverse=True)[1]
        return replace(rows, labels=labels, units=units, image_numbers=numbers)

    def followed_by(self, other: "Manifest", rows: np.ndarray) -> "Manifest":
        """Return these rows and then some `rows` of other data, all read as these are."""
        assert self.files, "only files can be joined"
        assert other.files
        files, numbers = self.files.followed_by(other.files.at(rows)), self.image_numbers
        if numbers is not None and other.image_numbers is not None:
            more = np.unique(other.image_numbers[rows], return_inverse=True)[1]
            numbers = np.r_[numbers, numbers.max() + 1 + more]
        blank = np.full(len(other), "", dtype=object)
        return Manifest(
            self.modality.items(files),
            [*files.paths],
            np.r_[self.labels, other.labels[rows]],
            np.r_[self.splits, other.splits[rows]],
            {n: np.r_[v, other.attributes.get(n, blank)[rows]] for n, v in self.attributes.items()},
            image_numbers=numbers,
            modality=self.modality,
        )

    def by_image(self) -> "Manifest":
        """Return a manifest with only the first row of each image."""
        return self if self.image_numbers is None else self._at(firsts(self.image_numbers))

    def _at(self, rows: np.ndarray) -> "Manifest":
        inputs: Any = self.inputs
        return Manifest(
            inputs.at(rows),
            [self.paths[row] for row in rows.tolist()],
            self.labels[rows],
            self.splits[rows],
            {name: values[rows] for name, values in self.attributes.items()},
            None if self.units is None else self.units[rows],
            modality=self.modality,
        )


def firsts(numbers: np.ndarray) -> np.ndarray:
    """Return the indices at which each run of equal numbers starts."""
    return np.flatnonzero(np.diff(numbers, prepend=-1))


def distinct(numbers: np.ndarray | None, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index in `rows` of each image's first row, and each row's index among the images.

    `numbers` is a manifest's `image_numbers`.
    """
    _, places, images = np.unique(
        rows if numbers is None else numbers[rows], return_index=True, return_inverse=True
    )
    return places, images


def rank_within(
    groups: np.ndarray, rng: np.random.Generator, priority: np.ndarray | int = 0
) -> np.ndarray:
    """Return each row's rank from 0 within its group, lowest priority first and ties at random."""
    order = np.lexsort((priority + rng.random(len(groups)), groups))
    ranks = np.empty(len(groups), dtype=np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def hold_out(manifest: Manifest, seed: int) -> Manifest:
    """Hold out a fifth of each class's units for validation, or none if it has only one or two."""
    units = np.arange(len(manifest)) if manifest.units is None else manifest.units
    # A unit with several classes counts for its rarest, which is the one that a split could miss.
    rarest_first = np.argsort(np.bincount(manifest.labels)[manifest.labels], kind="stable")
    labels = manifest.labels[rarest_first[np.unique(units[rarest_first], return_index=True)[1]]]
    quota = np.round(np.bincount(labels) * HELD_OUT_SHARE)
    held = rank_within(labels, random_stream(seed, "hold out")) < quota[labels]
    if not held.any():
        raise DebiasError(
            "There is no validation split, and none can be held out, because no class has at "
            "least three examples (or lesions, or patients). Add examples, or give a validation "
            "set with --val."
        )
    return replace(manifest, splits=np.where(held[units], VAL, TRAIN))


def folds_by_subject(subjects: np.ndarray, strata: np.ndarray, count: int) -> np.ndarray:
    """Return each row's fold, keeping subjects whole and stratifying by each one's first row."""
    _, starts, places = np.unique(subjects, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(strata[starts], kind="stable")) % count)[places]

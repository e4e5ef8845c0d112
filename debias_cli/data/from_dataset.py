"""PyTorch data sets as manifests."""

import hashlib
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset

from debias_cli.data.images import Preprocess, as_rgb
from debias_cli.data.labels import output_indices
from debias_cli.data.manifest import Manifest
from debias_cli.errors import DebiasError


@dataclass(frozen=True)
class DatasetInputs:
    dataset: Dataset[Any]
    preprocess: Preprocess | None
    digest: str = ""

    def __getitem__(self, row: int) -> Tensor:
        return as_input(self.dataset[row][0], self.preprocess)


def as_input(item: Any, preprocess: Preprocess | None) -> Tensor:
    """A tensor is taken as it is; a picture goes through the model's preprocessing."""
    if not isinstance(item, Image.Image):
        return torch.as_tensor(item, dtype=torch.float32, device="cpu")
    if preprocess is None:
        raise DebiasError(
            "This model doesn't say how to preprocess a picture. Pass image_size, mean and std, "
            "or have the Dataset return tensors."
        )
    return preprocess(as_rgb(item))


def first_input(dataset: Dataset[Any], preprocess: Preprocess | None) -> Tensor:
    if not isinstance(dataset, Sized) or len(dataset) == 0:
        raise DebiasError("The Dataset must have a length, and at least one item.")
    item = dataset[0]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise DebiasError("The Dataset's items must be pairs of an input and a label.")
    return as_input(item[0], preprocess)


def read_datasets(
    datasets: Mapping[str, Dataset[Any]], classes: Sequence[str], preprocess: Preprocess | None
) -> Manifest:
    """One manifest from a data set per split. Every item is read once, for its label."""
    for dataset in datasets.values():
        first_input(dataset, preprocess)
    joined: ConcatDataset[Any] = ConcatDataset(datasets.values())
    digest, names = hashlib.sha256(), []
    for row in range(len(joined)):
        item, label, *_ = joined[row]
        digest.update(as_input(item, preprocess).numpy(force=True).tobytes())
        names.append(label if isinstance(label, str) else _class_at(label, classes))
    return Manifest(
        DatasetInputs(joined, preprocess, digest.hexdigest()),
        paths=[f"item {row}" for row in range(len(joined))],
        labels=output_indices(names, classes),
        splits=np.repeat(list(datasets), np.diff([0, *joined.cumulative_sizes])),
    )


def _class_at(label: Any, classes: Sequence[str]) -> str:
    index = torch.as_tensor(label).flatten().tolist()
    if len(index) != 1 or index[0] not in range(len(classes)):
        raise DebiasError(
            f"The Dataset has the label {label!r}. A label must be a class's name, or an output's "
            f"index from 0 to {len(classes) - 1}."
        )
    return classes[int(index[0])]

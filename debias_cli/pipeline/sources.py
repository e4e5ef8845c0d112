"""MODEL and DATA, in each form that the public functions take."""

import copy
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

import torch
from torch import nn
from torch.utils.data import Dataset

from debias_cli.data.from_dataset import first_input
from debias_cli.data.from_table import TableReader
from debias_cli.errors import DebiasError
from debias_cli.models import timm_format
from debias_cli.models.checkpoint import Checkpoint

PathSource = str | PathLike[str]
ModelSource = PathSource | nn.Module
DataSource = PathSource | Dataset[Any]


def is_path(source: object) -> TypeGuard[PathSource]:
    return isinstance(source, str | PathLike)


def as_path(source: object) -> Path | None:
    return Path(source).expanduser() if is_path(source) else None


def open_model(model: ModelSource, data: DataSource, classes: Sequence[str] | None) -> Checkpoint:
    """`data` gives an example of the input, where the model doesn't declare one."""
    config: dict[str, Any] | None
    if isinstance(model, nn.Module):
        dtypes = {name: tensor.dtype for name, tensor in model.state_dict().items()}
        network = copy.deepcopy(model).to("cpu").float().eval()
        config = timm_format.describe(network)
    else:
        network, dtypes, config = timm_format.read_folder(Path(model).expanduser())
    declared = getattr(network, "pretrained_cfg", {})
    preprocessing = timm_format.Preprocessing(network) if declared else None
    if not isinstance(data, str | PathLike):
        example = first_input(data, preprocessing)
    elif preprocessing:
        example = torch.zeros(preprocessing.input_size)
    else:
        raise DebiasError(
            "This model doesn't say how to preprocess an image file. Pass a Dataset of tensors "
            "in place of the table."
        )
    names = classes or declared.get("label_names")
    return Checkpoint.of(network, example, dtypes, config, preprocessing, names)


def table_reader(checkpoint: Checkpoint, images: PathSource | None) -> TableReader:
    assert checkpoint.preprocessing, "open_model refuses a table for such a model"
    return TableReader(checkpoint.classes, checkpoint.preprocessing, as_path(images))

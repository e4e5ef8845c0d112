"""Reading a PyTorch Dataset as a manifest."""

import hashlib
import logging
import os
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, Subset
from torchvision.datasets import DatasetFolder
from torchvision.datasets.folder import default_loader, pil_loader

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.spelling import loosely
from debias_cli.base.tensors import Tensors, parts
from debias_cli.data import digests
from debias_cli.data.answers import Answers, as_rows, resolved
from debias_cli.data.columns import subject_column
from debias_cli.data.input_files import InputFiles
from debias_cli.data.labels import output_indices
from debias_cli.data.listing import as_subjects
from debias_cli.data.manifest import Manifest
from debias_cli.data.modality import Converter, Modality

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetInputs:
    dataset: Dataset[Any]
    convert: Converter
    digest: str = ""
    digests: Sequence[int] = ()
    """The digest of each row's input."""
    subjects: np.ndarray | None = None
    """Each row's subject, which is empty where it is unknown."""
    originals: Any = None
    """For an ImageFolder, the same rows as inputs that are read from their files."""

    def __getitem__(self, row: int) -> Tensors:
        return self.convert(self.dataset[row][0], row)

    def at(self, rows: np.ndarray) -> "DatasetInputs":
        own = [self.digests[row] for row in rows.tolist()]
        subjects = None if self.subjects is None else self.subjects[rows]
        dataset = Subset(self.dataset, rows.tolist())
        originals = None if self.originals is None else self.originals.at(rows)
        return replace(self, dataset=dataset, digests=own, subjects=subjects, originals=originals)


def first_item(dataset: Any) -> Any:
    """Return a Dataset's first input as it is, and refuse a Dataset of the wrong form."""
    if not isinstance(dataset, Sized) or len(dataset) == 0:
        raise DebiasError("The Dataset must have a length, and at least one item.")
    items: Any = dataset
    if not isinstance(pair := items[0], tuple | list) or len(pair) < 2:
        raise DebiasError("The Dataset's items must be pairs of an input and a label.")
    return pair[0]


def read_datasets(
    datasets: Mapping[str, Dataset[Any]],
    classes: Sequence[str],
    modality: Modality,
    options: LoadOptions,
    attributes: Mapping[str, Any],
) -> Manifest:
    """Make one manifest from a Dataset for each split. Every item is read once, for its label.

    `classes` are the names of the model's outputs, and an attribute has a value for each item.
    """
    for dataset in datasets.values():
        first_item(dataset)
    joined: ConcatDataset[Any] = ConcatDataset(datasets.values())
    convert = modality.converter(joined, options.pixel_range)
    convert.survey()
    origins = [_origin(joined, row) for row in range(len(joined))]
    outputs = {} if options.multi_label else _outputs([each for each, _ in origins], classes)
    digest, names, of_rows, flags = hashlib.sha256(), [], [], []
    for row in range(len(joined)):
        item, label, *_ = joined[row]
        values = b"".join(part.numpy(force=True).tobytes() for part in parts(convert(item, row)))
        digest.update(values)
        of_rows.append(digests.digest(values))
        own = outputs.get(id(origins[row][0]), {})
        if options.multi_label:
            flags.append(_flags(label, len(classes)))
        else:
            names.append(label if isinstance(label, str) else _class_at(label, own, classes))
    texts = {name: as_text(name, cells, len(joined)) for name, cells in attributes.items()}
    subject = subject_column(pd.DataFrame(texts), options, modality.kind)
    subjects = as_subjects(pd.Series(texts[subject])).to_numpy() if subject else None
    paths, originals = [f"item {row}" for row in range(len(joined))], None
    if files := _image_files(origins, subjects):
        paths = [os.fsencode(path).decode(errors="backslashreplace") for path in files.paths]
        # If the splits' transforms differ, the last split's is the one meant for evaluation.
        originals = modality.originals(files, partial(_prepared, origins[-1][0].transform, convert))
    manifest = Manifest(
        DatasetInputs(joined, convert, digest.hexdigest(), of_rows, subjects, originals),
        paths=paths,
        labels=output_indices(names, classes) if names else np.zeros(len(joined), np.int64),
        splits=np.repeat(list(datasets), np.diff([0, *joined.cumulative_sizes])),
        attributes=texts,
        modality=modality,
    )
    if not options.multi_label:
        return manifest
    answers = resolved(pd.DataFrame(flags, columns=list(classes)), options, "the Dataset")
    return manifest.answering(*as_rows(Answers(answers), classes))


def as_text(name: str, values: Any, rows: int) -> np.ndarray:
    """Convert an attribute that was given from Python to text, as a table would hold it."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if len(values) != rows:
        raise DebiasError(
            f"The attribute {name!r} has {len(values):,} values for {rows:,} rows. Give one for "
            "each row."
        )
    return np.array(["" if pd.isna(value) else str(value) for value in values], dtype=object)


def values_of(label: Any) -> list[Any]:
    return np.ravel(label.tolist() if isinstance(label, Tensor) else label).tolist()


def _flags(label: Any, outputs: int) -> list[float]:
    values = values_of(label)
    if len(values) != outputs or not all(v in (-1, 0, 1) or pd.isna(v) for v in values):
        raise DebiasError(
            f"The Dataset has the label {label!r}. A multi-label one has a 1 or a 0 for each of "
            f"the model's {outputs} outputs, or NaN where that is unknown."
        )
    return [np.nan if pd.isna(value) else float(value) for value in values]


def _origin(dataset: Any, row: int) -> tuple[Any, int]:
    """Look through any Subset or ConcatDataset, and return a row's own Dataset and index."""
    if type(dataset) is Subset:
        return _origin(dataset.dataset, int(dataset.indices[row]))
    if type(dataset) is ConcatDataset:
        part = bisect_right(dataset.cumulative_sizes, row)
        return _origin(
            dataset.datasets[part], row - (dataset.cumulative_sizes[part - 1] * (part > 0))
        )
    return dataset, row


def _image_files(
    origins: Sequence[tuple[Any, int]], subjects: np.ndarray | None
) -> InputFiles | None:
    """Return the rows' files if every row comes from an ImageFolder, and otherwise None.

    With a loader or a `__getitem__` of the user's own, an item may not be what its file shows.
    """
    for dataset in {id(each): each for each, _ in origins}.values():
        is_folder = getattr(type(dataset), "__getitem__", None) is DatasetFolder.__getitem__
        if not is_folder or dataset.loader not in (default_loader, pil_loader):
            return None
    root = Path(origins[0][0].root).absolute()
    paths = (os.path.relpath(dataset.samples[index][0], root) for dataset, index in origins)
    return InputFiles(root, [path.replace(os.sep, "/") for path in paths], subjects=subjects)


def _prepared(transform: Callable[[Any], Any] | None, convert: Converter, image: Any) -> Tensors:
    """Turn an image into the network's input, as an ImageFolder does with one that it loads."""
    return convert(transform(image) if transform else image, 0)


def _outputs(datasets: Sequence[Any], classes: Sequence[str]) -> dict[int, dict[int, int]]:
    """For each Dataset that names its labels, by its id, map each label to the model's output.

    An ImageFolder numbers the folders that it finds, so one that is missing shifts the rest.
    """
    origins = {id(each): each for each in datasets}
    named = {key: names for key, each in origins.items() if (names := _label_names(each))}
    whole = next((n for n in named.values() if sorted(n) == [*range(len(classes))]), {})
    order, outputs = [whole[index] for index in sorted(whole)], {}
    # A model that names no outputs has them in the order of the folders that it was trained on.
    targets = order if order and list(classes) == [*map(str, range(len(classes)))] else classes
    for key, names in named.items():
        try:
            found = output_indices(names.values(), targets, order)
            outputs[key] = dict(zip(names, found.tolist(), strict=True))
        except DebiasError as error:
            places = {loosely(name): index for index, name in enumerate(classes)}
            is_moved = any(places.get(loosely(name), at) != at for at, name in names.items())
            if is_moved or len(names) < len(classes):
                raise DebiasError(
                    f"The Dataset's classes ({listed(names.values())}) aren't the model's "
                    f"({listed(classes)}), so its labels can't be matched to the outputs. Name "
                    "every output, in order, with classes."
                ) from error
            log.warning(
                "The Dataset has more classes (%s) than the model (%s), so its labels are taken as "
                "the outputs' indices. If that is the wrong order, name the outputs with classes.",
                *(listed(names.values()), listed(classes)),
            )
    return outputs


def _label_names(dataset: Any) -> dict[int, str]:
    """Return the label names that a torchvision Dataset keeps, unless its labels were remapped."""
    given = getattr(dataset, "class_to_idx", None)
    if isinstance(given, Mapping):
        names = {index: name for name, index in given.items()}
    else:
        listing = getattr(dataset, "classes", None)
        names = dict(enumerate(listing)) if isinstance(listing, list | tuple | np.ndarray) else {}
    is_named = all(isinstance(i, int) and isinstance(name, str) for i, name in names.items())
    if not is_named or getattr(dataset, "target_transform", None):
        return {}
    files = dataset.samples if isinstance(dataset, DatasetFolder) else ()
    return names if all(names.get(index, "\0") in str(path) for path, index in files) else {}


def _class_at(label: Any, outputs: Mapping[int, int], classes: Sequence[str]) -> str:
    values = values_of(label)
    if len(values) > 1:
        raise DebiasError(
            f"The Dataset's labels are multi-label or one-hot, as {values} is. Pass "
            "multi_label=True, or give one label an item: a class's name, or an output's index."
        )
    if not values or (index := outputs.get(values[0], values[0])) not in range(len(classes)):
        raise DebiasError(
            f"The Dataset has the label {label!r}. A label must be a class's name, or an output's "
            f"index from 0 to {len(classes) - 1}."
        )
    return classes[int(index)]

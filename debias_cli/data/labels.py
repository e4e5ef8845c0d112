"""Matching the labels in the data to a model's outputs."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from debias_cli.base.errors import DebiasError, did_you_mean, listed
from debias_cli.base.spelling import loosely, naturally
from debias_cli.data import imagenet

MARKS = ("[|]", ";", ",", r"(?<=\S)#(?=\S)")
"""Patterns for what separates the labels in a cell. The "#" of doccano isn't that of C#."""


def names_from_data(
    labels: Iterable[str], outputs: int, order: Sequence[str], natural: bool
) -> list[str] | None:
    """Name a model's unnamed classes after the labels, or return None if the labels are indices."""
    spelt = {loosely(label): label for label in sorted(set(labels), reverse=True)}
    for ordered in (order, [name for name in order if loosely(name) in spelt]):
        if len(ordered) == outputs:
            return list(ordered)
    if spelt.keys() <= set(map(str, range(outputs))):
        return None
    refuse_multi_label(spelt.values(), spelt)
    names = sorted(spelt.values(), key=naturally if natural else None)
    if len(names) != outputs:
        raise DebiasError(
            f"The model has {outputs:,} unnamed classes, but the data has {len(names):,}: "
            f"{listed(names)}. Name every output of the model, in order, with --classes."
        )
    return names


def output_indices(
    labels: Iterable[str], classes: Sequence[str], order: Sequence[str] = ()
) -> np.ndarray:
    """Return each label's output index. Match by name, else by place in `order`, else by number."""
    codes, distinct = pd.Series(labels).factorize()
    spellings = Counter(map(loosely, classes))
    exact = {name: index for index, name in enumerate(classes)}
    loose = {loosely(name): index for name, index in exact.items() if spellings[loosely(name)] == 1}
    named = {label: exact.get(label, loose.get(loosely(label))) for label in distinct}
    if None in named.values() and imagenet.is_imagenet(classes):
        named |= imagenet.indices([label for label, index in named.items() if index is None])
    found = named
    if None in named.values():
        if len(order) == len(classes):
            places = {loosely(name): index for index, name in enumerate(order)}
            placed = {label: places.get(loosely(label)) for label in named}
            found = placed if all(named[k] in (None, placed[k]) for k in named) else named
        elif set(named.values()) == {None}:
            indices = {str(index): index for index in range(len(classes))}
            found = {label: indices.get(loosely(label)) for label in named}
    if unknown := [label for label, index in found.items() if index is None]:
        refuse_multi_label(unknown, [*classes, *named, *map(str, range(len(classes)))])
        raise DebiasError(
            f"The model has no class {listed(map(repr, unknown))}. Its classes are: "
            f"{listed(classes)}.{did_you_mean(unknown[0], classes)} Correct the labels, or name "
            "the model's outputs in order with --classes. Outputs that get the same name count as "
            "one class."
        )
    return np.array([found[label] for label in distinct], dtype=np.int64)[codes]


def refuse_multi_label(labels: Iterable[str], known: Iterable[str]) -> None:
    """Raise an error if a label looks like several: it has a "|", or lists `known` labels."""
    names = set(map(loosely, known))
    for label in labels:
        parts = [
            loosely(part.strip("[]'\" ")) for part in re.split("|".join([*MARKS, "[+]"]), label)
        ]
        if len(parts) > 1 and all(parts) and ("|" in label or names.issuperset(parts)):
            raise DebiasError(
                f"The data is multi-label: {label!r} is a list of several labels. If each of the "
                "model's outputs is a separate yes or no, give --multi-label. If each such list "
                "is a class of its own, name the classes with --classes."
            )

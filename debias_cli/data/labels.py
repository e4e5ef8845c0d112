"""Labels, as a table spells them, matched to a model's outputs."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from debias_cli.errors import DebiasError, did_you_mean, listed


def loosely(value: str) -> str:
    """A value without what a spreadsheet or a typist varies: letter case, and 1.0 for 1."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", value.strip().casefold())


def output_indices(labels: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """Each label's output. Labels are class names or, when none of them is, output indices."""
    labels = list(labels)
    spellings = Counter(map(loosely, classes))
    exact = {name: index for index, name in enumerate(classes)}
    loose = {loosely(name): index for name, index in exact.items() if spellings[loosely(name)] == 1}
    found = {label: exact.get(label, loose.get(loosely(label))) for label in dict.fromkeys(labels)}
    if all(index is None for index in found.values()):
        indices = {str(index): index for index in range(len(classes))}
        found = {label: indices.get(loosely(label)) for label in found}
    if unknown := [label for label, index in found.items() if index is None]:
        raise DebiasError(
            f"The model has no class {listed(map(repr, unknown))}. Its classes are: "
            f"{listed(classes)}.{did_you_mean(unknown[0], classes)} Correct the labels, or name "
            "the model's outputs in order with --classes."
        )
    return np.array([found[label] for label in labels], dtype=np.int64)

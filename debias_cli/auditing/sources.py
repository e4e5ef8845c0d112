"""Noticing that the classes come from different sources, by their files' metadata."""

from collections.abc import Iterable

import numpy as np

from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.findings import Source
from debias_cli.data.groups.attributes import shares

SEPARATES = 0.925
"""The balanced accuracy at which a property tells one class from the others."""
FEWEST_ROWS = 20


def separating(tried: Iterable[Evidence]) -> list[Evidence]:
    """Return the metadata that tells some class from the others, the most telling first."""
    metadata = (e for e in tried if e.attribute.source == "file" and e.attribute.external)
    found = [each for each in metadata if _accuracies(each).max() >= SEPARATES]
    return sorted(found, key=lambda each: -round(_accuracies(each).max(), 2))


def source_of(evidence: Evidence, classes: list[str]) -> Source:
    accuracies = _accuracies(evidence)
    label = int(accuracies.argmax())
    return Source(evidence.attribute.name, classes[label], float(accuracies[label]))


def _accuracies(evidence: Evidence) -> np.ndarray:
    """Return how well the value alone tells each class from the average other one, in training."""
    outcomes, own = evidence.outcomes, shares(evidence.training)
    sizes = evidence.attribute.table(outcomes.labels, outcomes.training, 0).sum(axis=1)
    enough = sizes >= FEWEST_ROWS
    if enough.sum() < 2:
        return np.zeros(len(sizes))
    others = (own[enough].sum(axis=0) - own) / (enough.sum() - 1)
    return np.where(enough, np.maximum(own, others).sum(axis=1) / 2, 0)

"""Which images both pages show: those of a finding's groups, or else those of each class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.findings import Cell, Finding
from debias_cli.base.runtime import random_stream
from debias_cli.data.manifest import Manifest
from debias_cli.data.modality import Preview
from debias_cli.data.privacy import shown_path
from debias_cli.data.rows import Rows
from debias_cli.models.outputs import Outputs
from debias_cli.report.naming import group_name

PER_GROUP = 8
MOST_CLASSES = 4


class Picture(NamedTuple):
    preview: Preview
    title: str


class Example(NamedTuple):
    """Some rows of one group, under its name and a remark on it."""

    name: str
    remark: str
    is_rare: bool
    rows: list[int]
    pattern: str = ""
    """A regular expression for the words to mark, if the rows are texts."""


class Sheet(NamedTuple):
    example: Example
    pictures: list[Picture]


def thumbnails(manifest: Manifest, rows: np.ndarray, pattern: str = "") -> list[Picture]:
    """Return a preview of each row, or none if rows of this kind can't be shown."""
    previews = zip(manifest.modality.previews(manifest, rows, pattern), rows, strict=False)
    return [Picture(preview, shown_path(manifest, row)) for preview, row in previews]


def sheets(manifest: Manifest, examples: Sequence[Example]) -> list[Sheet]:
    """Return the examples with their thumbnails, or nothing if the inputs aren't pictures."""
    found = [Sheet(e, thumbnails(manifest, np.array(e.rows, int), e.pattern)) for e in examples]
    return found if any(each.pictures for each in found) else []


def of_finding(rows: Rows, finding: Finding, evidence: Evidence) -> list[Example]:
    """Draw rows of each group at random, so that the pictures show how often a value is wrong."""
    attribute, rng, found = evidence.attribute, random_stream(0, "audit page"), []
    for cell in _telling_cells(finding):
        of_class = rows.labels[attribute.rows] == rows.classes.index(cell.label)
        places = np.flatnonzero(of_class & (attribute.codes == attribute.values.index(cell.value)))
        if len(places):
            chances = attribute.weights[places] / attribute.weights[places].sum()
            places = rng.choice(places, min(PER_GROUP, len(places)), replace=False, p=chances)
        count = cell.training_samples
        found.append(
            Example(
                name=group_name(finding, cell.label, cell.value),
                remark=f"{'about ' * (finding.estimated and count > 0)}{count:,} in training",
                is_rare=cell.conflicting,
                rows=attribute.rows[places].tolist(),
                pattern=attribute.pattern,
            )
        )
    return found


def _telling_cells(finding: Finding) -> list[Cell]:
    """Return two classes by two values: the compared pair, and the class that is most unlike it.

    In each class, the group that follows the shortcut comes first.
    """
    worse, better = finding.compared
    sizes = {cell.label: 0 for cell in finding.groups}
    for cell in finding.groups:
        sizes[cell.label] += cell.training_samples
    rivals = [c for c in finding.groups if c.value == worse.value and c.label != worse.label]
    rival = max(rivals, key=lambda c: c.training_samples / max(1, sizes[c.label]), default=worse)
    cells = [
        cell
        for cell in finding.groups
        if cell.label in (worse.label, rival.label) and cell.value in (worse.value, better.value)
    ]
    order = [*sizes]
    return sorted(cells, key=lambda cell: (order.index(cell.label), cell.conflicting))


def of_classes(outputs: Outputs) -> list[Example]:
    """Return the rows on which the checkpoint does best and worst, for its weakest classes."""
    labels, correct, found = outputs.rows.labels, outputs.correct, []
    present = np.unique(labels)
    accuracy = np.bincount(labels, correct)[present] / np.bincount(labels)[present]
    for label in present[np.argsort(accuracy, kind="stable")[:MOST_CLASSES]]:
        rows = np.flatnonzero(labels == label)
        rows = rows[np.argsort(outputs.margins[rows], kind="stable")].tolist()
        count, name = min(PER_GROUP, -(-len(rows) // 2)), outputs.rows.classes[label]
        found.append(Example(name, "the easiest for the checkpoint", False, rows[::-1][:count]))
        found.append(Example(name, "the hardest for the checkpoint", True, rows[:count]))
    return found

"""Images that a table lists more than once, whose rows must not contradict each other."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.spelling import bare, loosely
from debias_cli.data.answers import Answers
from debias_cli.data.columns import FLAGS, is_among
from debias_cli.data.table import Table

YES = {"present", "positive", "pos", *(word for word, flag in FLAGS.items() if flag == 1)}
NO = {
    "absent",
    "negative",
    "neg",
    "uncertain",
    *(word for word, flag in FLAGS.items() if flag == 0),
}
ANSWER_COLUMNS = ("present", "ispresent", "presence")
"""Names of columns that say whether a row's label applies, even if no image has two rows."""
BOX_COLUMNS = ("difficult", "truncated", "occluded", "iscrowd")
"""Columns of an object-detection table. A 0 in them doesn't mean that the object is absent."""

Cite = Callable[[int], str]
"""Takes a row's index, and returns its image's path and where that image is listed."""


def refuse_long_table(table: Table, path: str, labels: Sequence[str], options: LoadOptions) -> None:
    """Refuse a table in which one column names a label, and another says whether it applies.

    Reading only the first column would make every answer a yes. `labels` are the columns to be
    read.
    """
    images = table.column(path)
    repeated = images.duplicated(keep=False)
    if not options.multi_label and repeated.mean() <= 0.5:
        # In single-label data, a few repeats are mistakes, which `check_labels` reports.
        repeated[:] = False
    columns = {name: table.rows[name] for name in table.rows.columns.drop_duplicates(keep=False)}
    varying = [
        name
        for name, cells in columns.items()
        if (cells[repeated].groupby(images[repeated]).nunique() > 1).any()
    ]
    outputs = {*map(loosely, options.classes or ())}
    naming = [name for name in varying if outputs and is_among(columns[name], outputs).all()]
    naming += labels if len(labels) == 1 and loosely(labels[0]) not in outputs else []
    for name, cells in columns.items():
        label = next((other for other in naming if other != name), None)
        is_named_so = bare(name) in ANSWER_COLUMNS and loosely(name) not in outputs
        if label and (is_named_so or {name, label} <= {*varying}) and _denies(name, cells):
            raise DebiasError(
                f"{table.path} is in long format: its column {label!r} names a label, and "
                f"{name!r} says whether the example has that label. Keep only the rows that say "
                f"yes, or give each label a column of its own. If {name!r} means something else, "
                "remove that column."
            )


def check_labels(images: pd.Series, labels: pd.Series, cite: Cite) -> None:
    """Refuse single-label data that gives one image two labels."""
    repeated = images.duplicated(keep=False)
    pairs = pd.DataFrame({"image": images[repeated], "label": labels[repeated].map(loosely)})
    kinds = pairs.drop_duplicates()["image"]
    if len(clashes := kinds[kinds.duplicated()]):
        first, second = kinds.index[kinds == clashes.iloc[0]][:2]
        raise DebiasError(
            f"Two rows disagree about one example: {cite(first)} is labelled {labels[first]!r}, "
            f"and {cite(second)} is labelled {labels[second]!r}. In all, {clashes.nunique():,} of "
            "the examples have conflicting labels. Keep one label for each example, or give "
            "--multi-label if an example can have several."
        )


def merged(answers: Answers, images: pd.Series, splits: pd.Series, cite: Cite) -> Answers:
    """Merge the answers of the rows that list one image in one split, and refuse contradictions."""
    if images.is_unique:
        return answers
    together = answers.cells.groupby([images, splits]).transform("max")
    stated = answers.cells
    if answers.one_label_a_row:
        if images.nunique() > 1 and len(answers.findings) > 1 and together.all(axis=None):
            raise DebiasError(
                f"Every example has a row for every label, as {cite(0)} does, so every label would "
                "be positive for every example. If another column says whether each label applies, "
                "keep only the rows that say yes."
            )
        # An image has every label that any of its rows names. A row that names no label says no to
        # all of them.
        names_one = stated[answers.findings].any(axis=1)
        stated = stated.mask(names_one, together, axis=0)
    yes, no = ((stated == answer).groupby(images).transform("any") for answer in (1, 0))
    disputed = (yes & no)[answers.findings]
    rows, places = np.nonzero(disputed.to_numpy(bool))
    if len(rows):
        label = answers.findings[places[0]]
        own = stated[label][images == images.iloc[rows[0]]]
        raise DebiasError(
            f"Two rows disagree about one example: {cite(int(own.idxmax()))} says yes to {label}, "
            f"and {cite(int(own.idxmin()))} says no. In all, {images.iloc[rows].nunique():,} of "
            "the examples have conflicting answers. Keep one answer for each example and label."
        )
    return replace(answers, cells=together)


def _denies(name: str, cells: pd.Series) -> bool:
    """Return whether a column holds only yes and no, and has a cell that isn't a yes."""
    written = {*map(loosely, cells.unique())}
    is_answer = written <= {*FLAGS, *YES, *NO} and bool(written & {*YES, *NO})
    return is_answer and not written <= YES and bare(name) not in BOX_COLUMNS

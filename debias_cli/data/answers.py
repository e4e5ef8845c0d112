"""Multi-label data: for each image and label, a yes, a no, or nothing known.

Answers are a table with a column for each label, of 1, 0 and NaN.
"""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from debias_cli.data import columns
from debias_cli.data.columns import FLAGS
from debias_cli.data.labels import output_indices
from debias_cli.data.table import Table
from debias_cli.errors import DebiasError, listed
from debias_cli.options.loading import LoadOptions, as_listed
from debias_cli.spelling import bare, loosely, naturally

log = logging.getLogger(__name__)

POLICIES = {"yes": 1.0, "no": 0.0}
LISTS = (*columns.LABELS, "findinglabels findings tags")
NOTHING = ("nofinding", "nofindings", "none", "normal")
"""In a list of labels these say that there is none, unless the model has such an output."""
MOST_LABELS = 1000


def label_columns(table: Table, options: LoadOptions) -> list[str]:
    """Those given; or else those named as outputs are, one of lists, or all of yes and no."""
    if given := options.label_column:
        return [table.spelt(name) for name in ([given] if table.has(given) else as_listed(given))]
    outputs = {*map(bare, options.classes or ())}
    names = [name for name in table.names if name and table.names.count(name) == 1]
    splits = columns.usual(names, columns.SPLITS)
    found = (
        [name for name in names if bare(name) in outputs]
        or columns.usual(names, LISTS)[:1]
        or [name for name in names if name not in splits and _has_flags(table.column(name))]
    )
    if not found:
        raise columns.NoColumnError(
            f"No column of labels was found in {table.path}. It has: {table.listed_names()}. Give "
            "--label-column one of lists such as a|b, or several of 0 and 1, as A,B."
        )
    return found


def read_answers(table: Table, options: LoadOptions) -> tuple[pd.DataFrame, bool]:
    """The answers, and whether they come from lists, which say no to every other label."""
    names = label_columns(table, options)
    first, outputs = table.column(names[0]), options.classes or ()
    is_output = bare(names[0]) in map(bare, outputs)
    has_lists = not is_output and (columns.usual(names, LISTS) or not _has_flags(first))
    if len(names) == 1 and has_lists:
        return _from_lists(first, outputs), True
    flags = pd.DataFrame({name: _flags(table, name) for name in names})
    return resolved(flags, options, table.path.name), False


def resolved(flags: pd.DataFrame, options: LoadOptions, source: str) -> pd.DataFrame:
    """Where no cell is 0, the other mark stands for no: -1 as in CelebA, or else an empty cell."""
    uncertain, blank = flags == -1, flags.isna()
    usual = {"uncertain": "ignore", "blank": "ignore"}
    if not (flags == 0).any(axis=None):
        usual["uncertain" if uncertain.any(axis=None) else "blank"] = "no"
    for name, cells in {"uncertain": uncertain, "blank": blank}.items():
        policy = getattr(options, name) or usual[name]
        flags = flags.mask(cells, POLICIES.get(policy, np.nan))
        if policy == "ignore" and (count := int(cells.sum().sum())):
            log.info(
                "Left out %s %s answers in %s. --%s no counts them as no.",
                *(f"{count:,}", name, source, name),
            )
    return flags


def as_codes(answers: pd.DataFrame) -> pd.Series:
    """A digit for each answer, with 2 for an unknown one."""
    digits = answers.fillna(2).to_numpy(np.uint8) + ord("0")
    return pd.Series([row.tobytes().decode() for row in digits], answers.index, object)


def names_for(answers: pd.DataFrame, outputs: int) -> list[str] | None:
    """For a model that has none. None where the labels are its outputs' indices."""
    names = [str(name) for name in answers]
    if {*map(loosely, names)} <= {*map(str, range(outputs))}:
        return None
    for found in (names, [name for name in names if bare(name) not in NOTHING]):
        if len(found) == outputs:
            return found
    raise DebiasError(
        f"The model has {outputs:,} outputs and doesn't name them, and the data has "
        f"{len(names):,} labels: {listed(names, 50)}. Name every output, in order, with --classes."
    )


def as_rows(answers: pd.DataFrame, outputs: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """For each answer that is known, its image's place and its class."""
    spelt = {bare(name): name for name in outputs}
    dropped = set() if answers.isna().any(axis=None) else {*NOTHING} - {*spelt}  # lists have no gap
    names = [str(name) for name in answers if bare(str(name)) not in dropped]
    questions = output_indices(
        [name if name in outputs else spelt.get(bare(name), name) for name in names], outputs
    )
    if len({*questions}) < len(names):
        raise DebiasError(f"Two of the labels {listed(names, 50)} name one output. Keep one.")
    values = answers[names].to_numpy(float)
    images, places = np.nonzero(~np.isnan(values))
    if not len(images):
        raise DebiasError("No image has a yes or a no for any label. Check --label-column.")
    return images, 2 * questions[places] + values[images, places].astype(np.int64)


def _has_flags(cells: pd.Series) -> bool:
    return bool(columns.is_among(cells, {*FLAGS}).mean() >= columns.MOSTLY and (cells != "").any())


def _flags(table: Table, name: str) -> pd.Series:
    cells = table.column(name)
    if len(odd := cells[~columns.is_among(cells, {*FLAGS})]):
        raise DebiasError(
            f"Row {odd.index[0]} of {table.path} has {odd.iloc[0]!r} for {name}. Write 1 or 0, or "
            "leave it empty."
        )
    return cells.map({cell: FLAGS[loosely(cell)] for cell in cells.unique()}).astype(np.float32)


def _from_lists(cells: pd.Series, outputs: Sequence[str]) -> pd.DataFrame:
    codes, written = pd.factorize(cells)
    lists = _split([str(cell) for cell in written], {*map(bare, outputs)})
    widths = {len(each) for each in lists}
    if len(widths) == 1 and widths != {1} and all(loosely(p) in FLAGS for e in lists for p in e):
        hot = pd.DataFrame([[FLAGS[loosely(part)] for part in each] for each in lists])
        table = hot.mask(hot == -1).rename(columns=str)
    else:
        spelt = {bare(name) or name: name for each in reversed(lists) for name in each}
        if len(spelt) > MOST_LABELS:
            raise DebiasError(
                f"The column {cells.name} has {len(spelt):,} labels, and the limit is "
                f"{MOST_LABELS:,}. Check --label-column."
            )
        table = pd.DataFrame([{spelt[bare(name) or name]: 1 for name in each} for each in lists])
        table = table[sorted(table.columns, key=naturally)].fillna(0)
    return table.astype(np.float32).take(codes).set_axis(cells.index)


def _split(cells: list[str], outputs: set[str]) -> list[list[str]]:
    """At the first mark that occurs. Spaces count only if they give fewer names than before."""
    marks = [mark for mark in "|;," if any(mark in c and bare(c) not in outputs for c in cells)]
    words = {word for cell in cells for word in cell.strip("[]").split()}
    spaced = len(words) < len(cells) and not outputs & {bare(c) for c in cells if " " in c}
    mark = re.escape(marks[0]) if marks else r"\s+" if spaced else "\0"

    def parts(cell: str) -> list[str]:
        if cell.startswith("[") and (quoted := re.findall(r"""(['"])(.*?)\1""", cell)):
            return [name for _, name in quoted]
        between = r"[\s,]+" if re.fullmatch(r"\[[-\d\s,.]*\]", cell) else mark
        return [name for part in re.split(between, cell.strip("[]")) if (name := part.strip(" ."))]

    return [[cell] if bare(cell) in outputs and "[" not in cell else parts(cell) for cell in cells]

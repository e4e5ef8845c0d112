"""Reading multi-label data, which has a yes, a no or an unknown for each image and label."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from shlex import quote
from typing import Literal

import numpy as np
import pandas as pd

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.loading import LoadOptions, as_listed, as_typed
from debias_cli.base.spelling import bare, loosely, naturally
from debias_cli.data import columns, label_studio
from debias_cli.data.cells import majorities
from debias_cli.data.columns import FLAGS
from debias_cli.data.labels import MARKS, output_indices
from debias_cli.data.table import Table

log = logging.getLogger(__name__)

POLICIES = {"yes": 1.0, "no": 0.0}
LISTS = (*columns.LABELS, "findinglabels findings tags")
NOTHING = ("nofinding", "nofindings", "none", "normal", "unlabeled")
"""Entries in a list of labels that mean "no label", unless the model has such an output."""
MOST_LABELS = 1000


@dataclass(frozen=True)
class Answers:
    cells: pd.DataFrame
    """A column for each label, of 1, 0 and NaN."""
    omitted: Literal["no", "unknown", "error"] = "error"
    """How to treat a model output that has no column.

    It is "no" if the labels came as lists, and "unknown" if the user chose the columns.
    """
    one_label_a_row: bool = False
    """Whether each row names only one label, so that an image's labels span several rows."""
    outputs: Sequence[str] = ()
    """The names of the model's outputs, if it has any."""

    @property
    def findings(self) -> list[str]:
        """The names of the labels, without any such as No Finding that only mean "no label"."""
        nothing = {*NOTHING} - {*map(bare, self.outputs)}
        return [name for name in self.cells.columns if bare(name) not in nothing]

    def at(self, rows: "pd.Index | pd.Series") -> "Answers":
        return replace(self, cells=self.cells.loc[rows].reset_index(drop=True))


def label_columns(table: Table, options: LoadOptions) -> list[str]:
    """Return the columns that hold the labels.

    These are the first that exist of: the columns that the user gave, the columns named after the
    model's outputs, one column of lists, and every column that holds yes and no.
    """
    if given := options.label_column:
        return [table.spelt(name) for name in ([given] if table.has(given) else as_listed(given))]
    outputs = {*map(bare, options.classes or ())}
    names = [name for name in table.names if name and table.names.count(name) == 1]
    splits = columns.usual(names, columns.SPLITS)
    found = (
        [name for name in names if bare(name) in outputs]
        or ([table.label] if table.label else columns.usual(names, LISTS)[:1])
        or [name for name in names if name not in splits and _has_flags(table.column(name))]
    )
    if not found:
        raise columns.NoColumnError(
            f"No column of labels was found in {table.path}. It has: {table.listed_names()}. With "
            "--label-column, name one column that holds lists such as a|b, or several columns "
            "that hold 0 and 1, as in --label-column A,B."
        )
    return found


def read_answers(table: Table, options: LoadOptions) -> Answers:
    """Read one column of lists, or a column of yes and no for each label."""
    names = label_columns(table, options)
    outputs = options.classes or ()
    if len(names) == 1 and has_lists(table, names[0], options):
        return _from_lists(table, table.column(names[0]), options)
    flags = pd.DataFrame({name: _flags(table, name) for name in names})
    cells = resolved(flags, options, table.path.name)
    if options.label_column:
        return Answers(cells, "unknown", outputs=outputs)
    return Answers(cells, "no" if table.omits_absent_labels else "error", outputs=outputs)


def joined(parts: Sequence[Answers], tables: Sequence[Table]) -> Answers:
    """Concatenate the answers of several tables."""
    names = list(dict.fromkeys(name for part in parts for name in part.cells.columns))
    every = []
    for part, table in zip(parts, tables, strict=True):
        lacking = [name for name in names if name not in part.cells and bare(name) not in NOTHING]
        if lacking and part.omitted == "error":
            raise _no_column(lacking, part.cells.columns.tolist(), str(table.path))
        omitted = 0 if part.omitted == "no" else np.nan
        every.append(part.cells.reindex(columns=names, fill_value=omitted))
    strictest = next((part for part in parts if part.omitted != "no"), parts[0])
    return replace(
        strictest,
        cells=pd.concat(every, ignore_index=True),
        one_label_a_row=any(part.one_label_a_row for part in parts),
    )


def resolved(flags: pd.DataFrame, options: LoadOptions, source: str) -> pd.DataFrame:
    """Replace uncertain (-1) and blank cells as --uncertain and --blank say.

    By default both are unknown. But in a table with a 1 and no 0, one of them must mean no: -1 if
    there is any, as in CelebA, or else the blank cell.
    """
    uncertain, blank = flags == -1, flags.isna()
    usual = {"uncertain": "ignore", "blank": "ignore"}
    if (flags == 1).any(axis=None) and not (flags == 0).any(axis=None):
        usual["uncertain" if uncertain.any(axis=None) else "blank"] = "no"
    for name, cells in {"uncertain": uncertain, "blank": blank}.items():
        policy = getattr(options, name) or usual[name]
        flags = flags.mask(cells, POLICIES.get(policy, np.nan))
        if policy == "ignore" and (count := int(cells.sum().sum())):
            log.info(
                "Ignored %s %s labels in %s. To count them as negative, give --%s no.",
                *(f"{count:,}", name, source, name),
            )
    return flags


def as_codes(answers: pd.DataFrame) -> pd.Series:
    """Encode each row as a string with a digit for each label: 0, 1, or 2 for unknown."""
    digits = answers.fillna(2).to_numpy(np.uint8) + ord("0")
    return pd.Series([row.tobytes().decode() for row in digits], answers.index, object)


def names_for(answers: Answers, outputs: int) -> list[str] | None:
    """Name a model's unnamed outputs after the labels, or return None if the labels are indices."""
    names = [str(name) for name in answers.cells]
    if {*map(loosely, names)} <= {*map(str, range(outputs))}:
        return None
    for found in (names, [name for name in names if bare(name) not in NOTHING]):
        if len(found) == outputs:
            return found
    raise DebiasError(
        f"The model has {outputs:,} unnamed outputs, but the data has {len(names):,} labels: "
        f"{listed(names, 50)}. Name every output, in order, with --classes."
    )


def as_rows(answers: Answers, outputs: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the image's index and the class's index for each answer that is known."""
    spelt = {bare(name): name for name in outputs}
    names = replace(answers, outputs=outputs).findings
    questions = output_indices(
        [name if name in outputs else spelt.get(bare(name), name) for name in names], outputs
    )
    if len({*questions}) < len(names):
        raise DebiasError(
            f"Two of the labels {listed(names, 50)} match the same output of the model. Remove or "
            "rename one of the two."
        )
    values = answers.cells[names].to_numpy(float)
    omitted = np.setdiff1d(np.arange(len(outputs)), questions)
    if len(omitted) and answers.omitted == "error":
        raise _no_column([outputs[index] for index in omitted], names, "The table")
    if answers.omitted == "no":
        questions = np.concatenate([questions, omitted])
        values = np.pad(values, [(0, 0), (0, len(omitted))])
    images, places = np.nonzero(~np.isnan(values))
    if not len(images):
        raise DebiasError("No example has a yes or a no for any label. Check --label-column.")
    return images, 2 * questions[places] + values[images, places].astype(np.int64)


def _no_column(lacking: list[str], found: list[str], table: str) -> DebiasError:
    return DebiasError(
        f"{table} has no column for the model's output {listed(map(repr, lacking))}. Add a column "
        "named after each output. To use only the labels that were found, give --label-column "
        f"{quote(as_typed(found))}."
    )


def has_lists(table: Table, name: str, options: LoadOptions) -> bool:
    """Return whether a lone column of labels holds lists of them, and not one label's answers."""
    is_output = bare(name) in map(bare, options.classes or ())
    is_named_so = bool(columns.usual([name], LISTS))
    return not is_output and (is_named_so or not _has_flags(table.column(name)))


def _has_flags(cells: pd.Series) -> bool:
    return bool(columns.is_among(cells, {*FLAGS}).mean() >= columns.MOSTLY and (cells != "").any())


def _flags(table: Table, name: str) -> pd.Series:
    cells = table.column(name)
    if yes := majorities(cells.unique()):
        return cells.map(yes).astype(np.float32)
    if len(odd := cells[~columns.is_among(cells, {*FLAGS})]):
        raise DebiasError(
            f"Row {odd.index[0]} of {table.path} has {odd.iloc[0]!r} in the column {name}. Write "
            "1 or 0, or leave the cell empty."
        )
    return cells.map({cell: FLAGS[loosely(cell)] for cell in cells.unique()}).astype(np.float32)


def _from_lists(table: Table, cells: pd.Series, options: LoadOptions) -> Answers:
    """Read a column whose cells each list an image's labels, or a 1 or a 0 for every output."""
    outputs = options.classes or ()
    codes, written = pd.factorize(cells)

    def by_row(distinct: pd.DataFrame) -> pd.DataFrame:
        return distinct.astype(np.float32).take(codes).set_axis(cells.index)

    lists = _split([str(cell) for cell in written], {*map(bare, outputs)})
    widths = {len(each) for each in lists}
    are_flags = all(loosely(part) in FLAGS for each in lists for part in each)
    if len(widths) == 1 and max(widths) > 1 and are_flags:
        hot = pd.DataFrame([[FLAGS[loosely(part)] for part in each] for each in lists])
        flags = resolved(by_row(hot.rename(columns=str)), options, table.path.name)
        return Answers(flags, outputs=outputs)
    spelt = {bare(name) or name: name for each in reversed(lists) for name in each}
    if len(spelt) > MOST_LABELS:
        raise DebiasError(
            f"The column {cells.name} has {len(spelt):,} different labels, and the limit is "
            f"{MOST_LABELS:,}. Check that --label-column names the right column."
        )
    named = pd.DataFrame([{spelt[bare(name) or name]: 1 for name in each} for each in lists])
    named = named[sorted(named.columns, key=naturally)].fillna(0)
    one_label_a_row = widths <= {0, 1} and not table.has(label_studio.ANNOTATION)
    return Answers(by_row(named), "no", one_label_a_row, outputs)


def _split(cells: list[str], outputs: set[str]) -> list[list[str]]:
    """Split each cell into labels, at the first of "|", ";", "," and "#" that the column uses.

    Failing those, split at spaces, but only if that gives fewer distinct names than before.
    """
    lists = [cell for cell in cells if bare(cell) not in outputs]
    marks = [mark for mark in MARKS if any(re.search(mark, cell) for cell in lists)]
    words = {word for cell in cells for word in cell.strip("[]").split()}
    spaced = len(words) < len(cells) and not outputs & {bare(c) for c in cells if " " in c}
    mark = marks[0] if marks else r"\s+" if spaced else "\0"

    def parts(cell: str) -> list[str]:
        if cell.startswith("[") and (quoted := re.findall(r"""(['"])(.*?)\1""", cell)):
            return [name for _, name in quoted]
        between = r"[\s,]+" if re.fullmatch(r"\[[-\d\s,.]*\]", cell) else mark
        return [name for part in re.split(between, cell.strip("[]")) if (name := part.strip(" ."))]

    return [[cell] if bare(cell) in outputs and "[" not in cell else parts(cell) for cell in cells]

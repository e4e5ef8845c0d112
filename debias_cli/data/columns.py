"""Finding the columns of a table that hold the path, the label and the split."""

import math
from collections.abc import Iterable, Sequence
from itertools import product

import pandas as pd

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.spelling import bare, loosely
from debias_cli.data import unsupported
from debias_cli.data.cells import NO_NUMBER
from debias_cli.data.file_kinds import is_image
from debias_cli.data.input_kind import InputKind
from debias_cli.data.manifest import TEST, TRAIN, VAL
from debias_cli.data.table import Table

# Each string is a tier of usual column names. An earlier tier takes priority, and two columns in
# the same tier are ambiguous.
PATHS = (
    "path",
    "filepath imagepath imgpath filename imgfilename imagefilename imagefile file fname paths",
    "image img imagename imgname images",
    "imageid imgid isicid idcode",
    "id name",
)
TEXTS = (
    "text",
    "texts sentence comment commenttext tweet review message content body document",
    "data",
)
PAIRS = (
    ("text", "textpair"),
    ("premise", "hypothesis"),
    ("1string", "2string"),
    *(
        (stem + first, stem + second)
        for stem in ("sentence", "sent", "question", "text")
        for first, second in (("1", "2"), ("a", "b"))
    ),
    *product(
        ("question", "query", "claim"),
        ("sentence", "passage", "paragraph", "context", "document", "evidence", "answer", "text"),
    ),
)
"""The usual names of the two columns of a pair."""
LABELS = (
    "label",
    "goldlabel",
    "labels class target y category",
    "labelname classname",
    "labelid classid classidx classindex",
    "dx diagnosis",
    "choice choices taxonomy",
    "sentiment",
)
SPLITS = ("split", "partition")
UNITS = ("patientid", "lesionid")
"""Columns whose rows, if they share a value, are too alike to go into different splits."""
SUBJECTS = (
    "patientid",
    "subjectid subject subj patient participantid participant personid person individualid",
    "individual identity donorid donor animalid caseid",
    "mrn medicalrecordnumber patientnumber patientno patientcode patientuid",
    "patientname patientsname subjectname participantname personname donorname",
    "lesionid studyid slideid videoid studyinstanceuid accessionnumber",
)
"""Columns that identify a subject, which statistical tests treat as one observation.

Only `UNITS` decide the held-out split, since a column named `subject` may say what an image shows.
"""
TOPICS = ("subject", "identity", "person", "individual")
"""The names among `SUBJECTS` that may instead say what an example is about."""
MOST_TOPICS = 12

HEADER_WITHIN = 200
"""How many rows are searched for the header, since a title or notes may come before it."""
SAMPLE = 1000
MOSTLY = 0.8
"""The share of cells that must fit a format.

With a few bad cells, columns still count as one-hot, so that the error can name the bad rows.
"""

FLAGS = {
    **dict.fromkeys(["1", "yes", "y", "true", "x"], 1.0),
    **dict.fromkeys(["0", "no", "n", "false"], 0.0),
    **dict.fromkeys(NO_NUMBER, math.nan),
    "-1": -1.0,
}
"""The ways of writing a yes, a no, an unknown answer and an uncertain one."""

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
}
SPLIT_NAMES = SPLIT_WORDS | {"0": TRAIN, "1": VAL, "2": TEST}


class NoColumnError(DebiasError):
    """A table has no column of paths, or none of labels."""


def usual(names: Iterable[str], tiers: Sequence[str]) -> list[str]:
    """Return the names that match the earliest tier, ignoring case, spaces and punctuation."""
    keys = {name: bare(name) for name in names}
    found = ([name for name, key in keys.items() if key in tier.split()] for tier in tiers)
    return next(filter(None, found), [])


def path_column(table: Table, given: str | None) -> str:
    if table.packed and not given:
        return (usual(table.packed, PATHS) or table.packed)[0]
    if not (given or usual(table.names, PATHS[:-1])):
        first = table.rows[:1].items()
        images = [str(name) for name, cells in first if any(map(is_image, cells))]
        # A column of image file names is more likely to hold the paths than one named "id".
        given = images[0] if len(images) == 1 else None
    if found := one(table, given, PATHS, "path"):
        return found
    unsupported.refuse_table(table)
    raise absent(table, "image paths", "path")


def label_columns(table: Table, given: str | None) -> list[str]:
    """Return the column of labels, or a one-hot column for each class."""
    if given and "," in given and not table.has(given):
        return [table.spelt(name) for name in given.split(",")]
    if found := one(table, given or table.label, LABELS, "label"):
        return [found]
    names = table.rows.columns
    unique = table.rows.loc[:, ~(names.duplicated() | names.isin(usual(table.names, SPLITS)))]
    binary, flags = (
        [str(name) for name in unique if is_among(unique[name], values).mean() >= MOSTLY]
        for values in ({"0", "1"}, {"-1", "0", "1", ""})
    )
    if len(binary) > 1 and (is_set(unique[binary]).sum(axis=1) == 1).mean() >= MOSTLY:
        return binary
    if len(flags := [name for name in flags if is_among(unique[name], {"-1", "1"}).any()]) > 1:
        raise NoColumnError(
            f"{table.path} is multi-label: it has a yes or no for each of {listed(flags, 50)}. "
            "Give --multi-label, or choose one of these columns with --label-column."
        )
    raise absent(table, "labels", "label")


def subject_columns(cells: pd.DataFrame, options: LoadOptions, kind: InputKind) -> list[str]:
    """List the columns that identify subjects: the one given, and then any with a usual name."""
    given, label = (
        (name or "").strip().casefold() for name in (options.subject_column, options.label_column)
    )
    names = cells.columns.drop_duplicates(keep=False)
    named = [name for tier in SUBJECTS for name in usual(names, [tier]) if name.casefold() != label]
    return [
        *(name for name in names if given and name.casefold() == given),
        *(name for name in named if _holds_ids(name, cells[name], kind)),
    ]


def subject_column(cells: pd.DataFrame, options: LoadOptions, kind: InputKind) -> str | None:
    """Return the column of subjects, or None. Some of DATA's tables may lack the one given."""
    found, given = subject_columns(cells, options, kind), (options.subject_column or "").strip()
    return next((name for name in found if not given or name.casefold() == given.casefold()), None)


def unit_column(table: Table, given: str | None) -> str | None:
    """Return the column whose values must not be divided between training and validation."""
    found = [given] * table.has(given) if given else usual(table.names, UNITS)
    return table.spelt(found[0]) if found else None


def _holds_ids(name: str, cells: pd.Series, kind: InputKind) -> bool:
    """Return whether a column named like `subject` says who an example is from, not its topic."""
    if bare(name).endswith("id"):
        return True
    values = {*map(loosely, cells.unique())} - {*FLAGS}
    if not values or bare(name) not in TOPICS:
        return bool(values)
    are_numbered = all(any(map(str.isdigit, value)) for value in values)
    return kind.may_show_subjects and (are_numbered or len(values) > MOST_TOPICS)


def split_column(table: Table, given: str | None, taken: Sequence[str]) -> str | None:
    """Find the column of splits by its name, or else by its holding mostly train, val and test."""
    if found := one(table, given, SPLITS, "split"):
        return found
    for name, values in table.rows[:SAMPLE].items():
        words = values.str.casefold().map(SPLIT_WORDS)
        if name not in taken and words.notna().mean() > 0.5:
            return table.spelt(str(name))
    return None


def is_set(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.apply(lambda column: is_among(column, {"1"}))


def is_among(column: pd.Series, values: set[str]) -> pd.Series:
    return column.isin([cell for cell in column.unique() if loosely(cell) in values])


def one(table: Table, given: str | None, tiers: Sequence[str], role: str) -> str | None:
    found = [table.spelt(name) for name in ([given] if given else usual(table.names, tiers))]
    if len(found) > 1:
        raise DebiasError(
            f"In {table.path}, any of the columns {listed(found)} could hold the {role}. Choose "
            f"one with --{role}-column."
        )
    return found[0] if found else None


def absent(table: Table, what: str, role: str) -> NoColumnError:
    return NoColumnError(
        f"No column of {what} was found in {table.path}. It has: {table.listed_names()}. Name the "
        f"column with --{role}-column. If the table has no header, add one within its first "
        f"{HEADER_WITHIN} rows."
    )

"""Reading the columns of true groups and environments, which happens only when they are needed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from debias_cli.base.errors import DebiasError, did_you_mean, listed
from debias_cli.base.options.loading import LoadOptions, OfData, as_typed
from debias_cli.base.options.settings import Settings, columns_among
from debias_cli.data.attribute import UNKNOWN
from debias_cli.data.columns import subject_columns
from debias_cli.data.groups.columns import coded
from debias_cli.data.manifest import TRAIN, VAL, distinct
from debias_cli.data.rows import Rows
from debias_cli.evaluation.grouping import Labelled, group_by


def table_options(load_options: LoadOptions) -> dict[str, str]:
    """Return the options that are needed to read DATA again as `embed` did."""
    given = {name: value for name, value in load_options if value and name in OfData.declared}
    given = {n: value for n, value in given.items() if n not in ("skip_unreadable", "unseen")}
    given |= {"images": load_options.images.resolve()} if load_options.images else {}
    return {n: as_typed(v) if isinstance(v, tuple) else str(v) for n, v in given.items()}


def named_in(settings: Settings) -> list[str]:
    """Return the names of all the columns that the settings refer to."""
    named = *columns_among(settings.shortcut), *settings.group, *settings.select_group
    return list(filter(None, (*named, settings.environment)))


def column_values(rows: Rows, columns: Sequence[str], split: str, option: str) -> np.ndarray:
    """Number each row of the split by its values in these columns, or UNKNOWN if one is empty."""
    cells = column_cells(rows, columns, split)
    if not np.all([column != "" for column in cells.values()], axis=0).any():
        raise DebiasError(
            f"No {split} row has a value for {listed(columns)}. Fill in the column, or give "
            f"{option} another column."
        )
    unlabelled = Labelled(np.zeros_like(rows.of(split)), cells)
    numbers = group_by(columns, unlabelled, None, rows.classes).values
    known = numbers[numbers >= 0]
    kinds = len(np.unique(known))
    if kinds == 1:
        raise DebiasError(
            f"Every {split} row has the same {listed(columns)}, so there is nothing to compare. "
            f"Give {option} a column with two values or more."
        )
    if 2 * kinds > len(known):
        raise DebiasError(
            f"{listed(columns)} has {kinds:,} values in {len(known):,} {split} rows, so most "
            f"groups would have only one row. Give {option} a column with fewer values."
        )
    return numbers


def column_cells(
    rows: Rows, columns: Sequence[str], split: str | None = None
) -> dict[str, np.ndarray]:
    """Return each column's text for the split's rows, or for all rows if no split is given.

    An audit shows the text of all rows, so in that case each subject's name is replaced by a
    number, and a validation table that lacks the columns gives empty cells.
    """
    if split and rows.data.path is None:
        return {name: _given(rows, name)[rows.of(split)] for name in columns}
    if split:
        return _read(rows, columns, split)
    cells = {name: np.full(len(rows.labels), "", dtype=object) for name in columns}
    for each in (TRAIN, VAL):
        has = (
            each == TRAIN
            or rows.data.held_out
            or set(columns) <= set(other_columns(rows, VAL, columns))
        )
        for name, column in (column_cells(rows, columns, each) if has else {}).items():
            cells[name][rows.of(each)] = column
    return {
        name: _numbered(column) if names_subjects(rows, name, column) else column
        for name, column in cells.items()
    }


def names_subjects(rows: Rows, name: str, cells: np.ndarray) -> bool:
    """Return whether a column names subjects, or each of its values belongs to one subject."""
    if name in _subject_columns(rows, {name: cells}):
        return True
    known = rows.manifest.subject_names
    if known is None or (known == "").all():
        return False
    filled = cells != ""
    if pd.to_numeric(pd.Series(cells[filled]), errors="coerce").notna().all():
        return False  # a measurement, such as an age, may differ for every subject
    subjects = pd.Series(rows.manifest.subject_of_rows()[filled])
    return bool(subjects.groupby(cells[filled]).nunique().max() == 1)


def _subject_columns(rows: Rows, cells: Mapping[str, np.ndarray]) -> list[str]:
    given = LoadOptions.of({"subject_column": rows.data.options.get("subject_column")})
    return subject_columns(pd.DataFrame(cells), given, rows.kind)


def _numbered(cells: np.ndarray) -> np.ndarray:
    codes, values = coded(cells)
    names = [f"subject {number}" for number in range(1, len(values) + 1)]
    return np.where(codes == UNKNOWN, "", np.array([*names, ""], dtype=object)[codes])


def other_columns(rows: Rows, split: str = TRAIN, among: Sequence[str] | None = None) -> list[str]:
    """Return the columns that all of the split's tables have.

    Only those in `among` are considered, or by default all but the path, label, split and subject.
    """
    if rows.data.path is None:
        attributes = rows.manifest.attributes
        left_out = _subject_columns(rows, attributes) if among is None else []
        return [name for name in attributes if name not in left_out]
    parts = [part for part in rows.source.parts if (part.splits == split).any()]
    names = parts[0].other_columns() if among is None else among
    return [name for name in names if all(part.table.has(name.strip()) for part in parts)]


def _given(rows: Rows, name: str) -> np.ndarray:
    given: Mapping[str, Any] = rows.manifest.attributes
    if name not in given:
        raise DebiasError(
            f"No attribute {name!r}: a Dataset has no columns.{did_you_mean(name, given)} Pass "
            f"attributes={{{name!r}: values}} to embed or repair."
        )
    return given[name]


def _read(rows: Rows, columns: Sequence[str], split: str) -> dict[str, np.ndarray]:
    """Read the columns from DATA again, and return their cells in the order of the run's rows."""
    data, samples = rows.data, rows.samples
    for path in filter(None, (data.path, data.val)):
        if not Path(path).exists():
            raise DebiasError(
                f"Can't read the column {listed(columns)}, because {path} no longer exists. Run "
                "debias embed again, with the data's new path."
            )
    listed_as = TRAIN if data.held_out else split
    samples = samples if data.held_out else samples[samples["split"] == split]
    places = np.full(len(samples), -1)
    if listed_as in rows.source.splits:
        listing = rows.source.listing([listed_as], columns)
        own, images = distinct(rows.image_numbers, samples.index.to_numpy())
        wanted = _keys(samples["path"].iloc[own])
        places = _keys(listing.rows["path"]).get_indexer(wanted)[images]
    if (places < 0).any():
        raise DebiasError(
            f"{data.path} no longer lists {samples['path'][places < 0].iloc[0]} as it did when "
            "the run started. Run debias embed again."
        )
    places = places[samples["split"] == split]
    return {name: column[places] for name, column in listing.attribute_values().items()}


def _keys(paths: pd.Series) -> pd.Index:
    """Key each path by how often it has occurred before, since an image may be listed twice."""
    return pd.MultiIndex.from_arrays([paths, paths.groupby(paths).cumcount()])

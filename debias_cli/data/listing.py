"""Reading DATA as rows of a path, a label and a split, before any model is known."""

import logging
import os
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.spelling import loosely
from debias_cli.data import answers as answering
from debias_cli.data import columns, label_studio, published, repeats, single_label, unlabelled
from debias_cli.data.answers import Answers
from debias_cli.data.cells import NO_VALUE
from debias_cli.data.folders import class_folders, input_folders
from debias_cli.data.input_files import InputFiles
from debias_cli.data.input_kind import IMAGES, InputKind
from debias_cli.data.layouts import Place, instead_of_metadata, only, places, tables_in
from debias_cli.data.locate import locate
from debias_cli.data.manifest import TEST, TRAIN, VAL
from debias_cli.data.modality import Modality
from debias_cli.data.parquet import PACKED
from debias_cli.data.table import Table
from debias_cli.data.table_files import read_table

log = logging.getLogger(__name__)

UNSPLIT, PATIENT = "", "PatientID (of the DICOM header)"
NO_SUBJECT = (*NO_VALUE, "-1", "nan", "unknown")


@dataclass(frozen=True)
class Listing:
    root: Path
    rows: pd.DataFrame
    """A row for each image. `path` is relative to `root`, and `label` and `split` are text.

    Rows with the same `unit` must stay in one split. `subject` identifies a patient or the like,
    and `column` names the column that it came from. `table` and `row` say where the image is
    listed, for messages.
    """
    attributes: pd.DataFrame
    order: Sequence[str]
    """The classes in order, if the data defines an order."""
    pixel_range: tuple[float, float] | None = None
    answers: Answers | None = None
    """The answers of multi-label data. Each row's `label` is then only a code for its answers."""
    held: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The inputs that lie in a table's cells, by their paths."""
    encoding: str | None = None

    @cached_property
    def files(self) -> InputFiles:
        """The rows' files. They are cached, as each `InputFiles` unpacks Parquet images anew."""
        subjects = self.rows["subject"].to_numpy(object)
        paths = self.rows["path"].tolist()
        return InputFiles(
            self.root, paths, self.pixel_range, subjects, held=self.held, encoding=self.encoding
        )

    def attribute_values(self) -> dict[str, np.ndarray]:
        return {str(name): column.to_numpy(object) for name, column in self.attributes.items()}

    def with_patients(self, modality: Modality) -> "Listing":
        """Take the subjects from the files' own headers, if the table has no column of units.

        An id that every file shares is a placeholder, and is ignored.
        """
        if (self.rows["unit"] != "").any():
            return self
        if len({*(found := modality.subjects(self.files))} - {""}) < 2:
            return self
        return replace(self, rows=self.rows.assign(unit=found, subject=found, column=PATIENT))

    def where(self, kept: pd.Series) -> "Listing":
        rows, attributes = (t[kept].reset_index(drop=True) for t in (self.rows, self.attributes))
        answers = None if self.answers is None else self.answers.at(kept)
        return replace(self, rows=rows, attributes=attributes, answers=answers)

    def row_number(self, index: int) -> int | None:
        """Return an image's row number in its table, or None for an image in a class folder."""
        return int(self.rows["row"][index]) if self.rows["table"][index] else None

    def cite(self, index: int) -> str:
        """Return an image's path and the row that lists it, for a message."""
        path, row = self.rows["path"][index], self.row_number(index)
        return f"{path} (row {row} of {self.rows['table'][index]})" if row else path


@dataclass(frozen=True)
class Part:
    """One table, or one folder of class folders."""

    table: Table
    home: Path
    splits: pd.Series
    options: LoadOptions
    kind: InputKind

    @classmethod
    def of(cls, place: Place, options: LoadOptions, kind: InputKind) -> "Part":
        if place.path.is_dir():
            table, home = class_folders(place.path, kind), place.path.resolve()
            options = LoadOptions(multi_label=options.multi_label, classes=options.classes)
        else:
            table = label_studio.completed(read_table(place.path, options), options)
            table = kind.located(table, options)
            path = columns.path_column(table, options.path_column)
            table = published.completed(table, path, options)
            images = None if table.packed else options.images
            home = images.resolve() if images else published.home(place.path)
        return cls(table, home, _splits(table, options, place.split or UNSPLIT), options, kind)

    def label_columns(self) -> list[str]:
        if self.options.multi_label:
            return answering.label_columns(self.table, self.options)
        return columns.label_columns(self.table, self.options.label_column)

    def listing(self, wanted: Collection[str], attributes: Sequence[str]) -> Listing:
        table = self.table.where(self.splits.isin(wanted))
        path = columns.path_column(table, self.options.path_column)
        order: list[str] = []
        answers = None
        if self.options.multi_label:
            # Infer the format from all the splits together, but never let test rows affect how the
            # other splits are read.
            every = self.table.where((self.splits != TEST) | (TEST in wanted))
            repeats.refuse_long_table(every, path, self.label_columns(), self.options)
            answers = answering.read_answers(every, self.options)
            cells = answers.cells.loc[table.rows.index]
            cells = cells if answers.omitted == "no" else cells.dropna(how="all")
            unlabelled.warn(table, ~table.rows.index.to_series().isin(cells.index))
            table = replace(table, rows=table.rows.loc[cells.index])
            answers, labels = answers.at(cells.index), answering.as_codes(cells)
        elif table.path.is_dir():
            labels = table.column("label")
        else:
            label = columns.label_columns(table, self.options.label_column)
            repeats.refuse_long_table(table, path, label, self.options)
            labels, order = single_label.read(table, label, self.options.classes or ())
        paths = (
            table.filled(path).tolist() if table.path.is_dir() else self.paths(table.filled(path))
        )
        unit = columns.unit_column(table, self.options.subject_column)
        rows = {
            "path": paths,
            "label": labels,
            "split": self.splits[table.rows.index],
            "unit": as_subjects(table.column(unit)) if unit else "",
            **self.subjects(table),
            "table": "" if table.path.is_dir() else table.path.name,
            "row": table.rows.index,
        }
        more = pd.DataFrame({name: table.column(name) for name in attributes}, table.rows.index)
        return Listing(self.home, pd.DataFrame(rows, table.rows.index), more, order, None, answers)

    def subjects(self, table: Table) -> dict[str, pd.Series | str]:
        name = columns.subject_column(self.table.rows, self.options, self.kind)
        return {"subject": as_subjects(table.column(name)) if name else "", "column": name or ""}

    def other_columns(self) -> list[str]:
        """List the columns that an audit checks for shortcuts by default.

        The path, the label, the split and whatever identifies a subject are left out. The label
        columns of multi-label data stay, because one label may be a shortcut for another.
        """
        table, given = self.table, self.options
        if table.path.is_dir():
            return []
        labels = self.label_columns()
        taken = {columns.path_column(table, given.path_column), *table.packed, ""}
        taken |= set() if given.multi_label and len(labels) > 1 else {*labels}
        taken.add(columns.split_column(table, given.split_column, taken=labels) or "")
        taken |= {*columns.subject_columns(table.rows, given, self.kind)}
        folded = [name.casefold() for name in table.names]
        return [n for n in table.names if n not in taken and folded.count(n.casefold()) == 1]

    def paths(self, cells: pd.Series) -> list[str]:
        written = cells.str.replace("\\", "/", regex=False).tolist()
        if not written or self.table.held or PACKED.fullmatch(written[0]):
            return written
        splits = self.splits[cells.index].tolist()
        return locate(written, splits, self.home, only_here=self.options.images is not None)


@dataclass(frozen=True)
class Source:
    """All of DATA. A split's rows are checked, and its images located, only when it is listed."""

    path: Path
    root: Path
    parts: list[Part]
    options: LoadOptions
    unlabelled_splits: Collection[str] = ()
    """The splits that were left out, because none of their rows has a label."""

    @classmethod
    def open(cls, data: Path, options: LoadOptions, kind: InputKind = IMAGES) -> "Source":
        parts = [p for place in places(data, kind) for p in _parts(place, data, options, kind)]
        if not (kept := unlabelled.left_out(parts)):
            raise DebiasError(
                f"The examples in {data} have no labels, or only marks such as -1 that hide them. "
                "Put each class's examples in a folder named after the class, or give a table of "
                "their labels. If the labels are in another column, give --label-column."
            )
        whole = options.images or (data if data.is_dir() else parts[0].home)
        return cls(data, whole.resolve(), kept, options, _splits_of(parts) - _splits_of(kept))

    @cached_property
    def held(self) -> dict[str, tuple[str, ...]]:
        """The inputs that lie in the tables' own cells, by their paths."""
        found: dict[str, tuple[str, ...]] = {}
        for part in self.parts:
            held = part.table.held
            found.update(zip(self._rooted(part.home, [*held]), held.values(), strict=True))
        return found

    @property
    def splits(self) -> set[str]:
        return _splits_of(self.parts)

    def relabelled(self, splits: dict[str, str]) -> "Source":
        parts = [replace(part, splits=part.splits.replace(splits)) for part in self.parts]
        return replace(self, parts=parts)

    def require(self, split: str, option: str) -> None:
        if split not in self.splits:
            found = listed(sorted(self.splits - {UNSPLIT}))
            if split in self.unlabelled_splits:
                raise DebiasError(
                    f"The {split} examples in {self.path} have no labels. The splits with labels "
                    f"are: {found}. Add the labels, or change {option}."
                )
            raise DebiasError(
                f"{self.path} has no rows in the split {split!r}. It has: {found}. Add such rows, "
                f"or change {option}."
                if found
                else f"{self.path} has no splits. Add a split column, or leave out {option}."
            )

    def check_columns(self, names: Sequence[str]) -> None:
        """Check that these columns exist, so that a typo is reported before any image is read.

        It is enough for one of the tables to have a column.
        """
        for name in filter(None, names):
            tables = [part.table for part in self.parts]
            table = next((table for table in tables if table.has(name.strip())), tables[0])
            if table.path.is_dir():
                raise DebiasError(
                    f"{self.path} holds class folders, which have no column {name!r}. Give DATA "
                    "as a table with that column."
                )
            table.spelt(name)

    def listing(self, wanted: Collection[str], attributes: Sequence[str] = ()) -> Listing:
        """List the rows of the `wanted` splits, at least one of which must have rows."""
        parts = [part for part in self.parts if part.splits.isin(wanted).any()]
        found = [part.listing(wanted, attributes) for part in parts]
        rows = pd.concat(
            [one.rows.assign(path=self._rooted(one.root, one.rows["path"])) for one in found],
            ignore_index=True,
        )
        if rows.empty:
            raise DebiasError(
                f"The chosen rows of {self.path} have no labels. Check --split and --label-column."
            )
        more = pd.concat([one.attributes for one in found], ignore_index=True)
        order = max((one.order for one in found), key=len)
        listing = Listing(
            self.root,
            rows,
            more,
            order,
            self.options.pixel_range,
            held=self.held,
            encoding=self.options.encoding,
        )
        root = self.root.as_posix()
        images = rows["path"].map(lambda path: posixpath.normpath(posixpath.join(root, path)))
        if not self.options.multi_label:
            repeats.check_labels(images, rows["label"], listing.cite)
            return listing
        own = [one.answers for one in found if one.answers]
        answers = answering.joined(own, [part.table for part in parts])
        answers = repeats.merged(answers, images, rows["split"], listing.cite)
        is_first = ~pd.concat([images, rows["split"]], axis=1).duplicated()
        return replace(listing, answers=answers).where(is_first)

    def unchecked(self, split: str) -> Iterator[pd.DataFrame]:
        """Yield a split's paths and subjects without validating its rows."""
        for part in self.parts:
            with suppress(DebiasError):
                table = part.table.where(part.splits == split)
                cells = part.table.column(columns.path_column(part.table, part.options.path_column))
                paths = self._rooted(part.home, part.paths(cells[table.rows.index]))
                rows = {"path": paths, "split": split, **part.subjects(table)}
                yield pd.DataFrame(rows, table.rows.index)

    def subjects_of(self, paths: pd.Series) -> np.ndarray | None:
        """Look up the subjects of these training and validation images, if a column has them."""
        if not any(columns.subject_column(p.table.rows, p.options, p.kind) for p in self.parts):
            return None
        known: dict[str, str] = {}
        for rows in (*self.unchecked(TRAIN), *self.unchecked(VAL)):
            known.update(zip(rows["path"], rows["subject"], strict=True))
        return paths.map(known).fillna("").to_numpy(object)

    def _rooted(self, home: Path, paths: Sequence[str] | pd.Series) -> list[str]:
        if home == self.root:
            return list(paths)
        prefix = Path(os.path.relpath(home, self.root)).as_posix()
        return [posixpath.join(prefix, path) for path in paths]


def as_subjects(cells: pd.Series) -> pd.Series:
    """Normalise the spelling of subject ids, and return "" for any that is unknown."""
    spelt = cells.map({cell: loosely(cell) for cell in cells.unique()}).astype(object)
    return spelt.mask(spelt.isin(NO_SUBJECT), "")


def _splits_of(parts: Sequence[Part]) -> set[str]:
    return {split for part in parts for split in part.splits.unique()}


def _parts(place: Place, data: Path, options: LoadOptions, kind: InputKind) -> list[Part]:
    if place.path.is_dir():
        return [_table_in(place, options, kind) or Part.of(place, options, kind)]
    if place.is_optional:
        try:
            (part := Part.of(place, options, kind)).label_columns()
        except DebiasError as error:
            log.warning("Left out %s. %s", place.path.name, error)
            return []
        log.info("%s is read as the split %s.", place.path, place.split)
        return [part]
    try:
        part = Part.of(place, options, kind)
        if data.is_dir() and place.path.stem.lower() == "metadata":
            part.label_columns()
    except columns.NoColumnError:
        if not (data.is_dir() and (folders := instead_of_metadata(place, kind))):
            raise
        log.info("%s has no labels, so the folders beside it are used as the classes.", place.path)
        return [Part.of(folder, options, kind) for folder in folders]
    return [part]


def _table_in(folder: Place, options: LoadOptions, kind: InputKind) -> Part | None:
    """Find the table that labels a folder's images, unless its subfolders are the classes."""
    listing_images = []
    for path in tables_in(folder.path):
        try:
            listing_images.append(Part.of(Place(path, folder.split), options, kind))
        except DebiasError as error:  # any other kind of file may end in .txt or .csv
            if path.suffix.lower() != ".txt" and not isinstance(error, columns.NoColumnError):
                log.warning("No labels are read from %s. %s", path.name, error)
    if listing_images and input_folders(folder.path, kind):
        listing_images = [part for part in listing_images if _overrules_folders(part)]
    if not listing_images or (folder.split == TEST and len(listing_images) > 1):
        return None  # nothing in the test split may stop a repair
    log.info("The labels are read from %s.", only([part.table.path for part in listing_images]))
    return listing_images[0]


def _overrules_folders(part: Part) -> bool:
    """Return whether a table gives different labels to the images of one folder beside it."""
    try:
        rows = part.listing({*part.splits} - {TEST} or {TEST}, ()).rows.query("label != ''")
    except DebiasError as error:
        log.warning(
            "The folders beside %s are used as the classes, because no labels could be read from "
            "that table. %s",
            *(part.table.path, error),
        )
        return False
    found = rows[rows["path"].map(lambda path: os.path.isfile(part.home / path))]  # noqa: PTH113 - no cell can make this raise
    within = found["path"].map(lambda path: os.path.relpath(part.home / path, part.home))
    folders = within.map(lambda path: Path(path).parent.parts[:1])
    return bool((found["label"].map(loosely).groupby(folders).nunique() > 1).any())


def _splits(table: Table, options: LoadOptions, default: str) -> pd.Series:
    labels = [options.label_column or "", *columns.usual(table.names, columns.LABELS)]
    name = columns.split_column(table, options.split_column, taken=labels)
    if name is None:
        return pd.Series(default, index=table.rows.index, dtype=object)
    written = table.column(name)
    if (blank := written == "").any() and not blank.all():
        default = default or TRAIN
        log.info(
            "%s rows of %s have no split, so they are put in the split %s.",
            f"{blank.sum():,}",
            table.path,
            default,
        )
    known = columns.SPLIT_NAMES | {"": default}
    splits = written.map({s: known.get(loosely(s)) for s in written.unique()})
    if len(unknown := written[splits.isna()]):
        raise DebiasError(
            f"Row {unknown.index[0]} of {table.path} has the split {unknown.iloc[0]!r}. "
            "Write train, val or test."
        )
    return splits

"""Reading CelebA, ISIC, CheXpert and Roboflow's exports in the form that they are downloaded."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.data import columns
from debias_cli.data.folders import entries
from debias_cli.data.table import Table
from debias_cli.data.table_files import read_lines, read_table

log = logging.getLogger(__name__)

CELEBA, PARTITION = "list_attr_celeba", "list_eval_partition"
GROUND_TRUTH = "groundtruth"
ROBOFLOW, UNLABELLED = "_classes.csv", "Unlabeled"
CHEXPERT_PATH = r"(patient\d+)/study\d+/"
CHEXPERT_NAME = r"chexpert|/view\d_(frontal|lateral)\."
CHEXPERT_COLUMNS = ("Frontal/Lateral", "Enlarged Cardiomediastinum")
"""Columns that identify CheXpert.

Its paths alone can't, because other data sets also have patients and studies in their paths, and
may use -1 as a class.
"""


def home(table: Path) -> Path:
    """Return the images' root folder. CelebA and ISIC keep their tables in a subfolder of it."""
    folder = table.parent.resolve()
    celeba = table.stem == CELEBA and folder.name.lower() == "anno"
    return folder.parent if celeba or GROUND_TRUTH in folder.name.lower() else folder


def completed(table: Table, path: str, options: LoadOptions) -> Table:
    """Add what a published data set keeps outside its table. `path` names the column of paths."""
    if table.path.stem == CELEBA and not columns.usual(table.names, columns.SPLITS):
        return _with_partition(table, path, options)
    if GROUND_TRUTH in table.path.name.lower():
        return _with_metadata(table, path, options)
    if table.path.name == ROBOFLOW:
        return _without_unlabelled(table, options)
    first = table.column(path).iloc[0]
    by_patient = re.search(CHEXPERT_PATH, first)
    named = by_patient and re.search(CHEXPERT_NAME, first, re.I)
    if named or any(map(table.has, CHEXPERT_COLUMNS)):
        table = replace(table, unsure=("-1",))
    return _with_patients(table, path) if by_patient else table


def _without_unlabelled(table: Table, options: LoadOptions) -> Table:
    """Drop the images in Roboflow's Unlabeled column, unless the data is multi-label."""
    is_class = UNLABELLED in (options.classes or ())
    if UNLABELLED in table.names and not (options.multi_label or is_class):
        unlabelled = columns.is_among(table.column(UNLABELLED), {"1"})
        log.info("Left out %d images that %s marks as unlabelled.", unlabelled.sum(), table.path)
        table = replace(table, rows=table.rows[~unlabelled].drop(columns=UNLABELLED))
    return replace(table, omits_absent_labels=True)


def _with_partition(table: Table, path: str, options: LoadOptions) -> Table:
    folders = (table.path.parent, home(table.path) / "Eval")
    files = [folder / f"{PARTITION}.{kind}" for folder in folders for kind in ("txt", "csv")]
    file = next(filter(Path.is_file, files), None)
    if file is None:
        log.warning(
            "There is no %s.txt beside %s, so the data has no splits.", PARTITION, table.path
        )
        return table
    pairs = (line.replace(",", " ").replace(";", " ").split() for line in read_lines(file, options))
    splits = table.column(path).map({pair[0]: pair[1] for pair in pairs if len(pair) == 2})
    if len(absent := table.column(path)[splits.isna()]):
        raise DebiasError(
            f"{file} gives no split for {absent.iloc[0]}, which is in row {absent.index[0]} of "
            f"{table.path}. Check that both files are complete."
        )
    return table.with_column("split", splits)


def _with_metadata(table: Table, path: str, options: LoadOptions) -> Table:
    """Join ISIC's second table, of lesions and attributes, on the column of image ids."""
    prefix = table.path.name.lower().split(GROUND_TRUTH)[0]
    wanted = (f"{prefix}metadata.csv", f"{prefix}lesiongroupings.csv")
    for folder in (table.path.parent, home(table.path)):
        for entry in entries(folder):
            if entry.name.lower() in wanted:
                other = read_table(folder / entry.name, LoadOptions(encoding=options.encoding))
                ids = other.column(columns.path_column(other, None))
                more = other.rows.drop(columns=[n for n in other.names if table.has(n)])
                more = more.set_axis(ids)[~ids.duplicated().to_numpy()]
                more = more.reindex(table.column(path), fill_value="").set_axis(table.rows.index)
                return replace(table, rows=pd.concat([table.rows, more], axis=1))
    return table


def _with_patients(table: Table, path: str) -> Table:
    """Add CheXpert's patient ids, and drop its top folder from the paths, as users rename it."""
    paths = table.column(path)
    parts = paths.iloc[0].split("/")
    if len(parts) > 2 and parts[0] and (table.path.parent / "/".join(parts[1:3])).is_dir():
        table = table.with_column(path, paths.str.removeprefix(f"{parts[0]}/"))
    if columns.usual(table.names, columns.UNITS):
        return table
    return table.with_column("patient_id", paths.str.extract(CHEXPERT_PATH)[0].fillna(""))

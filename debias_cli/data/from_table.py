"""Tables of image paths as manifests."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from debias_cli.data.images import ImageFiles, Preprocess
from debias_cli.data.labels import loosely, output_indices
from debias_cli.data.manifest import TEST, TRAIN, VAL, Manifest
from debias_cli.data.table import Table, read_table
from debias_cli.errors import DebiasError, listed

ALL = "all"
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "0"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev", "1"], VAL),
    **dict.fromkeys(["test", "testing", "2"], TEST),
}


@dataclass(frozen=True)
class TableReader:
    """Reads tables for one model. Paths start from `images`, or else from the table's folder."""

    classes: Sequence[str]
    preprocess: Preprocess
    images: Path | None = None

    def root(self, table: Path) -> Path:
        return (self.images or table.parent).resolve()

    def for_repair(self, data: Path, val: Path | None) -> Manifest:
        """The training and validation rows. Of a test row, only its split is looked at."""
        root, table = self.root(data), _read(data)
        splits = _splits(table, default=TRAIN)
        kept = splits.isin([TRAIN] if val else [TRAIN, VAL])
        paths, labels = _paths_and_labels(Table(data, table.rows[kept]))
        names = splits[kept].tolist()
        if val:
            prefix = Path(os.path.relpath(self.root(val), root))
            more_paths, more_labels = _paths_and_labels(_only(_read(val), VAL, "--val"))
            paths += [(prefix / path).as_posix() for path in more_paths]
            labels += more_labels
            names += [VAL] * len(more_paths)
        return self._manifest(root, paths, labels, names, {})

    def for_scoring(self, data: Path, split: str | None, attributes: Sequence[str]) -> Manifest:
        """One split's rows: by default the test split's, or all where there are no splits."""
        table = _read(data)
        wanted = loosely(split or (TEST if table.has("split") else ALL))
        wanted = SPLIT_NAMES.get(wanted, wanted)
        if wanted != ALL:
            if not table.has("split"):
                raise DebiasError(f"{data} has no split column. Add one, or leave out --split.")
            table = _only(table, wanted, "--split")
        paths, labels = _paths_and_labels(table)
        columns = {name: table.column(name).to_numpy(object) for name in attributes}
        splits = [wanted] * len(paths)
        return self._manifest(self.root(data), paths, labels, splits, columns)

    def _manifest(
        self,
        root: Path,
        paths: list[str],
        labels: list[str],
        splits: list[str],
        attributes: dict[str, np.ndarray],
    ) -> Manifest:
        files = ImageFiles(root, paths, self.preprocess)
        indices = output_indices(labels, self.classes)
        return Manifest(files, paths, indices, np.array(splits), attributes)


def _read(path: Path) -> Table:
    return read_table(path, required=("path", "label"))


def _paths_and_labels(table: Table) -> tuple[list[str], list[str]]:
    paths = table.filled("path").str.replace("\\", "/", regex=False)
    return paths.tolist(), table.filled("label").tolist()


def _splits(table: Table, default: str) -> pd.Series:
    if not table.has("split"):
        return pd.Series(default, index=table.rows.index)
    written = table.filled("split")
    splits = written.map({name: SPLIT_NAMES.get(loosely(name)) for name in written.unique()})
    if len(unknown := written[splits.isna()]):
        raise DebiasError(
            f"Row {unknown.index[0]} of {table.path} has the split {unknown.iloc[0]!r}. "
            "Write train, val or test."
        )
    return splits


def _only(table: Table, split: str, option: str) -> Table:
    splits = _splits(table, default=split)
    if not (splits == split).any():
        raise DebiasError(
            f"{table.path} has no rows in the split {split!r}. It has: "
            f"{listed(sorted(splits.unique()))}. Add such rows, or change {option}."
        )
    return Table(table.path, table.rows[splits == split])

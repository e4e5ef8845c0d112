"""A delimited text file as a table of strings, however it was saved."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import pandas as pd

from debias_cli.errors import DebiasError, did_you_mean, listed

SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
HEADER_WITHIN = 50
"""Lines searched for the header, which a title or notes may precede."""


@dataclass(frozen=True)
class Table:
    """Rows are indexed by their number in a spreadsheet, which messages quote."""

    path: Path
    rows: pd.DataFrame

    def has(self, name: str) -> bool:
        return _key(name) in map(_key, self.rows.columns)

    def column(self, name: str) -> pd.Series:
        """The column of that name, in any letter case."""
        names = list(self.rows.columns)
        matches = [index for index, other in enumerate(names) if _key(other) == _key(name)]
        if not matches:
            raise _no_column(name, self.path, names)
        if len(matches) > 1:
            raise DebiasError(f"{self.path} has {len(matches)} columns named {name!r}. Keep one.")
        return self.rows.iloc[:, matches[0]]

    def filled(self, name: str) -> pd.Series:
        """A column in which every row must have a value."""
        column = self.column(name)
        if len(empty := column.index[column == ""]):
            raise DebiasError(
                f"{self.path} has no {name} in row {listed(empty)}. Fill it in or remove the row."
            )
        return column


def read_table(path: Path, required: tuple[str, ...]) -> Table:
    """The rows below the first line that names the `required` columns."""
    lines = io.StringIO(_read_text(path), newline=None).readlines()
    above, separator, header = _find_header(lines[:HEADER_WITHIN], required, path)
    # A title may hold a stray quote, and a row may end in more separators than the header does.
    body = (line.rstrip("\n" + separator) for line in lines[above + 1 :])
    text = "\n".join(["\n" * above + lines[above].rstrip("\n"), *body])
    try:
        rows = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            skiprows=above,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise DebiasError(
            f"Can't read {path}: {str(error).split('C error:')[-1].strip()}. "
            f"Put double quotes around any value that holds {separator!r}."
        ) from error
    rows = rows.apply(lambda column: column.str.strip())
    rows.index += above + 1
    is_header = (rows == rows.iloc[0]).all(axis=1)  # it repeats where files were concatenated
    rows = rows[(rows != "").any(axis=1) & ~is_header]
    if rows.empty:
        raise DebiasError(f"{path} has a header but no rows. List one image a row.")
    return Table(path, rows.set_axis(header, axis=1))


def _key(name: str) -> str:
    return name.strip().casefold()


def _read_text(path: Path) -> str:
    try:
        match = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=1.0).best()
    except OSError as error:
        raise DebiasError(
            f"Can't read {path}: {error.strerror}. Give a CSV file with path and label columns."
        ) from error
    if match is None or "\0" in str(match):
        raise DebiasError(f"{path} isn't a text table. Save it as CSV in UTF-8.")
    return str(match)


def _find_header(
    top: list[str], required: tuple[str, ...], path: Path
) -> tuple[int, str, list[str]]:
    """How many rows lie above the header, the separator, and the columns' names."""
    readings = [
        (above, separator, [name.strip() for name in names])
        for separator in SEPARATORS
        for above, line in enumerate(top)
        for names in csv.reader(
            [line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True
        )
        if any(names)
    ]
    if not readings:
        raise DebiasError(f"{path} is empty. It needs the columns {' and '.join(required)}.")

    def missing(names: list[str]) -> list[str]:
        return [name for name in required if name not in map(_key, names)]

    above, separator, names = min(readings, key=lambda r: (len(missing(r[2])), len(r[2]) < 2, r[0]))
    if absent := missing(names):
        raise _no_column(absent[0], path, names, " Name the column so in the header.")
    return above, separator, names


def _no_column(name: str, path: Path, names: list[str], fix: str = "") -> DebiasError:
    known = listed(filter(None, names), most=50)
    return DebiasError(
        f"No column {name!r} in {path}. It has: {known}.{fix or did_you_mean(name, names)}"
    )

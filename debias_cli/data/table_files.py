"""Reading text, Excel, JSON, Parquet and Arrow files as tables."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions, as_listed
from debias_cli.base.spelling import bare
from debias_cli.base.text_files import GIVE_ENCODING, read_text
from debias_cli.data import columns, exports, label_studio, quotes
from debias_cli.data.file_kinds import is_image
from debias_cli.data.parquet import read_parquet
from debias_cli.data.table import Table

SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".xlsx", ".jsonl", ".parquet", ".arrow")
SEPARATORS = ",;\t|"


def read_table(path: Path, options: LoadOptions) -> Table:
    try:
        table = _READERS.get(path.suffix.lower(), _delimited)(path, options)
    except DebiasError:
        raise
    except Exception as error:  # each format's library has its own errors for a broken file
        reason = getattr(error, "strerror", None) or error
        raise DebiasError(
            f"Can't read {path}: {reason}. Check that the file is complete, or save it again as "
            "CSV."
        ) from error
    if table.rows.empty:
        raise DebiasError(f"{path} has no rows. It needs a header, and a row for each example.")
    return table


def read_lines(path: Path, options: LoadOptions) -> list[str]:
    text = read_text(path, options.encoding, GIVE_ENCODING)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DebiasError(
            f"Line {line} of {path} has a NUL character, so the file isn't a text table. Remove "
            "the character, or save the table as CSV or as .xlsx."
        )
    return io.StringIO(text).readlines()


def _delimited(path: Path, options: LoadOptions) -> Table:
    lines = read_lines(path, options)
    if exports.is_fasttext(lines):
        return Table(path, _as_text(exports.fasttext_rows(lines)))
    readings = [
        (_unlike_header(names, options), above, separator)
        for separator in SEPARATORS
        for above, line in enumerate(lines[: columns.HEADER_WITHIN])
        for names in csv.reader(
            [line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True
        )
        if any(map(str.strip, names))
    ]
    if not readings:
        raise DebiasError(f"{path} is empty. It needs a header, and a row for each example.")
    (one_cell, _), above, separator = min(readings)
    if one_cell:
        return _spaced(path, lines, options)
    try:
        return _below_header(path, _separated(path, lines, above, separator))
    except pd.errors.ParserError as error:
        raise DebiasError(
            f"Can't read {path}: {str(error).split('C error:')[-1].strip()}. Put double quotes "
            f"around any value that holds {separator!r}. Row {above + 1} was read as the header, "
            f"which must be within the first {columns.HEADER_WITHIN} rows."
        ) from error


def _separated(path: Path, lines: list[str], above: int, separator: str) -> pd.DataFrame:
    """Split the lines into cells, from the header on. `above` lines come before the header."""
    header, body = lines[above], lines[above + 1 :]

    def parsed(rows: str, quoting: Literal[0, 3]) -> pd.DataFrame:
        grid = pd.read_csv(
            io.StringIO("\n" * above + header + rows),  # a title may hold a stray quote
            sep=separator,
            skiprows=above,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            quoting=quoting,
        )
        return grid.set_axis(grid.index + above)

    # A row may end in more separators than the header does.
    if (stray := quotes.unclosed(separator, "".join(["\n" * above, header, *body]))) is None:
        grid = parsed(quotes.without_trailing(separator, "".join(body)), csv.QUOTE_MINIMAL)
        if (stray := quotes.swallowing(separator, grid)) is None:
            return grid
    if quotes.are_plain(separator, header, body):
        rows = "".join(line.rstrip(f"{separator}\n") + "\n" for line in body)
        return parsed(rows, csv.QUOTE_NONE)
    raise DebiasError(
        f"Row {stray + 1} of {path} has a cell that starts with a double quote, and the quote "
        "isn't closed where the cell ends. Remove the quote, or put the whole cell in double "
        'quotes and write each quote inside it twice, as in """Yes"", she said".'
    )


def _spaced(path: Path, lines: list[str], options: LoadOptions) -> Table:
    """Read a table separated by spaces. As in CelebA, the first column may have no name."""
    cells = {number: line.split() for number, line in enumerate(lines) if line.strip()}
    above = min(
        list(cells)[: columns.HEADER_WITHIN], key=lambda n: _unlike_header(cells[n], options)
    )
    width = len(cells[above])
    if all(len(row) == width + 1 for number, row in cells.items() if number > above):
        cells[above], width = ["path", *cells[above]], width + 1
    rows = {number: row for number, row in cells.items() if number >= above}
    if odd := next((number for number, row in rows.items() if len(row) != width), None):
        raise DebiasError(
            f"Row {odd + 1} of {path} has {len(rows[odd])} cells where the header has {width}. "
            "Complete the row, or save the table as CSV."
        )
    return _below_header(path, pd.DataFrame(list(rows.values()), index=list(rows)))


def _excel(path: Path, options: LoadOptions) -> Table:
    """Read the first sheet that has a header."""
    tables = pd.read_excel(path, None, engine="openpyxl", header=None, dtype=str, na_filter=False)
    grids = [_as_text(grid) for grid in tables.values() if not grid.empty]
    if not grids:
        return Table(path, pd.DataFrame())
    _, sheet, above = min(
        (_unlike_header(names, options), sheet, above)
        for sheet, grid in enumerate(grids)
        for above, names in enumerate(grid[: columns.HEADER_WITHIN].to_numpy().tolist())
    )
    return _below_header(path, grids[sheet][above:])


def _json(path: Path, options: LoadOptions) -> Table:
    """Read a file with one JSON object on each line, or with one list of objects."""
    lines = {
        number: line for number, line in enumerate(read_lines(path, options), 1) if line.strip()
    }
    text = "".join(lines.values())
    is_list = text.lstrip().startswith("[")
    if exports.is_fiftyone(text):
        rows, classes = exports.fiftyone_rows(json.loads(text))
        return Table(path, _as_text(rows), vocabularies={"label": classes})
    if is_list and '"annotations"' in text and all(map(label_studio.is_task, json.loads(text))):
        text = json.dumps([row for task in json.loads(text) for row in label_studio.rows_of(task)])
    if not is_list and (odd := [n for n, line in lines.items() if not _is_object(line)]):
        raise DebiasError(
            f"Line {odd[0]} of {path} isn't a whole JSON object. The file must have an object on "
            "each line, or be one list of objects."
        )
    rows = pd.read_json(io.StringIO(text), lines=not is_list, dtype=False, convert_axes=False)
    rows = rows.apply(lambda cells: cells.map(_as_json) if cells.dtype == object else cells)
    return Table(path, _as_text(rows.set_axis(range(1, len(rows) + 1) if is_list else list(lines))))


def _is_object(line: str) -> bool:
    return line.lstrip().startswith("{") and line.rstrip().endswith("}")


def _as_json(cell: object) -> object:
    """Write an object, or a list of them, as a CSV file would hold it."""
    first = cell[0] if isinstance(cell, list) and cell else cell
    return json.dumps(cell, ensure_ascii=False) if isinstance(first, dict) else cell


def _parquet(path: Path, options: LoadOptions) -> Table:
    rows, packed, vocabularies = read_parquet(path)
    return Table(path, _as_text(rows.set_axis(range(1, len(rows) + 1))), packed, vocabularies)


def _unlike_header(cells: Sequence[str], options: LoadOptions) -> tuple[bool, int]:
    """Return a sort key that is lowest for the row that looks most like a header.

    A header names the column of inputs and the column of labels. The first such row must win, since
    a cell further down may happen to hold a word such as "review".
    """
    names = [cell.strip().casefold() for cell in cells if cell.strip()]

    def lacks(given: str | None, tiers: Sequence[str]) -> bool:
        if given:
            return {given.casefold(), *as_listed(given.casefold())}.isdisjoint(names)
        return not columns.usual(names, tiers)

    inputs = *columns.PATHS, *columns.TEXTS, *map(" ".join, columns.PAIRS)
    outputs = map(bare, options.classes or ()) if options.multi_label else ()
    lacking = (
        lacks(options.path_column or options.text_column, inputs),
        lacks(options.label_column, (*columns.LABELS, " ".join(outputs))),
    )
    return len(names) < 2, len(lacking) if any(map(is_image, names)) else sum(lacking)


def _below_header(path: Path, grid: pd.DataFrame) -> Table:
    rows = _as_text(grid).set_axis(grid.index + 1)
    header = rows.iloc[0]
    is_header = (rows == header).all(axis=1)  # it repeats where files were concatenated
    return Table(path, rows[(rows != "").any(axis=1) & ~is_header].set_axis(list(header), axis=1))


def _as_text(rows: pd.DataFrame) -> pd.DataFrame:
    text = rows.astype(str).mask(rows.isna(), "")
    return text.apply(lambda column: column.str.strip()).rename(columns=lambda n: str(n).strip())


_READERS: dict[str, Callable[[Path, LoadOptions], Table]] = {
    ".xlsx": _excel,
    ".json": _json,
    ".jsonl": _json,
    ".ndjson": _json,
    ".parquet": _parquet,
    ".arrow": _parquet,
}

"""Finding texts in DATA: in the cells of a table, or in class folders of .txt files."""

import logging
from dataclasses import replace
from pathlib import Path

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions, as_listed
from debias_cli.base.spelling import bare
from debias_cli.base.text_files import GIVE_ENCODING, read_text
from debias_cli.data import columns
from debias_cli.data.input_files import InputFiles
from debias_cli.data.input_kind import InputKind
from debias_cli.data.table import Table

log = logging.getLogger(__name__)

SUFFIX = ".txt"
SPACES = 3
"""A cell with this many spaces counts as a sentence."""

Parts = tuple[str, ...]
"""One text, or the two of a pair."""


class Texts(InputKind):
    name = "texts"
    may_lie_in_cells = True
    may_show_subjects = False

    def holds(self, folder: Path, path: str) -> bool:
        return path.lower().endswith(SUFFIX)

    def located(self, table: Table, options: LoadOptions) -> Table:
        """Move the texts out of their columns, and leave a path such as `data.csv#12` for each."""
        if not (names := _text_columns(table, options)):
            return table
        paths = [f"{table.path.name}#{row}" for row in table.rows.index]
        cells = dict(zip(paths, zip(*map(table.column, names), strict=True), strict=True))
        rows = table.rows.drop(columns=names[1:]).assign(**{names[0]: paths})
        return replace(table, rows=rows, packed=(names[0], *table.packed), held=cells)


def read(files: InputFiles, row: int) -> Parts:
    """Return a row's text without the space around it, or raise an `UnreadableError`."""
    with files.blaming(path := files.paths[row]):
        parts = files.held.get(path) or (
            read_text(files.file(row), files.encoding, GIVE_ENCODING).strip(),
        )
        if not all(parts):
            raise ValueError("the text is empty")
        # JSON can spell half of an emoji, which no tokenizer takes.
        return tuple(part.encode(errors="replace").decode() for part in parts)


def _text_columns(table: Table, options: LoadOptions) -> list[str]:
    """Return the column of texts or the two of a pair, or none if the table lists .txt files."""
    if given := options.text_column:
        names = [table.spelt(name) for name in ([given] if table.has(given) else as_listed(given))]
        if len({*names}) < len(names) or len(names) > 2:
            raise DebiasError("--text-column takes one column, or two different ones for a pair.")
        return names
    spelt = {bare(name): name for name in table.names}
    if pair := next((pair for pair in columns.PAIRS if spelt.keys() >= {*pair}), None):
        names = [table.spelt(spelt[name]) for name in pair]
        log.info("The columns %s and %s are read as a pair of texts.", *names)
        return names
    if options.path_column:
        return []
    if found := columns.one(table, None, columns.TEXTS, "text"):
        _warn_of_other_texts(table, found)
        return [found]
    for name in columns.usual(table.names, columns.PATHS):
        if table.column(name).str.lower().str.endswith(SUFFIX).all():
            return []
    raise columns.absent(table, "texts", "text")


def _warn_of_other_texts(table: Table, chosen: str) -> None:
    """Warn if another column holds sentences too, since it may be the other half of a pair."""
    for name, cells in table.rows[: columns.SAMPLE].items():
        if name != chosen and (cells.str.count(" ") >= SPACES).mean() >= columns.MOSTLY:
            log.warning(
                "Only the column %s is read as the text, though %s holds texts too. If the model "
                "takes pairs, give both columns in its order, as in --text-column A,B.",
                *(chosen, name),
            )

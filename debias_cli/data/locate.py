"""Finds the file that a table's cell stands for: a path, a bare name, or an id."""

import filecmp
import logging
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from debias_cli.data.folders import entries, files_under, is_image, without_originals
from debias_cli.data.layouts import split_in
from debias_cli.errors import DebiasError, listed
from debias_cli.spelling import folded

log = logging.getLogger(__name__)

SEARCH_DEPTH = 4
TRIED = 50
"""Cells tried in a folder before it is ruled out."""

Names = dict[str, list[str]]


def locate(cells: list[str], splits: list[str], home: Path, only_here: bool) -> list[str]:
    """Paths from `home`. A cell that matches no file stays as it is.

    The cells start from one folder: `home`, one above it, or the working folder. Where none has
    them, they are looked for below `home`.
    """
    names = cache(_names_in)
    sample = cells[:: max(1, len(cells) // TRIED)]
    for base in [home] if only_here else [home, *home.parents[:2], Path.cwd()]:
        if any(_in_folder(base, cell, names) for cell in sample):
            paths = [_in_folder(base, cell, names) or cell for cell in cells]
            if base == home:
                return paths
            log.info("The images' paths start from %s.", base)
            prefix = Path(os.path.relpath(base, home)).as_posix()
            return [posixpath.join(prefix, path) for path in paths]
    below = _by_name(files_under(home, SEARCH_DEPTH)) if home.is_dir() else {}
    return [_below(home, cell, split, below) for cell, split in zip(cells, splits, strict=True)]


def _in_folder(base: Path, cell: str, names: Callable[[Path], Names]) -> str | None:
    if os.path.isfile(os.path.join(base, cell)):  # noqa: PTH113, PTH118 - no cell can make these raise
        return cell
    folder, name = posixpath.split(cell)
    found = [posixpath.join(folder, match) for match in names(base / folder).get(folded(name), [])]
    return _the_one(base, cell, found)


def _below(home: Path, cell: str, split: str, names: Names) -> str:
    folder, name = posixpath.split(posixpath.normpath(cell))
    found = [
        path
        for path in names.get(folded(name), [])
        if not folder or f"/{posixpath.dirname(path)}".lower().endswith(f"/{folder}".lower())
    ]
    of_split = [path for path in found if split_in(posixpath.dirname(path)) == split]
    return _the_one(home, cell, of_split or found) or cell


def _names_in(folder: Path) -> Names:
    is_folder = os.path.isdir(folder)  # noqa: PTH112 - no cell can make this raise
    return _by_name(entry.name for entry in entries(folder)) if is_folder else {}


def _by_name(paths: Iterable[str]) -> Names:
    """Each image under its name in lower case, with and without the extension."""
    names = defaultdict(list)
    for path in filter(is_image, paths):
        name = folded(posixpath.basename(path))
        names[name].append(path)
        names[name.rpartition(".")[0]].append(path)
    return names


def _the_one(base: Path, cell: str, found: list[str]) -> str | None:
    found = without_originals(found, posixpath.basename)
    if any(not filecmp.cmp(base / found[0], base / other, shallow=False) for other in found[1:]):
        raise DebiasError(
            f"{cell} could be any of {listed(found, most=5)}, under {base}. Give the right folder "
            "with --images, or write the whole path in the table."
        )
    return found[0] if found else None

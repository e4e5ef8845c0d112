"""Finding the file that a table's cell refers to by a path, a bare name or an id."""

import filecmp
import logging
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.spelling import folded
from debias_cli.data import label_studio
from debias_cli.data.file_kinds import is_image
from debias_cli.data.folders import entries, files_under, without_originals
from debias_cli.data.layouts import split_in

log = logging.getLogger(__name__)

SEARCH_DEPTH = 4
TRIED = 50
"""About how many cells are tried in a folder before that folder is ruled out."""
WHOLE_PATH = re.compile("/|[A-Za-z]:/")

Names = dict[str, list[str]]


def locate(cells: list[str], splits: list[str], home: Path, only_here: bool) -> list[str]:
    """Return each cell's file as a path relative to `home`, or the cell itself if none matches.

    All the cells must be relative to one folder: `home`, one of the two folders above it, or the
    working directory. If none of those has the files, they are searched for below `home`. That
    search also finds files that are listed by their paths on another machine or a server.
    """
    names = cache(_names_in)
    sample = cells[:: max(1, len(cells) // TRIED)]
    for base in [home] if only_here else [home, *home.parents[:2], Path.cwd()]:
        if any(_in_folder(base, cell, names) for cell in sample):
            paths = [_in_folder(base, cell, names) or cell for cell in cells]
            if base == home:
                return paths
            log.info("The image paths are read as relative to %s.", base)
            prefix = Path(os.path.relpath(base, home)).as_posix()
            return [posixpath.join(prefix, path) for path in paths]
    below = _by_name(files_under(home, SEARCH_DEPTH)) if home.is_dir() else {}
    for name, paths in list(below.items()):
        below.setdefault(label_studio.as_uploaded(name), paths)
    tails = _as_found_here([label_studio.file_path(cell) for cell in cells], below, only_here)
    return [
        _below(home, tail, split, below) or cell
        for cell, tail, split in zip(cells, tails, splits, strict=True)
    ]


def _as_found_here(cells: list[str], names: Names, is_their_folder: bool) -> list[str]:
    """Shorten absolute paths from another machine to the endings that match the files here.

    Every path loses the same number of leading folders, and as few as possible, so that a missing
    `cat/1.png` is never matched to `dog/1.png`. A bare name matches a file in a subfolder only if
    the user named the images' folder (`is_their_folder`), since subfolders may hold masks or
    thumbnails.
    """

    def is_here(parts: list[str], lost: int) -> bool:
        found = _ending_in("/".join(parts[lost:]), names, split_in("/".join(parts[-3:-1])))
        return any(is_their_folder or len(parts[lost:]) > 1 or "/" not in path for path in found)

    whole = [cell for cell in cells if WHOLE_PATH.match(cell)]
    sample = [cell.split("/") for cell in whole[:: max(1, len(whole) // TRIED)]]
    counts = range(1, max(map(len, sample), default=0))
    lost = next((count for count in counts if any(is_here(parts, count) for parts in sample)), 0)
    tails = []
    for cell in cells:
        if name := label_studio.uploaded_name(cell):
            tails.append(name if folded(name) in names else label_studio.original_name(name))
        else:
            tails.append(cell.split("/", lost)[-1] if WHOLE_PATH.match(cell) else cell)
    return tails


def _in_folder(base: Path, cell: str, names: Callable[[Path], Names]) -> str | None:
    if os.path.isfile(os.path.join(base, cell)):  # noqa: PTH113, PTH118 - no cell can make these raise
        return cell
    folder, name = posixpath.split(cell)
    found = [posixpath.join(folder, match) for match in names(base / folder).get(folded(name), [])]
    return _the_one(base, cell, found)


def _below(home: Path, cell: str, split: str, names: Names) -> str | None:
    found = _ending_in(cell, names)
    of_split = [path for path in found if split_in(posixpath.dirname(path)) == split]
    return _the_one(home, cell, of_split or found)


def _ending_in(tail: str, names: Names, split: str | None = None) -> list[str]:
    """List the images whose paths end in `tail`, except those in another split's folder."""
    folder, name = posixpath.split(posixpath.normpath(tail))
    return [
        path
        for path in names.get(folded(name), [])
        if not folder or f"/{posixpath.dirname(path)}".lower().endswith(f"/{folder}".lower())
        if not split or split_in(posixpath.dirname(path)) in (split, None)
    ]


def _names_in(folder: Path) -> Names:
    is_folder = os.path.isdir(folder)  # noqa: PTH112 - no cell can make this raise
    return _by_name(entry.name for entry in entries(folder)) if is_folder else {}


def _by_name(paths: Iterable[str]) -> Names:
    """Index the images by their names in lower case, both with and without the extension."""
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
            f"{cell} matches several files under {base}: {listed(found, most=5)}. Give the right "
            "folder with --images, or write the full path in the table."
        )
    return found[0] if found else None

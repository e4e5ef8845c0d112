"""Images on disk, and a folder of class folders as a table."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

import pandas as pd

from debias_cli.data.table import Table
from debias_cli.errors import DebiasError, listed

log = logging.getLogger(__name__)

IMAGE_NAME = re.compile(
    r".+\.(a?png|avif|bmp|gif|jfif|jp2|jpe?g|jpe|p[bgnp]m|tga|tiff?|webp)", re.I
)
LITTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir")
DEEPEST = 32


def is_image(name: str) -> bool:
    return bool(IMAGE_NAME.fullmatch(name))


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """In order of name, less what is hidden or was left by a file manager."""
    try:
        with os.scandir(folder) as found:
            kept = [e for e in found if not e.name.startswith(".") and e.name.lower() not in LITTER]
    except OSError as error:
        raise DebiasError(f"Can't list {folder}: {error.strerror}. Check the folder.") from error
    return sorted(kept, key=lambda entry: entry.name)


def files_under(folder: Path, depth: int = DEEPEST, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Paths from the folder. Links are followed, unless back to a folder that they lie in."""
    here = folder.resolve()
    if any(visited.is_relative_to(here) for visited in above):
        return
    for entry in entries(folder):
        if not os.path.isdir(entry):  # noqa: PTH112 - a Path for each of millions of files is slow
            yield entry.name
        elif depth:
            inner = files_under(folder / entry.name, depth - 1, (*above, here))
            yield from (f"{entry.name}/{path}" for path in inner)


def image_folders(folder: Path) -> list[Path]:
    """The subfolders that hold an image, at any depth."""
    folders = (folder / entry.name for entry in entries(folder) if entry.is_dir())
    return [inner for inner in folders if any(map(is_image, files_under(inner)))]


def class_folders(folder: Path) -> Table:
    """An image's class is the outermost folder that it is in. Loose images have none."""
    paths, others = [], []
    for path in files_under(folder):
        if is_image(path):
            paths.append(path)
        elif "/" in path:
            others.append(PurePath(path).suffix or path)
    if undecodable := [path for path in paths if re.search("[\ud800-\udfff]", path)]:
        raise DebiasError(
            f"In {folder}, these names aren't UTF-8: {listed(map(ascii, undecodable), most=5)}. "
            "Rename them; convmv does so in bulk."
        )
    if others:
        log.info(
            "Left out %s files in %s that aren't images: %s.",
            *(f"{len(others):,}", folder, listed(sorted(set(others)), most=5)),
        )
    labels = [path.split("/")[0] if "/" in path else "" for path in paths]
    return Table(folder, pd.DataFrame({"path": paths, "label": labels}, dtype=object))

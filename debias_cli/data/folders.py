"""Listing images on disk, and reading a folder of class folders as a table."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath

import pandas as pd

from debias_cli.base.errors import DebiasError, listed
from debias_cli.data.file_kinds import IMAGE_NAME, UNDECODED
from debias_cli.data.input_kind import InputKind
from debias_cli.data.table import Table

log = logging.getLogger(__name__)

LITTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir")
DEEPEST = 100


def without_originals(paths: list[str], key: Callable[[str], str] = str) -> list[str]:
    """Drop each DICOM or HEIC file that has a converted copy, whose path has the same `key`."""
    stems = {key(path.rpartition(".")[0]) for path in paths if IMAGE_NAME.fullmatch(path)}
    return [
        path
        for path in paths
        if IMAGE_NAME.fullmatch(path) or not {key(path), key(path.rpartition(".")[0])} & stems
    ]


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """List a folder in order of name, without hidden entries or a file manager's own files."""
    try:
        with os.scandir(folder) as found:
            kept = [e for e in found if not e.name.startswith(".") and e.name.lower() not in LITTER]
    except OSError as error:
        raise DebiasError(f"Can't list {folder}: {error.strerror}. Check the folder.") from error
    return sorted(kept, key=lambda entry: entry.name)


def files_under(
    folder: Path, depth: int | None = None, above: tuple[Path, ...] = ()
) -> Iterator[str]:
    """Yield the relative path of each file under `folder`, following links unless they loop."""
    if len(above) > DEEPEST:
        raise DebiasError(
            f"{above[0]} has folders nested more than {DEEPEST} deep. Move the images into "
            "shallower folders."
        )
    here = folder.resolve()
    if any(visited.is_relative_to(here) for visited in above):
        return
    for entry in entries(folder):
        if not os.path.isdir(entry):  # noqa: PTH112 - a Path for each of millions of files is slow
            yield entry.name
        elif depth is None or len(above) < depth:
            inner = files_under(folder / entry.name, depth, (*above, here))
            yield from (f"{entry.name}/{path}" for path in inner)


def input_folders(folder: Path, kind: InputKind) -> list[Path]:
    """Return the subfolders that hold an input, at any depth."""
    folders = (folder / entry.name for entry in entries(folder) if entry.is_dir())
    return [inner for inner in folders if any(kind.holds(inner, p) for p in files_under(inner))]


def undecoded(paths: Iterable[str]) -> str:
    """Return a phrase that counts the images in unsupported formats, or "" if there are none."""
    found = [path for path in paths if UNDECODED.fullmatch(path)]
    kinds = listed(sorted({PurePath(path).suffix.lower() for path in found}))
    heic = " without pip install 'debias-cli[heic]'" * (".hei" in kinds)
    phrase = f"{len(found):,} images of a format that debias doesn't read ({kinds}){heic}"
    return phrase * bool(found)


def class_folders(folder: Path, kind: InputKind) -> Table:
    """Return a table that labels each image with its top-level folder, or "" if it is in none."""
    paths, others = [], []
    for path in files_under(folder):
        if kind.holds(folder, path):
            paths.append(path)
        elif "/" in path:
            others.append(path)
    if undecodable := [path for path in paths if re.search("[\ud800-\udfff]", path)]:
        raise DebiasError(
            f"In {folder}, these file names aren't valid UTF-8: "
            f"{listed(map(ascii, undecodable), most=5)}. Rename the files. The convmv program can "
            "convert many names at once."
        )
    # If most of a class's files are in an unsupported format, keep them so that they are reported
    # as unreadable. Otherwise the class would vanish, or be scored on the few files that remain.
    unread = [*filter(UNDECODED.fullmatch, others)]
    lost = Counter(map(_class_of, unread)) - Counter(map(_class_of, paths))
    kept = {path for path in unread if _class_of(path) in lost}
    paths, others = [*paths, *sorted(kept)], [path for path in others if path not in kept]
    if images := undecoded(others):
        log.warning("Left out %s in %s. Convert them to PNG or JPEG.", images, folder)
    if others := [PurePath(p).suffix or p for p in others if not UNDECODED.fullmatch(p)]:
        log.info(
            "Left out %s files in %s that aren't %s: %s.",
            *(f"{len(others):,}", folder, kind.name, listed(sorted(set(others)), most=5)),
        )
    paths = without_originals(paths)
    labels = [*map(_class_of, paths)]
    return Table(folder, pd.DataFrame({"path": paths, "label": labels}, dtype=object))


def _class_of(path: str) -> str:
    return path.split("/")[0] if "/" in path else ""

"""Folders and paths as a report may show them: relative, and without a subject's name."""

import os
import posixpath
import re
from pathlib import Path

import numpy as np
import pandas as pd

from debias_cli.data.manifest import TRAIN, Manifest

PERSONAL = re.compile(
    r"\w\^\w|(?<![a-z])(patient|subject|participant|(sub|case|pat|pt|mrn)[-_ ]?\d)", re.IGNORECASE
)
"""Matches a person's name as DICOM spells it, or a name such as patient12 or sub-01."""
MOST_PLACES = 12
"""With more folders than this, they are more likely to be one per subject than one per site."""


def shown_path(manifest: Manifest, row: int) -> str:
    """Return an image's relative path, or its row number if the path may identify a subject."""
    path, originals = manifest.paths[row], manifest.originals
    if originals is None:
        return path
    files = originals.files
    file = Path(os.path.normpath(files.root / path))
    shown = (
        file.relative_to(files.root).as_posix() if file.is_relative_to(files.root) else file.name
    )
    has_subject = files.subjects is not None and files.subjects[row] != ""
    return f"row {row + 2} of samples.csv" if has_subject or PERSONAL.search(shown) else shown


def shown_folders(folders: pd.Series, rows: np.ndarray, manifest: Manifest) -> pd.Series:
    """Return a name for each row's folder that is safe to show in a shared report.

    Any part of a path that only one subject has is dropped. If the subjects aren't known, a folder
    that could belong to one subject gets a number instead of its name. That applies if there are
    many folders, or if only one split uses the folder.
    """
    names = manifest.subject_names
    are_known = names is not None and bool((names != "").any())
    dropped = {"", ".", "..", *(_parts_of_one_subject(manifest) if are_known else ())}
    outside = [name for name in folders.unique() if name.startswith(("/", "../"))]
    above = posixpath.commonpath([name.lstrip("/") for name in outside] or [""])

    def shortened(name: str) -> str:
        name = name.lstrip("/").removeprefix(above) if name in outside else name
        return "/".join(part for part in name.split("/") if part not in dropped) or "."

    folders = folders.map({name: shortened(name) for name in folders.unique()})
    splits = pd.Series(manifest.splits[rows] == TRAIN, folders.index).groupby(folders, sort=False)
    shown = {}
    for number, (name, count) in enumerate(splits.nunique().items(), 1):
        is_place = are_known or (count > 1 and splits.ngroups <= MOST_PLACES)
        is_safe = name == "." or (is_place and not PERSONAL.search(str(name)))
        shown[name] = name if is_safe else f"folder {number}"
    return folders.map(shown)


def _parts_of_one_subject(manifest: Manifest) -> set[str]:
    folders = [posixpath.dirname(path) for path in manifest.paths]
    pairs = pd.DataFrame({"part": folders, "subject": manifest.subject_of_rows()}).drop_duplicates()
    parts = pairs.assign(part=pairs["part"].str.split("/")).explode("part")
    subjects = parts.groupby("part")["subject"].nunique()
    return set(subjects.index[subjects == 1])

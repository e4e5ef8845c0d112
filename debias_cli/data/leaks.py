"""One image, or one subject, in two splits. Either flatters every score."""

from collections.abc import Iterator
from shlex import quote

import pandas as pd

from debias_cli.data import dicom
from debias_cli.data.from_dataset import DatasetInputs
from debias_cli.data.images import ImageFiles
from debias_cli.data.listing import PATIENT, Listing, Source
from debias_cli.data.manifest import TEST, TRAIN, VAL, Manifest
from debias_cli.data.screening import copies
from debias_cli.errors import listed
from debias_cli.runtime import Progress

SPLITS, EXAMPLES = (TRAIN, VAL, TEST), 3


def in_files(
    source: Source, listing: Listing, progress: Progress, held_out: Manifest | None = None
) -> list[str]:
    """Rows outside `listing` are compared too, and never decoded. `held_out` is the listing with
    the validation split that was made of it."""
    rows = listing.rows[["path", "split", "subject", "column"]]
    others = sorted(source.splits & {*SPLITS} - {*rows["split"]})
    rows = rows.assign(split=held_out.by_image().splits) if held_out else rows
    more = [part for split in others for part in source.unchecked(split)]
    rows = pd.concat([rows, *more], ignore_index=True)
    if rows["split"].nunique() < 2:
        return []
    files = ImageFiles(source.root, rows["path"].tolist())
    if more and (listing.rows["column"] == PATIENT).all():
        rest = rows.index[len(listing.rows) :]
        found = [dicom.patient(files.file(row)) for row in rest]
        rows.loc[rest] = rows.loc[rest].assign(subject=found, column=PATIENT)
    sets = copies(files, progress, rows["split"].tolist())
    firsts = pd.Series({row: same[0] for same in sets for row in same}, dtype=object)
    return [*_images(rows.assign(image=firsts)), *of_subjects(rows, held_out is not None)]


def in_datasets(manifest: Manifest, subjects: pd.Series | None) -> list[str]:
    assert isinstance(manifest.inputs, DatasetInputs)
    rows = pd.DataFrame({"path": manifest.paths, "split": manifest.splits})
    found = list(_images(rows.assign(image=list(manifest.inputs.copies))))
    if subjects is not None:
        found += of_subjects(rows.assign(subject=subjects, column=str(subjects.name)), False)
    return found


def _images(rows: pd.DataFrame) -> Iterator[str]:
    if len(leaked := _in_several(rows, "image")):
        yield (
            f"{leaked['image'].nunique():,} duplicate images are in more than one split "
            f"({_splits(leaked)}), which flatters the scores: {_examples(leaked, 'image', ' = ')}."
        )


def of_subjects(rows: pd.DataFrame, held_out: bool) -> Iterator[str]:
    """It quotes no subject, since reports hold it."""
    known = rows[rows["subject"] != ""]
    if len(leaked := _in_several(known, "subject")):
        column, fix = leaked["column"].iloc[0], "Put all of a subject's rows in one split."
        if held_out and len(_in_several(leaked[leaked["split"] != TEST], "subject")):
            fix = f"--subject-column {quote(column)} keeps each on one side of the held-out split."
        yield (
            f"{leaked['subject'].nunique():,} of the {known['subject'].nunique():,} subjects in "
            f"the column {column} are in more than one split ({_splits(leaked)}), which flatters "
            f"the scores: {_examples(leaked, 'subject', ' with ')}. {fix}"
        )


def _in_several(rows: pd.DataFrame, key: str) -> pd.DataFrame:
    """For each value of `key` that spans splits, one row from each."""
    firsts = rows[rows["split"].isin(SPLITS)].dropna(subset=key).drop_duplicates([key, "split"])
    return firsts[firsts.duplicated(key, keep=False)]


def _splits(rows: pd.DataFrame) -> str:
    return ", ".join(split for split in SPLITS if (rows["split"] == split).any())


def _examples(rows: pd.DataFrame, key: str, joint: str) -> str:
    cited = rows["path"] + " (" + rows["split"] + ")"
    return listed(cited.groupby(rows[key], sort=False).agg(joint.join), EXAMPLES)

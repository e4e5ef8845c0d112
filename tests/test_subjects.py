"""Every manifest knows its rows' subjects, and no audit takes a subject for an attribute."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import COLUMNS, ok
from torch.utils.data import TensorDataset

from debias_cli.data.from_dataset import read_datasets
from debias_cli.data.listing import Source
from debias_cli.inputs import manifest_of, open_checkpoint
from debias_cli.options.loading import LoadOptions
from debias_cli.run.folder import RunFolder
from debias_cli.run.workspace import Workspace


@pytest.mark.parametrize(
    ("column", "given"), [("Patient ID", None), ("participant", None), ("who", "who")]
)
def test_subjects_are_known_when_first_read_and_in_a_later_stage(bed, tmp_path, column, given):
    names = {row[0]: "" if n < 5 else f"{row[2]}{n % 4}" for n, row in enumerate(bed.rows)}
    rows = [[*row, names[row[0]]] for row in bed.rows]
    data = bed.variant(tmp_path / "t.csv", rows, [*COLUMNS, column])
    options = LoadOptions(images=data[2], subject_column=given)
    source = Source.open(data[0], options)
    checkpoint = open_checkpoint(bed.model, data[0], options, lambda *_: None)
    named = ["--subject-column", given] if given else []
    ok("embed", bed.model, *data, *named, "--out", tmp_path / "run", "--device", "cpu")
    later = Workspace(RunFolder.open(tmp_path / "run")).manifest
    for manifest in (manifest_of(source.listing(["test"]), checkpoint), later):
        expected = pd.Series([names[path] or path for path in manifest.paths]).factorize()[0]
        assert manifest.subject_of_rows().tolist() == expected.tolist()
    assert source.parts[0].other_columns() == ["place"]


def test_no_column_that_identifies_people_is_offered_to_the_audit(bed, tmp_path):
    header = [*COLUMNS, "patient_id", "Patient Name", "MRN", "Patient Sex"]
    data = bed.variant(tmp_path / "t.csv", [[*row, *"abcd"] for row in bed.rows], header)
    assert Source.open(data[0], LoadOptions()).parts[0].other_columns() == ["place", "Patient Sex"]


def test_a_yes_or_no_for_a_person_in_the_picture_is_no_subject(tmp_path):
    (tmp_path / "t.csv").write_text("path,person,dog\na,1,0\nb,1,1\nc,0,1\n")
    source = Source.open(tmp_path / "t.csv", LoadOptions(multi_label=True))
    assert source.listing(source.splits).rows["subject"].tolist() == [""] * 3
    assert source.parts[0].other_columns() == ["person", "dog"]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [({}, [0, 1, 2, 3]), ({"patient": ["a", None, "A", None]}, [0, 1, 0, 2])],
)
def test_the_answers_of_one_image_share_its_subject(attributes, expected):
    dataset = TensorDataset(torch.rand(4, 2), torch.eye(2).repeat(2, 1))
    options = LoadOptions(multi_label=True)
    manifest = read_datasets({"all": dataset}, ["a", "b"], None, options, attributes)
    assert manifest.subject_of_rows().tolist() == np.repeat(expected, 2).tolist()
    assert manifest.by_image().subject_of_rows().tolist() == expected

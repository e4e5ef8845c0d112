"""One subject, or one image, in two splits."""

import numpy as np
import pandas as pd
import pytest
from support import COLUMNS, QUICK, evaluation, mlp, ok, points, refused, report, write_table

import debias_cli
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.runtime import silent
from debias_cli.data import leaks
from debias_cli.data.groups.probe import Folds
from debias_cli.data.listing import Source
from debias_cli.data.modality import Modality
from debias_cli.training.job import TrainingJob


def with_subjects(bed, path, name, keep=("train", "val", "test")):
    rows = [[*row, f"P{n % 10}"] for n, row in enumerate(r for r in bed.rows if r[2] in keep)]
    return bed.variant(path, rows, [*COLUMNS, name])


@pytest.mark.parametrize("column", ["patient_id", "Subject"])
def test_a_subject_in_several_splits_is_said_in_every_report(bed, tmp_path, column):
    data, run = with_subjects(bed, tmp_path / "t.csv", column), tmp_path / "run"
    splits = pd.read_csv(data[0]).groupby(column)["split"].nunique()
    said = f"{(splits > 1).sum()} of the 10 subjects in the column {column} are in more than one"
    assert said in ok("run", bed.model, *data, "--out", run, "--method", "probe", *QUICK).stderr
    ok("report", run)
    assert said in (run / "report.html").read_text()
    assert said in report(run)["warnings"][0]
    assert said in evaluation(bed.model, *data)["warnings"][0]
    assert said in ok("inspect", bed.model, *data).stderr


@pytest.mark.parametrize(
    ("column", "option"), [("subject", ()), ("who", ("--subject-column", "Who"))]
)
def test_a_subject_stays_on_one_side_of_the_held_out_split(bed, tmp_path, column, option):
    data = with_subjects(bed, tmp_path / "t.csv", column, ["train"])
    embed = ("embed", bed.model, *data, "--out", tmp_path / "run")
    assert "subjects in the column" not in ok(*embed, *option).stderr
    joined = pd.read_csv(tmp_path / "run/samples.csv").assign(who=pd.read_csv(data[0])[column])
    assert joined.groupby("who")["split"].nunique().max() == 1
    assert set(joined["split"]) == {"train", "val"}
    assert "No column 'donor'" in refused(*embed, "--subject-column", "donor")


def test_a_subject_that_is_the_class_does_not_decide_the_held_out_split(bed, tmp_path):
    rows = [[*row, row[1]] for row in bed.rows if row[2] == "train"]
    data = bed.variant(tmp_path / "t.csv", rows, [*COLUMNS, "subject"])
    ok("embed", bed.model, *data, "--out", tmp_path / "run")
    assert pd.read_csv(tmp_path / "run/samples.csv").groupby("label")["split"].nunique().min() == 2


def test_folds_keep_a_subject_together_too(tmp_path, monkeypatch):
    who, held, folds = np.arange(120) // 5, [], TrainingJob._folds

    def watched(*arguments):
        for task_set, scored in folds(*arguments):
            held.append((set(who[task_set.rows]), set(who[80:][scored])))
            yield task_set, scored

    monkeypatch.setattr(TrainingJob, "_folds", watched)
    given = {"val": points(40, 1)[0], "attributes": {"who": who}, "subject_column": "who"}
    given |= {"methods": "dfr", "finetune_steps": 2, "report": False, "keep_class_order": True}
    assert not debias_cli.repair(mlp(), points(80, 0)[0], tmp_path, **given).warnings
    assert len(held) == 6
    assert not any(learned & scored for learned, scored in held)
    numbers = Folds.of(np.arange(120) % 2, np.arange(120), np.random.default_rng(0), who).numbers
    assert pd.Series(numbers).groupby(who).nunique().max() == 1


def test_datasets_that_overlap_get_a_warning(tmp_path, caplog):
    data = points(20, 0)[0]
    debias_cli.embed(mlp(), data, tmp_path, val=data, keep_class_order=True)
    assert "20 duplicate examples" in caplog.text
    assert "item 0 (train) = item 20 (val)" in caplog.text


def test_rows_whose_image_or_subject_is_in_training_are_marked(bed, tmp_path):
    images = [row[0] for row in bed.rows]
    rows = [
        [images[0], "coat", "train", "ann"],
        [images[1], "shirt", "train", ""],
        [images[1], "shirt", "test", "bob"],  # the image is in training
        [images[2], "coat", "test", "Ann"],  # the subject is in training
        [images[3], "coat", "test", ""],
        [images[4], "coat", "test", "cy"],
        [images[4], "coat", "val", "cy"],  # a leak, but not from training
    ]
    table = write_table(tmp_path / "t.csv", rows, ["path", "label", "split", "patient"])
    source = Source.open(table, LoadOptions(images=bed.table.parent))
    tested = leaks.in_files(source, source.listing(["test"]), Modality(), silent)
    assert tested.seen_in_training.tolist() == [True, True, False, False]
    assert len(tested.warnings) == 2
    assert not any(".png" in warning for warning in tested.warnings)
    every = leaks.in_files(source, source.listing(source.splits), Modality(), silent)
    assert np.flatnonzero(every.seen_in_training).tolist() == [0, 1, 2, 3]

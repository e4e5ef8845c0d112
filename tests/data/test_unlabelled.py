"""Rows with no label are counted and left out, and never become a class."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import AS_STORED, answered, embedded, ok, reads_red

import debias_cli
from debias_cli import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.data.listing import Source
from debias_cli.data.text.reading import Texts

UNNAMED = {name: value for name, value in AS_STORED.items() if name != "classes"}


def labels_in(data, classes, **options):
    source = Source.open(data, LoadOptions(classes=[*classes], **options), Texts())
    return source.listing(source.splits).rows["label"].tolist()


def table(path, labels, column="label"):
    rows = pd.DataFrame({"text": "fine", column: labels})
    (rows.to_excel if path.suffix == ".xlsx" else rows.to_csv)(path, index=False)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("mark", ["", "-1", "-1.0", "-", "?", "#N/A", "#REF!", "NA", "Unlabeled"])
def test_a_row_with_no_label_is_counted_and_left_out(tmp_path, caplog, mark, suffix):
    data = table(tmp_path / f"t{suffix}", ["a", mark, "b", mark], "gold_label")
    assert labels_in(data, "abc") == ["a", "b"]
    assert "Left out 2 of the 4 examples" in caplog.text
    assert "The first is in row 3" in caplog.text


@pytest.mark.parametrize(
    ("labels", "classes", "kept"),
    [
        ("-1 0 1", "01", "0 1"),
        ("-1 0 1", "012", "-1 0 1"),
        ("-1 0 1", "abc", "-1 0 1"),
        ("-1 0 1 2", "012", "0 1 2"),
        ("-1 1", "ab", "-1 1"),
        ("+ -", "01", "+ -"),
        ("NA EU -", ["EU", "NA", "SA"], "NA EU"),
    ],
)
def test_a_doubtful_label_is_a_class_if_the_model_has_an_output_for_it(
    tmp_path, labels, classes, kept
):
    assert labels_in(table(tmp_path / "t.csv", labels.split()), classes) == kept.split()


def test_a_class_label_of_minus_one_is_no_label(tmp_path):
    features = {"info": {"features": {"label": {"names": ["a", "b"]}}}}
    rows = {"text": ["x", "y", "z"], "label": [1, -1, 1]}
    pq.write_table(
        pa.table(rows, metadata={"huggingface": json.dumps(features)}), tmp_path / "t.parquet"
    )
    assert labels_in(tmp_path / "t.parquet", "01") == ["b", "b"]


@pytest.mark.parametrize("name", ["unsup", "unlabelled_texts"])
@pytest.mark.parametrize("classes", ["01", ["neg", "pos"]])
def test_a_folder_of_unlabelled_texts_is_no_class(tmp_path, caplog, name, classes):
    for folder in ("neg", "pos", name):
        (tmp_path / "train" / folder).mkdir(parents=True)
        (tmp_path / "train" / folder / "0.txt").write_text("fine")
    assert labels_in(tmp_path, classes) == ["neg", "pos"]
    assert f"The first is {name}/0.txt" in caplog.text


@pytest.mark.parametrize(
    ("content", "multi_label"),
    [
        ("text,a,b\n" + "x,1,0\ny,0,1\n" * 3 + "z,#N/A,#N/A", False),
        ("text,a,b\n" + "x,1,0\ny,1,1\n" * 3 + "z,-1,-1", True),
        ("text,labels\n" + "x,a\ny,\n" * 3 + "z,#N/A", True),
    ],
)
def test_a_row_with_no_answer_at_all_is_left_out(tmp_path, caplog, content, multi_label):
    (tmp_path / "t.csv").write_text(content)
    assert len(labels_in(tmp_path / "t.csv", "ab", multi_label=multi_label)) == 6
    assert "Left out 1 of the 7" in caplog.text


@pytest.mark.parametrize("options", [AS_STORED, UNNAMED])
def test_hidden_labels_pass_no_gate(tmp_path, options):
    data = answered(tmp_path, [(30, "test", "-1", "a", "x")])
    with pytest.raises(DebiasError, match="have no labels"):
        debias_cli.evaluate(reads_red(), data, gates={"min-accuracy": 0.5}, **options)


def test_hidden_answers_are_not_read_as_no(tmp_path):
    (tmp_path / "t.csv").write_text("text,a,b\nx,-1,-1\ny,-1,-1")
    with pytest.raises(DebiasError, match="have no labels"):
        labels_in(tmp_path / "t.csv", "ab", multi_label=True)


@pytest.mark.parametrize("has_column", [True, False])
def test_hidden_test_labels_leave_the_other_splits_usable(tmp_path, has_column):
    blocks = [(4, split, n, "ab"[n], "x") for split in ("train", "val") for n in (0, 1)]
    rows = pd.read_csv(data := answered(tmp_path, [*blocks, (5, "test", -1, "a", "x")]))
    data.unlink()
    for split, part in rows.groupby("split"):
        kept = ["path", "label"] if has_column or split != "test" else ["path", "place"]
        part[kept].to_csv(tmp_path / f"{split}.csv", index=False)
    with pytest.raises(DebiasError, match=r"test examples .* have no labels.*train, val.*--split"):
        debias_cli.evaluate(reads_red(), tmp_path, **UNNAMED)
    assert debias_cli.evaluate(reads_red(), tmp_path, split="all", **UNNAMED).samples == 16


def test_later_stages_leave_out_the_same_rows(bed, tmp_path):
    rows = [[path, "-1" if path == "images/0.png" else y, *more] for path, y, *more in bed.rows]
    samples, _ = embedded(tmp_path / "run", bed.model, *bed.variant(tmp_path / "t.csv", rows))
    assert len(samples) == 63
    ok("cluster", tmp_path / "run")
    ok("taskset", tmp_path / "run", "--method", "dfr", "--group", "place")

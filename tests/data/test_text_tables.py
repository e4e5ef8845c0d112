"""Tables of texts as data sets and annotation tools write them."""

import json

import pandas as pd
import pyarrow as pa
import pytest

from debias_cli import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.data.listing import Source
from debias_cli.data.text.reading import Texts

SEVERAL = {"multi_label": True, "classes": ["a", "b"]}


def read(path, content=None, **options):
    if content is not None:
        path.write_text(content, encoding="utf-8")
    source = Source.open(path, LoadOptions.of(options), Texts())
    return source.listing(source.splits)


def rows_of(listing):
    return [[*listing.held[path], label] for path, label in listing.rows[["path", "label"]].values]


def with_stray_quote(later):
    rows = [[f"text {number}", "ab"[number % 2]] for number in range(20)]
    rows[3][0], rows[15][0] = '"text 3', later
    return rows


LATER = ['a 12" plate', 'a plate of 12"', '"another', '"Good" he said', "no other quote"]


@pytest.mark.parametrize("later", LATER)
@pytest.mark.parametrize("form", ["{0},{1}", "{1};{0}", "{0}\t{1}", "{0}\t{1}\t"])
def test_a_stray_quote_is_a_character_if_each_line_is_a_row(tmp_path, form, later):
    rows = with_stray_quote(later)
    lines = [form.format("text", "label").strip(), *(form.format(*row) for row in rows)]
    assert rows_of(read(tmp_path / "t.csv", "\n".join(lines))) == rows


@pytest.mark.parametrize("later", LATER)
@pytest.mark.parametrize("separator", ",\t")
def test_a_stray_quote_among_quoted_cells_is_refused_with_its_row(tmp_path, separator, later):
    rows = [["text", "label"], ['"two\nlines"', "a"], *with_stray_quote(later)]
    with pytest.raises(DebiasError, match=r"Row 7 of .* starts with a double quote"):
        read(tmp_path / "t.csv", "A title\n" + "\n".join(map(separator.join, rows)))


def test_a_text_with_a_comma_in_each_line_is_one_text(tmp_path):
    rows = [["Roses are red, dear\nviolets are blue, dear\nthe end", "a"], ["x", "b"]]
    content = pd.DataFrame(rows, columns=["text", "label"]).to_csv(index=False)
    assert rows_of(read(tmp_path / "t.csv", content)) == rows


@pytest.mark.parametrize("cell", ["review", "name", "Give your address, name, class, and age."])
@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    ("labels", "options"), [({"label": "y"}, {}), ({"a": "y", "b": "n"}, SEVERAL)]
)
def test_no_text_is_taken_for_the_header(tmp_path, cell, separator, labels, options):
    rows = pd.DataFrame({"premise": ["x", cell, "z"], "hypothesis": "fine", **labels})
    listing = read(tmp_path / "t.csv", rows.to_csv(index=False, sep=separator), **options)
    assert [row[0] for row in rows_of(listing)] == ["x", cell, "z"]


@pytest.mark.parametrize(
    "names",
    ["question,sentence", "question,passage", "sentence_A,sentence_B", "#1 String,#2 String"],
)
def test_a_pair_is_read_whole(tmp_path, names):
    assert rows_of(read(tmp_path / "t.csv", f"index,{names},label\n0,x,y,a")) == [["x", "y", "a"]]


def test_a_second_column_of_sentences_is_named(tmp_path, caplog):
    read(tmp_path / "t.csv", "title,content,label\nWhat a fine meal,It was,a")
    assert "though title holds texts too" in caplog.text


def files(folder, names):
    for name in names:
        rows = pd.DataFrame({"text": [name], "note" if "notes" in name else "label": "a"})
        if name.endswith(".jsonl"):
            rows.to_json(folder / name, orient="records", lines=True)
        else:
            rows.to_csv(folder / name, index=False)


@pytest.mark.parametrize(
    ("splits", "left_out"),
    [
        ({"dev_matched.csv": "val", "dev_mismatched.csv": "val", "train.csv": "train"}, []),
        ({"nli_1.0_dev.jsonl": "val", "nli_1.0_train.jsonl": "train"}, ["nli_1.0_dev.txt"]),
        ({"test.txt": "test", "train.txt": "train"}, []),
        ({"test.csv": "test", "train.csv": "train"}, ["test_labels.csv", "holdout.csv"]),
        ({"train.csv": "train"}, ["train.jsonl", "val_notes.csv"]),
    ],
)
def test_each_table_of_a_folder_is_read_or_named(tmp_path, caplog, splits, left_out):
    files(tmp_path, [*splits, *left_out])
    assert dict(read(tmp_path).rows[["table", "split"]].values) == splits
    assert all(name in caplog.text for name in left_out)


def test_a_saved_data_set_with_no_splits(tmp_path):
    (tmp_path / "state.json").write_text("{}")
    for shard, label in enumerate("ab"):
        rows = pa.table({"text": [f"text {shard}"], "label": [label]})
        with pa.ipc.new_stream(tmp_path / f"data-0000{shard}-of-00002.arrow", rows.schema) as file:
            file.write_table(rows)
    assert rows_of(read(tmp_path)) == [["text 0", "a"], ["text 1", "b"]]


def doccano(*labels):
    return "\n".join(json.dumps({"text": "x, y", "label": each, "Comments": []}) for each in labels)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("all.jsonl", doccano(["a"], [], ["b"])),
        ("t.train", "__label__a x, y\n\nno label here\n__label__b\tx, y"),
        ("t.txt", "__label__a , x, y\nx, y __label__b"),
    ],
)
def test_one_label_each_from_doccano_and_fasttext(tmp_path, name, content):
    assert rows_of(read(tmp_path / name, content)) == [["x, y", "a"], ["x, y", "b"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("all.jsonl", doccano(["a"], ["a", "b"])),
        ("all.csv", "id,text,label,Comments\n1,x,a,\n2,y,a#b,"),
        ("all.csv", "text,a,b\nx,0.5,0.25\ny,1.0,0.8"),
        ("t.txt", "__label__a x\n__label__b __label__a y"),
    ],
)
def test_several_labels_each(tmp_path, name, content):
    cells = read(tmp_path / name, content, **SEVERAL).answers.cells
    assert cells.to_dict("list") == {"a": [1, 1], "b": [0, 1]}


@pytest.mark.parametrize("control", ["sentiment", "topic"])
@pytest.mark.parametrize("form", ["csv", "json", "json-min"])
def test_label_studio_s_texts_take_the_annotations_as_labels(tmp_path, form, control):
    tasks, rows = [{"data": {"text": "new"}, "annotations": []}], [{"id": 3, "text": "new"}]
    for text, label in ("xa", "yb"):
        result = [{"from_name": control, "type": "choices", "value": {"choices": [label]}}]
        tasks.append({"data": {"text": text, "label": "old"}, "annotations": [{"result": result}]})
        notes = {"annotator": 1, "annotation_id": 1, "lead_time": 2.5, "created_at": "2024-05-06"}
        rows.append({"id": 1, "text": text, control: label, **notes})
    if form == "csv":
        pd.DataFrame(rows).to_csv(tmp_path / "project-1.csv", index=False)
    else:
        (tmp_path / "project-1.json").write_text(json.dumps(tasks if form == "json" else rows))
    assert rows_of(read(tmp_path)) == [["x", "a"], ["y", "b"]]


@pytest.mark.parametrize("column", ["subject", "Identity", "person"])
@pytest.mark.parametrize("topics", [["food", "price", "service"], range(40)])
def test_a_text_s_subject_is_an_ordinary_column(tmp_path, column, topics):
    rows = pd.DataFrame({"text": "x", "label": "a", column: topics})
    rows.to_csv(tmp_path / "t.csv", index=False)
    assert Source.open(tmp_path, LoadOptions(), Texts()).parts[0].other_columns() == [column]
    assert set(read(tmp_path).rows["subject"]) == {""}
    assert read(tmp_path, subject_column=column).rows["subject"].nunique() == len(topics)

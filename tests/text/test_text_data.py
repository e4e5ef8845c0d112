import numpy as np
import pandas as pd
import pytest
import reviews
from support import embedded, inspection, ok, refused

from debias_cli import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.data.listing import Source
from debias_cli.data.text.reading import Texts, read
from debias_cli.recipe.store.folder import RunFolder
from debias_cli.recipe.store.workspace import Workspace

AWKWARD = [
    '"Lovely," she said; twice',
    "two\nlines,\n\nand a tab\there,",
    "great 🎉 cake 👩🏽‍🍳",
    "الحساء بارد",
    "汤很好喝",
    "=1+1",
    "NA",
    "007",
    "name",
    '{"choices": ["yes"]}',
    "<b>bold</b> & [red]",
]
WRITERS = {
    "rows.csv": lambda rows, path: rows.to_csv(path, index=False),
    "semicolons.csv": lambda rows, path: rows.to_csv(path, index=False, sep=";", encoding="utf-16"),
    "rows.tsv": lambda rows, path: rows.to_csv(path, index=False, sep="\t"),
    "rows.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "rows.json": lambda rows, path: rows.to_json(path, orient="records", force_ascii=False),
    "rows.parquet": lambda rows, path: rows.to_parquet(path),
    "rows.xlsx": lambda rows, path: rows[rows["Text"] != "=1+1"].to_excel(path, index=False),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return reviews.save_model(tmp_path_factory.mktemp("model"))


def texts_in(data, **options):
    source = Source.open(data, LoadOptions(**options), Texts())
    files = source.listing(source.splits).files
    return [read(files, row) for row in range(len(files.paths))]


@pytest.mark.parametrize("name", WRITERS)
def test_texts_come_through_every_format_unchanged(name, tmp_path):
    rows = pd.DataFrame({"id": range(len(AWKWARD)), "Text": AWKWARD, "label": "happy"})
    WRITERS[name](rows, tmp_path / name)
    wanted = [(text,) for text in AWKWARD if not (name.endswith("xlsx") and text == "=1+1")]
    assert texts_in(tmp_path / name) == wanted


def test_a_tsv_file_that_quotes_nothing_keeps_its_quotes(tmp_path):
    texts = ['"Superb" is the word', '"an open quote', "plain"]
    lines = ["sentence\tlabel", *(f"{text}\thappy" for text in texts)]
    (tmp_path / "train.tsv").write_text("\n".join(lines))
    assert texts_in(tmp_path) == [(text,) for text in texts]


def test_class_folders_and_a_table_of_their_files_give_the_same_texts(tmp_path):
    paths = [f"{'ab'[number % 2]}/{number}.TXT" for number in range(len(AWKWARD))]
    for path, text in zip(paths, AWKWARD, strict=True):
        (tmp_path / "data" / path).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "data" / path).write_text(f"{text}\n", encoding="utf-8-sig")
    assert sorted(texts_in(tmp_path / "data")) == sorted((text,) for text in AWKWARD)
    pd.DataFrame({"path": paths, "label": "a"}).to_csv(tmp_path / "data/list.csv", index=False)
    assert texts_in(tmp_path / "data/list.csv") == [(text,) for text in AWKWARD]


def test_one_bad_byte_is_named_and_garbles_no_other_text(tmp_path):
    (tmp_path / "t.csv").write_bytes("text,label\ncafé,a\n".encode() + b"th\xe9,b\n")
    with pytest.raises(DebiasError, match=r"Line 3 of .*t\.csv has the byte 0xe9"):
        texts_in(tmp_path / "t.csv")


def test_text_files_are_read_in_the_given_encoding_by_every_stage(model, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    rows = reviews.reviews(12, 0.5).sort_values("label", ignore_index=True)
    texts = [f"{text} плохо" for text in rows["text"]]
    for number, label in enumerate(rows["label"]):
        (data / label).mkdir(parents=True, exist_ok=True)
        (data / label / f"{number:02}.txt").write_text(texts[number], encoding="windows-1251")
    assert "has the byte 0xef" in refused("embed", model, data, "--out", run)
    embedded(run, model, data, "--encoding", "windows-1251")
    files = Workspace(RunFolder.open(run)).rows.manifest.files
    assert [read(files, row) for row in range(12)] == [(text,) for text in texts]


def test_pairs_are_found_by_name_or_by_option(model, tmp_path):
    rows = reviews.reviews(12, 0.5).assign(other=reviews.reviews(12, 0.5, 1)["text"])
    pairs = [*zip(rows["text"], rows["other"], strict=True)]
    rows.to_csv(tmp_path / "own.csv", index=False)
    named = rows.rename(columns={"text": "Premise", "other": "Hypothesis"})
    named.to_csv(tmp_path / "nli.csv", index=False)
    assert texts_in(tmp_path / "nli.csv") == pairs
    _, logits = embedded(
        tmp_path / "run", model, tmp_path / "own.csv", "--text-column", "text,other"
    )
    np.testing.assert_allclose(logits, reviews.pipeline_scores(model, pairs), atol=1e-4)


def test_a_text_in_two_splits_is_a_leak_whose_words_are_not_printed(model, tmp_path):
    rows = reviews.reviews(24, 0.5)
    rows[:16].to_csv(tmp_path / "train.csv", index=False)
    rows[15:].to_json(tmp_path / "dev.jsonl", orient="records", lines=True)
    printed = ok("embed", model, tmp_path, "--out", tmp_path / ".run", "--keep-class-order").stderr
    assert "1 duplicate examples are in more than one split (train, val)" in printed
    assert "train.csv#17 (train)" in printed
    assert rows["text"][15] not in printed


def test_a_later_stage_notices_a_changed_text_but_not_a_new_test_row(model, tmp_path):
    rows, table = reviews.reviews(24, 0.5).assign(split=["train", "val"] * 12), tmp_path / "t.csv"
    rows.to_csv(table, index=False)
    embedded(tmp_path / "run", model, table)
    ok("cluster", tmp_path / "run")
    pd.concat([rows, rows[:1].assign(split="test", text="new")]).to_csv(table, index=False)
    ok("taskset", tmp_path / "run", "--method", "refit")
    rows.assign(text=rows["text"].str.replace("soup", "tea")).to_csv(table, index=False)
    assert "has changed since it was embedded" in refused("mask", tmp_path / "run")


def test_a_missing_column_and_an_empty_text_are_named(model, tmp_path):
    rows, table = reviews.reviews(12, 0.5), tmp_path / "t.csv"
    rows.rename(columns={"text": "words"}).to_csv(table, index=False)
    assert "--text-column" in refused("inspect", model, table)
    rows.assign(text=rows["text"].mask(rows.index == 3, " ")).to_csv(table, index=False)
    assert "t.csv#5 (row 5 of t.csv): the text is empty" in refused(
        "embed", model, table, "--out", tmp_path / "run"
    )
    assert inspection(model, table)["data"]["unreadable"][0]["row"] == 5
    samples, _ = embedded(tmp_path / "run", model, table, "--skip-unreadable")
    assert len(samples) == 11

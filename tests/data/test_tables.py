"""A table as people save it gives the same rows as a clean one."""

import json

import pandas as pd
import pytest

from debias_cli import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.cli.config_file import read_config
from debias_cli.data.answers import as_rows
from debias_cli.data.labels import names_from_data, output_indices
from debias_cli.models.inputs.opening import open_for_repair

CLEAN = "path,label,split\nx/a.png,crème,train\nx/b c.png,NA,val\nx/d.png,NA,train\n"
FORMS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";"),
    "excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "title": 'My 5" images, by path\n\n"open quote\n' + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "spaces": CLEAN.replace(",", " , "),
    "letter case": CLEAN.title()
    .replace(".Png", ".png")
    .replace("X/A", "x/a")
    .replace("X/B C", "x/b c")
    .replace("X/D", "x/d"),
    "backslashes": CLEAN.replace("/", "\\"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": CLEAN.replace("train\n", "train,\n"),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "repeated header": CLEAN.replace("x/d", "path,label,split\nx/d"),
    "other split names": CLEAN.replace("val", "Validation").replace("train", "0"),
    "other column names": CLEAN.replace("path,label,split", "File Name,class,Usage"),
    "accents as macOS writes them": CLEAN.replace("è", "e\u0300"),
    "output indices as numpy writes them": CLEAN.replace("crème", "1.00e+00").replace(
        "NA", "0E+00"
    ),
    "output indices": CLEAN.replace("crème", "1.0").replace("NA", "0"),
}


ROWS = pd.DataFrame(
    [line.split(",") for line in CLEAN.splitlines()[1:]], columns=["path", "label", "split"]
)


def read(path, content=None, **hints):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return open_for_repair(path, None, LoadOptions.of(hints)).listing(["train", "val"])


def assert_clean(listing):
    assert listing.rows["path"].tolist() == ["x/a.png", "x/b c.png", "x/d.png"]
    assert output_indices(listing.rows["label"], ["NA", "crème"]).tolist() == [1, 0, 0]
    assert listing.rows["split"].tolist() == ["train", "val", "train"]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(tmp_path, form):
    assert_clean(read(tmp_path / "t.csv", FORMS[form]))


def test_a_workbook_with_notes_first_and_a_title(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"notes": ["x"], "by": ["y"]}).to_excel(book, sheet_name="notes")
        ROWS.assign(split=[0, 1, 0]).to_excel(book, sheet_name="data", startrow=3, startcol=1)
        book.sheets["data"]["A1"] = "My images"
        book.sheets["data"]["G5"] = "#REF!"
    listing = read(tmp_path / "t.XLSX")
    assert_clean(listing)
    assert listing.cite(0) == "x/a.png (row 5 of t.XLSX)"


@pytest.mark.parametrize("label", ["憨份抚凹憨", "Луно", "é", "고양이"])
def test_utf8_is_never_taken_for_another_encoding(tmp_path, label):
    content = "path\tlabel\n" + "".join(f"images/{n}.png\t{label}\n" for n in range(8))
    assert set(read(tmp_path / "t.tsv", content).rows["label"]) == {label}


def test_json_lines_and_parquet(tmp_path):
    ROWS.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    ROWS.astype({"label": "category"}).set_index("path").to_parquet(tmp_path / "t.parquet")
    ROWS.to_json(tmp_path / "t.json", orient="records", indent=2)
    assert_clean(read(tmp_path / "t.json"))
    assert_clean(read(tmp_path / "t.jsonl"))
    assert_clean(read(tmp_path / "t.parquet"))


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl", ".parquet"])
def test_labels_that_look_like_numbers_or_gaps_are_names(tmp_path, suffix):
    path = tmp_path / f"t{suffix}"
    rows = pd.DataFrame({"id": ["001", "002", "003", "004"], "y": ["01", "1", "NA", "None"]})
    if suffix == ".jsonl":
        path.write_text("\n\n".join(map(json.dumps, rows.to_dict("records"))))
    else:
        getattr(rows, {".xlsx": "to_excel"}.get(suffix, f"to_{suffix[1:]}"))(path, index=False)
    assert read(path).rows[["path", "label"]].to_numpy().tolist() == rows.to_numpy().tolist()


def test_options_name_unusual_columns(tmp_path):
    content = "Scans\n" + CLEAN.replace("path,label,split", "scan,finding,fold")
    content = content.replace("train", "0").replace("val", "1")
    names = {"path_column": "Scan", "label_column": "finding", "split_column": "fold"}
    assert_clean(read(tmp_path / "t.csv", content, **names))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"path,label\n\n", "no rows"),
        ("t.jsonl", b"", "no rows"),
        ("t.jsonl", b'{"path": "a"}\n\n{"path": "b', "Line 3 .* isn't a whole JSON object"),
        ("t.csv", b"path,label\na\0,b", "Line 2 .* has a NUL"),
        ("t.xls", b"\xd0\xcf\x11\xe0\x00\x00\x00", "Save it as CSV"),
        ("t.xlsx", b"PK\x03\x04\x00\x00", "Check that the file is complete"),
        ("t.parquet", b"PAR1", "Check that the file is complete"),
        (
            "t.csv",
            b"title\nscan;class\na;b\n",
            "It has: scan, class. Name the column with --path-column",
        ),
        ("t.csv", b"a.png,x\nb.png,x\n", "If the table has no header, add one"),
        (
            "t.csv",
            b"path,class,target\na,x,y\n",
            "any of the columns class, target could hold the label",
        ),
        ("t.csv", b"title\n\npath,label\na,x\n\n,y\n", "no path in row 6"),
        (
            "t.csv",
            b"path,label\na,x\nb,x\n./a,y\n",
            r"row 2 of t.csv\) is labelled 'x'.*row 4.*'y'",
        ),
        (
            "t.csv",
            b"image,a,b\n" + b"i,1,0\n" * 20 + b"j,#N/A,0\n",
            "In row 22 .* exactly one of the columns .* should be 1",
        ),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, name, content, expected):
    with pytest.raises(DebiasError, match=expected):
        read(tmp_path / name, content)


def test_names_win_over_indices_and_the_two_never_mix():
    assert output_indices(["1", "0"], ["1", "0"]).tolist() == [0, 1]
    assert output_indices(["a", "A"], ["A", "a"]).tolist() == [1, 0]
    assert output_indices(["1", "-1"], ["dark", "blond"], order=["-1", "1"]).tolist() == [1, 0]
    assert output_indices(["b", "a"], ["a", "b"], order=["b", "a"]).tolist() == [1, 0]
    with pytest.raises(DebiasError, match="no class '0'"):
        output_indices(["0", "1"], ["1", "2"])


def test_an_unnamed_model_takes_the_order_of_its_library():
    labels = ["c10", "c2", "B", "a"]
    assert names_from_data(labels, 4, (), natural=True) == ["a", "B", "c2", "c10"]
    assert names_from_data(labels, 4, (), natural=False) == ["B", "a", "c10", "c2"]
    assert names_from_data(["2", "1"], 2, (), natural=False) == ["1", "2"]
    assert names_from_data(["2", "1"], 3, (), natural=False) is None
    with pytest.raises(DebiasError, match="3 unnamed classes, but the data has 4"):
        names_from_data(labels, 3, (), natural=False)


@pytest.mark.parametrize(
    ("encoding", "label"),
    [("windows-1251", "кошка"), ("Shift_JIS", "ねこ"), ("windows-1252", "crème")],
)
def test_a_table_that_is_not_unicode_names_the_option_that_reads_it(tmp_path, encoding, label):
    content = f"path,label\na.png,{label}\n".encode(encoding)
    with pytest.raises(DebiasError, match=r"Line 2 of .* has the byte 0x.*--encoding"):
        read(tmp_path / "t.csv", content)
    assert read(tmp_path / "t.csv", encoding=encoding).rows["label"].tolist() == [label]
    with pytest.raises(DebiasError, match="can't be decoded as ascii"):
        read(tmp_path / "t.csv", encoding="ascii")
    with pytest.raises(DebiasError, match="--encoding must be"):
        read(tmp_path / "t.csv", encoding="russian")


def test_rows_with_an_empty_split_are_training_rows(tmp_path):
    assert_clean(read(tmp_path / "t.csv", CLEAN.replace("train", "")))


@pytest.mark.parametrize(
    ("start", "name", "more", "labels"),
    [
        ("scans", "1.png", "Site", ["-1", "1"]),
        ("CheXpert-v1.0", "1.png", "Site", ["1"]),
        ("scans", "view1_frontal.jpg", "Site", ["1"]),
        ("scans", "1.png", "Frontal/Lateral", ["1"]),
    ],
)
def test_minus_one_is_a_class_outside_chexpert(tmp_path, start, name, more, labels):
    rows = [f"{start}/patient{n}/study1/{name},{y},x\n" for n, y in enumerate((-1, 1))]
    listing = read(tmp_path / "t.csv", f"path,label,{more}\n" + "".join(rows))
    assert listing.rows["label"].tolist() == labels


def test_chexpert_is_known_by_its_columns_when_its_images_are_renamed(tmp_path):
    text = "path,label,Frontal/Lateral\na.png,-1,Frontal\nb.png,1,Frontal\nc.png,0,Lateral\n"
    assert read(tmp_path / "t.csv", text).rows["label"].tolist() == ["1", "0"]


def test_a_header_is_found_below_a_long_title_and_past_the_limit_that_is_said(tmp_path):
    assert_clean(read(tmp_path / "t.csv", "a note, and more\n" * 199 + CLEAN))
    with pytest.raises(DebiasError, match="within the first 200 rows"):
        read(tmp_path / "t.csv", "a note, and more\n" * 200 + CLEAN)


@pytest.mark.parametrize("label", ["tumor|axial", "tumor;none", "['tumor', 'none']"])
def test_several_labels_in_a_cell_are_named_as_multi_label(label):
    labels = ["tumor", "none", label]
    with pytest.raises(DebiasError, match="is multi-label"):
        names_from_data(labels, 3, (), natural=False)
    with pytest.raises(DebiasError, match="is multi-label"):
        output_indices(labels, labels[:2])
    assert output_indices(labels, labels).tolist() == [0, 1, 2]


@pytest.mark.parametrize("columns", [None, "a,b"])
def test_several_columns_of_yes_and_no_are_named_as_multi_label(tmp_path, columns):
    with pytest.raises(DebiasError, match="is multi-label"):
        read(tmp_path / "t.csv", "path,a,b\nx,1,1\ny,0,1\nz,0,0\n", label_column=columns)


def test_no_image_of_a_class_folder_is_dropped_unnamed(tmp_path, caplog):
    deep = tmp_path.joinpath("cat", *"x" * 99)
    for path in (deep / "a.png", tmp_path / "dog/b.png", tmp_path / "dog/c.NII"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert read(tmp_path).rows["label"].tolist() == ["cat", "dog"]
    assert "1 images of a format that debias doesn't read (.nii)" in caplog.text
    (deep / "x").mkdir()
    with pytest.raises(DebiasError, match="more than 100 deep"):
        read(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_file_is_read_as_any_editor_saves_it(tmp_path, encoding):
    (tmp_path / "c.toml").write_bytes("# crème\r\nSparsity\xa0= 0.7\r".encode(encoding))
    assert read_config(tmp_path / "c.toml", {}) == {"sparsity": 0.7}
    (tmp_path / "c.toml").write_text('steps = "8"')
    with pytest.raises(DebiasError, match="without quotes"):
        read_config(tmp_path / "c.toml", {})


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("cell", ["one{0}\ntwo", 'a ""b""{0}{0}\n{0}\n\nc{0}d'])
def test_a_quoted_cell_of_several_lines_is_kept_whole(tmp_path, separator, cell):
    text = 'path{0}label\n5" wide.png{0}x{0}\nb.png{0}"' + cell + '"{0}{0}\nc.png{0}y\n'
    wanted = cell.format(separator).replace('""', '"')
    labels = read(tmp_path / "t.csv", text.format(separator)).rows["label"]
    assert labels.tolist() == ["x", wanted, "y"]


SEVERAL = {"multi_label": True, "classes": ["a", "b"]}


@pytest.mark.parametrize("options", [{}, SEVERAL, {"multi_label": True}])
@pytest.mark.parametrize(
    "content",
    [
        "path,label,present\nx,a,1\nx,b,0\ny,a,0\ny,b,1",
        "path,label,truth\nx,a,Present\nx,b,absent\ny,b,present",
        "path,label,seen\nx,0,yes\nx,1,no\ny,0,no\ny,1,yes",
        "path,label,is_present\nx,a,true\ny,a,false",
    ],
)
def test_a_long_table_is_refused(tmp_path, content, options):
    with pytest.raises(DebiasError, match="is in long format: its column 'label' names a label"):
        read(tmp_path / "t.csv", content, **options)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("path,finding,label\nx,a,1\nx,b,0\ny,a,0\ny,b,1", "its column 'finding' names a label"),
        ("path,label,score\nx,a,0.9\nx,b,0.1\ny,a,0.2\ny,b,0.7", "every label would be positive"),
        ("path,a,b\nx,1,0\ny,0,0\n./x,1,1", r"disagree.*row 4.* yes to b, and x \(row 2.* no"),
        ("path,labels\nx,a|b\nx,a", "disagree.* yes to b"),
        ("path,labels\nx,a\nx,No Finding\ny,b", "disagree.* yes to a"),
        ("path,labels,split\nx,a,train\nx,b,val", "disagree"),
    ],
)
def test_rows_that_deny_each_other_s_answers_are_refused(tmp_path, content, expected):
    with pytest.raises(DebiasError, match=expected):
        read(tmp_path / "t.csv", content, **SEVERAL)


@pytest.mark.parametrize(
    "content",
    [
        "path,a,b\nx,1,\nx,,1\ny,0,1\ny,0,1",
        "path,label,difficult\nx,a,0\nx,b,1\ny,b,0",
        "path,labels,reader\nx,a|b,0\nx,a|b,1\ny,b,0",
    ],
)
def test_rows_that_agree_add_up(tmp_path, content):
    answers = read(tmp_path / "t.csv", content, **SEVERAL).answers
    assert answers.cells.to_numpy().tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("path,a,b_present\nx,1,0\ny,0,1", SEVERAL),
        ("path,0,1\np,1,0\nq,0,1", {"multi_label": True}),
        ('path,labels\nx,"[1, 0]"\ny,"[0, 1]"', SEVERAL),
    ],
)
def test_an_output_with_no_column_is_an_error(tmp_path, content, options):
    answers = read(tmp_path / "t.csv", content, **options).answers
    with pytest.raises(DebiasError, match=r"no column for the model's output .*'[c2]'"):
        as_rows(answers, "abc" if "classes" in options else "012")


def test_one_table_of_two_may_not_lack_an_output(tmp_path):
    (tmp_path / "train.csv").write_text("path,a,b\nx,1,0\ny,0,1")
    (tmp_path / "val.csv").write_text("path,a,B2\nz,1,0\nw,0,1")
    with pytest.raises(DebiasError, match=r"val\.csv has no column for the model's output 'b'"):
        read(tmp_path, **SEVERAL)


@pytest.mark.parametrize(
    ("content", "column", "classes"),
    [
        ("path,labels\nx,a\ny,No Finding", None, [1, 2, 0, 2]),
        ("path,labels\nx,0\ny,none", None, [1, 2, 0, 2]),
        ("path,labels\nx,No Finding", "labels", [0, 2]),
        ("path,a\nx,1\ny,0", "a", [1, 0]),
    ],
)
def test_a_list_says_no_to_every_output_and_chosen_columns_do_not(
    tmp_path, content, column, classes
):
    answers = read(tmp_path / "t.csv", content, label_column=column, **SEVERAL).answers
    assert as_rows(answers, "ab")[1].tolist() == classes

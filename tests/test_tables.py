"""A table as people save it gives the same rows as a clean one."""

import numpy as np
import pytest
from PIL import Image
from support import ok, write_table

from debias_cli import DebiasError
from debias_cli.data.from_table import TableReader
from debias_cli.data.images import read_image
from debias_cli.data.labels import output_indices

CLEAN = "path,label,split\nx/a.png,crème,train\nx/b c.png,NA,val\nx/d.png,NA,train\n"
FORMS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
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
    "output indices": CLEAN.replace("crème", "1.0").replace("NA", "0"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(tmp_path, form):
    content = FORMS[form]
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    manifest = TableReader(["NA", "crème"], None).for_repair(tmp_path / "t.csv", None)
    assert manifest.paths == ["x/a.png", "x/b c.png", "x/d.png"]
    assert manifest.labels.tolist() == [1, 0, 0]
    assert manifest.splits.tolist() == ["train", "val", "train"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "is empty"),
        (b"path,label\n\n", "no rows"),
        (b"PK\x03\x04\x00\x00", "Save it as CSV"),
        (b"title\nfile;class\na;b\n", "It has: file, class"),
        (b"title\n\npath,label\na,x\n\nb,\n", "no label in row 6"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, content, expected):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(DebiasError, match=expected):
        TableReader(["x"], None).for_repair(tmp_path / "t.csv", None)


def test_names_win_over_indices_and_the_two_never_mix():
    assert output_indices(["1", "0"], ["1", "0"]).tolist() == [0, 1]
    assert output_indices(["a", "A"], ["A", "a"]).tolist() == [1, 0]
    with pytest.raises(DebiasError, match="no class '0'"):
        output_indices(["0", "1"], ["1", "2"])


def test_a_validation_table_may_lie_in_another_folder(bed, tmp_path):
    (tmp_path / "photos").symlink_to(bed.table.parent / "images")
    rows = [[path.replace("images", "photos"), label] for path, label, *_ in bed.rows[:5]]
    val = write_table(tmp_path / "val.csv", rows, ["path", "label"])
    printed = ok("embed", bed.model, bed.table, "--val", val, "--out", tmp_path / "run").stdout
    assert [line.split()[:2] for line in printed.splitlines()[3:5]] == [
        ["train", "48"],
        ["val", "5"],
    ]


def test_sixteen_bit_images_keep_their_shades(tmp_path):
    Image.fromarray(np.array([[0, 32768, 65535]], np.uint16)).save(tmp_path / "a.png")
    assert np.asarray(read_image(tmp_path / "a.png"))[0, :, 0].tolist() == [0, 128, 255]


def test_photos_are_turned_the_right_way_up(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (4, 8)

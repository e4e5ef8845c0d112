"""Image files of every kind, and those that can't be read."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import QUICK, contents, evaluation, inspection, ok, refused

from debias_cli.data.images import read_image

SHADES = np.array([[0, 128, 255]], np.uint8)
GREY = Image.fromarray(SHADES)
KINDS = {
    "grey.png": GREY,
    "palette.gif": GREY.convert("P"),
    "alpha.png": GREY.convert("RGBA"),
    "grey-alpha.png": GREY.convert("LA"),
    "cmyk.tif": GREY.convert("CMYK"),
    "16-bit.png": Image.fromarray(SHADES.astype(np.uint16) * 257),
    "16-bit.tif": Image.fromarray(SHADES.astype(np.uint16) * 257),
    "32-bit.tif": Image.fromarray(SHADES.astype(np.int32) * 257),
    "float.tif": Image.fromarray(SHADES.astype(np.float32) / 255),
}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_keeps_its_shades_whatever_it_is_named(tmp_path, name):
    KINDS[name].save(tmp_path / name)
    misnamed = (tmp_path / name).rename(tmp_path / "a.jpg")
    assert np.asarray(read_image(misnamed)).tolist() == [[[0] * 3, [128] * 3, [255] * 3]]


def test_photos_are_turned_the_right_way_up(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (4, 8)


@pytest.fixture
def spoilt(bed, tmp_path):
    """A copy of the bed whose images 0 to 3, all training rows, can't be read."""
    folder = shutil.copytree(bed.table.parent, tmp_path / "bed")
    images = [folder / f"images/{number}.png" for number in range(4)]
    images[0].write_bytes(images[0].read_bytes()[:200])
    images[1].write_bytes(b"")
    images[2].unlink()
    Image.new("1", (13_000, 12_000)).save(images[3])
    return folder


def test_every_unreadable_image_is_in_one_message(bed, spoilt):
    message = refused("embed", bed.model, spoilt / "data.csv", "--out", spoilt / "run")
    rows = {row[0]: number for number, row in enumerate(bed.rows, 2)}
    reasons = ["image file is truncated", "empty", "not found", "over the limit of 150 megapixels"]
    for number, reason in enumerate(reasons):
        path = f"images/{number}.png"
        assert f"{path} (row {rows[path]} of data.csv): {reason}" in message
    assert "--skip-unreadable" in message
    assert not (spoilt / "run").exists()
    assert "4 of 48" in refused("evaluate", bed.model, spoilt / "data.csv", "--split", "train")
    listed = inspection(bed.model, spoilt / "data.csv")["data"]["unreadable"]
    assert {bad["path"]: bad["row"] for bad in listed} == {
        f"images/{number}.png": rows[f"images/{number}.png"] for number in range(4)
    }


def test_skipping_gives_what_a_table_without_those_rows_gives(bed, spoilt, tmp_path):
    gone = {f"images/{number}.png" for number in range(4)}
    clean = bed.variant(tmp_path / "clean.csv", [row for row in bed.rows if row[0] not in gone])
    skipping = (spoilt / "data.csv", "--skip-unreadable")
    ok("run", bed.model, *skipping, "--out", tmp_path / "a", "--method", "probe", *QUICK)
    ok("run", bed.model, *clean, "--out", tmp_path / "b", "--method", "probe", *QUICK)
    assert contents(tmp_path / "a/model") == contents(tmp_path / "b/model")
    assert set(pd.read_csv(tmp_path / "a/skipped.csv")["path"]) == gone
    assert evaluation(bed.model, *skipping, "--split", "train")["samples"] == 44


def test_the_same_image_in_train_and_test_gets_a_warning(bed, tmp_path):
    folder = shutil.copytree(bed.table.parent, tmp_path / "bed")
    arguments = (bed.model, folder / "data.csv")
    assert "duplicate images" not in ok("embed", *arguments, "--out", tmp_path / "run").stderr
    shutil.copy(folder / "images/0.png", folder / "images/39.png")
    for printed in (ok("embed", *arguments, "--out", tmp_path / "run"), ok("evaluate", *arguments)):
        (warning,) = (line for line in printed.stderr.splitlines() if "duplicate images" in line)
        assert all(part in warning for part in ("(train, test)", "images/0.png", "images/39.png"))
    (copies,) = inspection(*arguments)["data"]["duplicates"]
    assert sorted(copy["split"] for copy in copies) == ["test", "train"]

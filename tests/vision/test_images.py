"""Image files of every kind, and those that can't be read."""

import shutil

import numpy as np
import pandas as pd
import pytest
import timm
from PIL import Image, PngImagePlugin
from support import QUICK, contents, evaluation, inspection, ok, refused

from debias_cli import DebiasError
from debias_cli.data.vision.file_properties import measure
from debias_cli.data.vision.images import ImageFiles
from debias_cli.data.vision.preprocessing import Preprocessing, trial_picture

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


def read(path):
    return ImageFiles(path.parent, [path.name]).read(0)


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_keeps_its_shades_whatever_it_is_named(tmp_path, name):
    KINDS[name].save(tmp_path / name)
    misnamed = (tmp_path / name).rename(tmp_path / "a.jpg")
    assert np.asarray(read(misnamed)).tolist() == [[[0] * 3, [128] * 3, [255] * 3]]


def test_photos_are_turned_the_right_way_up(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "a.jpg", exif=exif)
    assert read(tmp_path / "a.jpg").size == (4, 8)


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
    reasons = [
        "image file is truncated",
        "the file is empty",
        "not found",
        "the image is over the limit of 150 megapixels",
    ]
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
    assert "duplicate examples" not in ok("embed", *arguments, "--out", tmp_path / "run").stderr
    shutil.copy(folder / "images/0.png", folder / "images/39.png")
    for printed in (ok("embed", *arguments, "--out", tmp_path / "run"), ok("evaluate", *arguments)):
        (warning,) = (line for line in printed.stderr.splitlines() if "duplicate examples" in line)
        assert all(part in warning for part in ("(train, test)", "images/0.png", "images/39.png"))
    (copies,) = inspection(*arguments)["data"]["duplicates"]
    assert sorted(copy["split"] for copy in copies) == ["test", "train"]


RAMP = np.add.outer(np.arange(16) * 12, np.arange(16) * 5).astype(np.uint8)


def stored(folder, *images, pixel_range=None):
    names = [f"{number}.tif" for number in range(len(images))]
    for name, pixels in zip(names, images, strict=True):
        Image.fromarray(pixels).save(folder / name)
    files = ImageFiles(folder, names, pixel_range)
    return [np.asarray(files.read(row))[..., 0] for row in range(len(names))]


@pytest.mark.parametrize("stray", [1.01, 40, np.nan, np.inf])
def test_a_stray_float_changes_no_other_pixel(tmp_path, stray):
    pixels = (RAMP / 255).astype(np.float32)
    pixels[0, 0] = stray
    assert (stored(tmp_path, pixels)[0].ravel() == RAMP.ravel())[1:].all()


@pytest.mark.parametrize(("kind", "factor"), [(np.float32, 1), (np.int32, 257)])
def test_a_dark_image_has_the_scale_of_the_rest(tmp_path, kind, factor):
    dark = np.ones((16, 16), kind) * (1 if factor == 1 else 200)
    bright, dark = stored(tmp_path, RAMP.astype(kind) * factor, dark)
    assert (bright == RAMP).all()
    assert dark.max() <= 1


def test_a_range_may_start_below_zero(tmp_path):
    (read,) = stored(tmp_path, RAMP.astype(np.int32) * 8 - 1024, pixel_range=(-1024, 1023))
    assert (read == RAMP).all()


def test_twelve_bits_are_refused_and_with_their_range_repair_as_eight_do(bed, tmp_path):
    for depth, kind, factor in (("8", np.uint8, 1), ("12", np.uint16, 16)):
        folder = shutil.copytree(bed.table.parent, tmp_path / depth)
        for path in (folder / "images").iterdir():
            Image.fromarray(np.asarray(Image.open(path))[..., 0].astype(kind) * factor).save(path)
    deep, same = tmp_path / "12/data.csv", ("--method", "probe", *QUICK)
    assert "nearly blank on the default scale" in refused("evaluate", bed.model, deep)
    ok(
        "run",
        bed.model,
        tmp_path / "8/data.csv",
        "--out",
        tmp_path / "a",
        "--keep-class-order",
        *same,
    )
    start = ("embed", bed.model, deep, "--out", tmp_path / "b", "--keep-class-order")
    ok(*start, "--pixel-range", 65535)
    assert "blank" not in ok(*start, "--pixel-range", 4095).stderr
    ok("cluster", tmp_path / "b")
    assert "--pixel-range 0.0,4095.0" in ok("prune", tmp_path / "b", *same).stdout
    a, b = (contents(tmp_path / name)["model/model.safetensors"] for name in "ab")
    assert a == b
    assert "4095 as white" in ok("evaluate", tmp_path / "b", deep).stderr
    assert "4095 as white" in ok("compare", tmp_path / "b", "--data", deep).stderr
    assert "such as 0,4095" in refused(*start, "--pixel-range", "9,3")


def test_floats_that_are_mostly_clipped_are_refused_and_sixteen_bits_are_not(tmp_path):
    Image.fromarray(RAMP.astype(np.float32) - 200).save(tmp_path / "a.tif")
    Image.fromarray(RAMP.astype(np.uint16) * 257).save(tmp_path / "b.tif")
    ImageFiles(tmp_path, ["b.tif"]).survey()
    with pytest.raises(DebiasError, match="from -200 to 55"):
        ImageFiles(tmp_path, ["a.tif"]).survey()


def test_odd_metadata_is_no_obstacle(tmp_path):
    photo, notes = Image.new("RGB", (8, 4), "red"), PngImagePlugin.PngInfo()
    notes.add_text("history", "edit " * 10**6, zip=True)
    photo.save(tmp_path / "long.png", pnginfo=notes)
    photo.save(tmp_path / "broken.png", exif=b"Exif\0\0nonsense")
    # Turned, and with a resolution that is text, which Pillow reads but can't write again.
    tags = b"\x12\1\3\0\1\0\0\0\6\0\0\0" + b"\x1a\1\2\0\3\0\0\0hi\0\0"
    photo.save(tmp_path / "odd.png", exif=b"Exif\0\0II*\0\x08\0\0\0\2\0" + tags + bytes(4))
    files = ImageFiles(tmp_path, ["long.png", "broken.png", "odd.png"])
    assert [measure(files, row, "a")["hue"] for row in range(3)] == ["red"] * 3
    assert [files.read(row).size for row in range(3)] == [(8, 4), (8, 4), (4, 8)]


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (bytes(128) + b"DICM", "DICOM"),
        (b"version https://git-lfs", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, start, cause):
    (tmp_path / "a.jpg").write_bytes(start + bytes(200))
    with pytest.raises(DebiasError, match=cause):
        read(tmp_path / "a.jpg")


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_a_picture_becomes_exactly_the_tensor_that_timm_makes(crop_mode, channels):
    changes = {"image_size": (24, 32), "crop_pct": 0.9, "crop_mode": crop_mode}
    ours = Preprocessing().updated(changes | {"channels": channels})
    theirs = timm.data.create_transform(**ours.for_timm())
    assert ours(trial_picture()).equal(theirs(ours.prepared(trial_picture())))


def test_a_long_strip_gives_its_middle_without_being_enlarged_whole():
    pixels = np.zeros((1, 2_000_001), np.uint8)
    pixels[:, 999_990:1_000_011] = 255
    inputs = Preprocessing(mean=(0,) * 3, std=(1,) * 3)(Image.fromarray(pixels).convert("RGB"))
    assert (inputs.shape, float(inputs.min())) == ((3, 224, 224), 1)

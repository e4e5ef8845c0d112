"""DICOM and HEIC files, written with their own libraries."""

import json

import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.pixels import apply_modality_lut, apply_voi_lut
from support import QUICK, contents, inspection, ok, refused

from debias_cli.data.images import ImageFiles, UnreadableError

RAMP = np.random.default_rng(0).integers(4096, size=(40, 48)).astype(np.uint16)
WINDOW = {"WindowCenter": 1000, "WindowWidth": 800}
RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -1024}


def write(path, pixels=RAMP, kind="MONOCHROME2", bits=12, syntax=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = uid.SecondaryCaptureImageStorage
    file.set_pixel_data(pixels, kind, bits)
    file.update(tags)
    if syntax and syntax.is_compressed:
        file.compress(syntax)
    elif syntax:
        file.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def read(path, pixel_range=None):
    return np.asarray(ImageFiles(path.parent, [path.name], pixel_range).read(0))


def table(bits, first, values):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), first, bits])
    item.add_new("LUTData", "US", values.tolist())
    return [item]


FORMS = {
    "plain": ({}, (0, 4095)),
    "window": (WINDOW, (0, 4095)),
    "two windows": ({"WindowCenter": [900, 40], "WindowWidth": [500, 80]}, (0, 4095)),
    "sigmoid": (WINDOW | {"VOILUTFunction": "SIGMOID"}, (0, 4095)),
    "rescaled": (RESCALE, (-1024, 7166)),
    "rescaled window": (RESCALE | WINDOW, (-1024, 7166)),
    "signed": (WINDOW | {"pixels": RAMP.astype(np.int16) - 2048}, (-2048, 2047)),
    "inverted": (WINDOW | {"kind": "MONOCHROME1"}, (4095, 0)),
    "table": (RESCALE | {"VOILUTSequence": table(16, 100, np.arange(250) ** 2)}, (0, 65535)),
    "modality table": ({"ModalityLUTSequence": table(16, 0, 16 * np.arange(4096))}, (0, 65535)),
    "rle": ({"syntax": uid.RLELossless}, (0, 4095)),
    "jpeg-ls": ({"syntax": uid.JPEGLSLossless}, (0, 4095)),
    "deflated": ({"syntax": uid.DeflatedExplicitVRLittleEndian}, (0, 4095)),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_pixels_are_pydicom_s_own(tmp_path, form):
    tags, (black, white) = FORMS[form]
    file = pydicom.dcmread(path := write(tmp_path / "a.dcm", **tags))
    values = apply_modality_lut(file.pixel_array, file)
    values = apply_voi_lut(values.astype(int), file).astype(float)
    assert np.abs(read(path)[..., 0] - 255 * (values - black) / (white - black)).max() <= 0.501


def test_empty_tags_a_range_of_one_s_own_and_colour(tmp_path):
    empty = {"RescaleSlope": None, "RescaleIntercept": 0, "WindowCenter": 5, "WindowWidth": 0}
    assert (read(write(tmp_path / "IM1", **empty)) == read(write(tmp_path / "1.2.840"))).all()
    shown = read(write(tmp_path / "ct.dcm", **RESCALE, **WINDOW), (-100, 410))[..., 0]
    assert (shown == (RAMP.astype(int) - 462).clip(0, 255)).all()
    colours = np.stack([RAMP, RAMP // 2, RAMP // 3], axis=2).astype(np.uint8)
    assert (read(write(tmp_path / "rgb.dcm", colours, "RGB", 8, **WINDOW)) == colours).all()


def test_a_scan_with_no_window_that_comes_out_flat_is_warned_of(tmp_path, caplog):
    values = np.linspace(0, 1000, RAMP.size).reshape(RAMP.shape).astype(np.int16)
    write(tmp_path / "ct.dcm", values, bits=16, **RESCALE)
    ImageFiles(tmp_path, ["ct.dcm"]).survey()
    assert "nearly blank, and others may: its values run from -1024 to 976" in caplog.text


def test_a_volume_and_an_unknown_compression_are_refused_by_name(tmp_path):
    with pytest.raises(UnreadableError, match="volume or clip of 3 frames"):
        read(write(tmp_path / "a.dcm", np.stack([RAMP] * 3)))
    file = pydicom.dcmread(write(tmp_path / "b.dcm", syntax=uid.RLELossless))
    file.file_meta.TransferSyntaxUID = uid.MPEG4HP41
    file.save_as(tmp_path / "b.dcm")
    with pytest.raises(UnreadableError, match="MPEG-4"):
        read(tmp_path / "b.dcm")
    (tmp_path / "c.dcm").write_text("no scan")
    with pytest.raises(UnreadableError, match="holds no image"):
        read(tmp_path / "c.dcm")


def test_the_header_gives_properties_and_subjects_and_no_patient_reaches_a_file(bed, tmp_path):
    for number in range(80):
        label = ("coat", "shirt")[number % 2]
        tags = {"PatientID": f"SECRET{number // 4}", "PatientName": "SECRET^NAME"}
        tags |= {"Manufacturer": f"maker {label}", "ViewPosition": "AP"}
        write(tmp_path / "scans" / label / f"IM{number}", np.roll(RAMP, number), **tags)
    arguments = bed.model, tmp_path / "scans", "--out", (run := tmp_path / "run")
    said = ok("audit", *arguments, "--keep-class-order").output
    said += ok("prune", run, *QUICK[:-1]).output
    (finding,) = json.loads((run / "audit.json").read_text())["findings"]
    assert (finding["name"], sorted(finding["values"])) == ("maker", ["maker coat", "maker shirt"])
    samples = pd.read_csv(run / "samples.csv")
    patients = samples["path"].str.extract(r"(\d+)")[0].astype(int) // 4
    assert (samples.groupby(patients)["split"].nunique() == 1).all()
    assert not any(b"SECRET" in content for content in [said.encode(), *contents(run).values()])


def test_a_patient_in_two_splits_is_a_leak_and_ids_find_their_files(bed, tmp_path):
    rows = pd.DataFrame({"image_id": [*"abcd"], "label": ["coat", "shirt"] * 2})
    for place, (name, patient) in enumerate(zip("abcd", "1223", strict=True)):
        write(tmp_path / "scans" / f"{name}.dcm", np.roll(RAMP, place), PatientID=patient)
    rows.assign(split=np.repeat(["train", "test"], 2)).to_csv(tmp_path / "t.csv", index=False)
    assert "1 of the 3 subjects" in ok("evaluate", bed.model, tmp_path / "t.csv").stderr
    write(tmp_path / "scans" / "d.dcm", np.stack([RAMP] * 2))
    assert "2 frames" in refused("evaluate", bed.model, tmp_path / "t.csv")


def test_heic_is_read_and_an_original_gives_way_to_its_conversion(bed, tmp_path):
    write(tmp_path / "coat" / "a.dcm")
    (tmp_path / "shirt").mkdir()
    for name in ("coat/a.png", "shirt/b.HEIC", "shirt/c.heic", "shirt/c.jpg"):
        Image.new("RGB", (64, 48), (200, 90, len(name))).save(tmp_path / name)
    assert inspection(bed.model, tmp_path)["data"]["counts"] == {"train": {"coat": 1, "shirt": 2}}
    assert np.abs(read(tmp_path / "shirt/b.HEIC").astype(int) - (200, 90, 12)).max() <= 3

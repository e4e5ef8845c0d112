"""DICOM and HEIC files, written with their own libraries."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import apply_modality_lut, apply_voi_lut
from support import QUICK, contents, inspection, ok, refused

from debias_cli import DebiasError
from debias_cli.data.input_files import UnreadableError
from debias_cli.data.vision import dicom, dicom_decoder
from debias_cli.data.vision.images import ImageFiles

RAMP = np.random.default_rng(0).integers(4096, size=(40, 48)).astype(np.uint16)
WINDOW = {"WindowCenter": 1000, "WindowWidth": 800}
RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -1024}


def write(path, pixels=RAMP, kind="MONOCHROME2", bits=12, syntax=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = uid.SecondaryCaptureImageStorage
    file.set_pixel_data(pixels, kind, bits)
    for name, value in tags.items():
        file.add(value) if isinstance(value, pydicom.DataElement) else setattr(file, name, value)
    if syntax and syntax.is_compressed:
        file.compress(syntax)
    elif syntax:
        file.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def read(path, pixel_range=None):
    return np.asarray(ImageFiles(path.parent, [path.name], pixel_range).read(0))


def table(bits, first, values, stored_as=None):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(values) % 2**16, first, bits])
    if stored_as:
        item.add_new("LUTData", "OW", values.astype(stored_as).tobytes())
    else:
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


def test_scans_that_come_out_flat_are_refused_and_a_single_one_is_warned_of(tmp_path, caplog):
    values = np.linspace(0, 1000, RAMP.size).reshape(RAMP.shape).astype(np.int16)
    write(tmp_path / "ct.dcm", values, bits=16, **RESCALE)
    with pytest.raises(DebiasError, match=r"nearly blank .* from -1024 to 976.* --pixel-range"):
        ImageFiles(tmp_path, ["ct.dcm"]).survey()
    ImageFiles(tmp_path, ["ct.dcm"], (-1000, 1000)).survey()
    assert not caplog.text
    ImageFiles(tmp_path, ["ct.dcm", write(tmp_path / "good.dcm").name]).survey()
    assert "nearly blank, because its values run from -1024 to 976" in caplog.text


def item(**tags):
    found = pydicom.Dataset()
    found.update(tags)
    return [found]


def palette(bits, entries):
    tags = pydicom.Dataset()
    for colour in ("Red", "Green", "Blue"):
        tags.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, bits])
        tags.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.tobytes())
    return {"pixels": (RAMP // 16).astype(np.uint8), "kind": "PALETTE COLOR", "bits": 8} | {
        tag.keyword: tag for tag in tags
    }


STEPS, BYTES = np.arange(4096), np.arange(256, dtype="<u2")
SHIFT, CENTRED = {"RescaleIntercept": -1024}, {"WindowCenter": 1024, "WindowWidth": 4096}
GROUPS = item(PixelValueTransformationSequence=item(**SHIFT), FrameVOILUTSequence=item(**CENTRED))
IMPLICIT = {"syntax": uid.ImplicitVRLittleEndian}
RAMPS = {
    "shared groups": {"NumberOfFrames": 1, "SharedFunctionalGroupsSequence": GROUPS},
    "a frame's own groups": {
        "SharedFunctionalGroupsSequence": item(FrameVOILUTSequence=item(**WINDOW)),
        "PerFrameFunctionalGroupsSequence": GROUPS,
    },
    "a long table of 8 bits": {"VOILUTSequence": table(8, 0, STEPS // 16)},
    "a table of 8 bits, two to a word": {"VOILUTSequence": table(8, 0, STEPS // 16, np.uint8)},
    "a modality table of 8 bits": {"ModalityLUTSequence": table(8, 0, STEPS // 16)},
    "a table from below zero": SHIFT | IMPLICIT | {"VOILUTSequence": table(12, -1024, STEPS)},
    "a table of 65,536": {"VOILUTSequence": table(12, 0, np.arange(2**16).clip(0, 4095), "<u2")},
    "an empty table": SHIFT | CENTRED | {"VOILUTSequence": item(LUTDescriptor=None)},
    "no tables": SHIFT | CENTRED | {"VOILUTSequence": [], "ModalityLUTSequence": item()},
    "a slope alone": {"RescaleSlope": 2, "WindowCenter": 4096, "WindowWidth": 8192},
    "an intercept alone": SHIFT | CENTRED,
    "a negative slope": {"pixels": 4095 - RAMP, "RescaleSlope": -1, "RescaleIntercept": 0},
    "a narrow window": {"RescaleSlope": 0.0001, "WindowCenter": 0.2048, "WindowWidth": 0.4096},
    "inverse": {"pixels": 4095 - RAMP, "PresentationLUTShape": "INVERSE"},
    "inverse twice": {
        "pixels": 4095 - RAMP,
        "kind": "MONOCHROME1",
        "PresentationLUTShape": "INVERSE",
    },
    "a palette of 8 bits in words": palette(8, BYTES),
    "a palette of 8 bits in bytes": palette(8, BYTES.astype(np.uint8)),
    "a palette of 8 bits in high bytes": palette(8, 257 * BYTES),
    "a palette of 8 bits that says 16": palette(16, BYTES),
    "a palette of 16 bits": palette(16, 257 * BYTES),
}


@pytest.mark.parametrize("form", RAMPS)
def test_every_way_of_storing_a_ramp_shows_the_ramp(tmp_path, form):
    shown = read(write(tmp_path / "a.dcm", **RAMPS[form]))
    assert np.abs(shown - 255.0 * RAMP[..., None] / 4095).max() <= 1.5


@pytest.mark.parametrize("implicit", [True, False])
def test_a_file_with_no_preamble_and_no_extension_is_read(tmp_path, implicit):
    file = pydicom.dcmread(whole := write(tmp_path / "a.dcm", PatientID="p"))
    file.preamble, file.file_meta = None, pydicom.dataset.FileMetaDataset()
    pydicom.dcmwrite(tmp_path / "IM0001", file, implicit_vr=implicit, little_endian=True)
    assert (read(tmp_path / "IM0001") == read(whole)).all()
    assert dicom.patient(tmp_path / "IM0001") == dicom.patient(whole) != ""


SAMPLES = Path(pydicom.__file__).parent / "data/test_files"


def test_damage_that_aborts_a_decoder_is_named_and_the_other_files_are_read(tmp_path):
    jpeg = pydicom.dcmread(SAMPLES / "SC_rgb_jpeg_dcmtk.dcm")
    frame = next(generate_frames(jpeg.PixelData, number_of_frames=1))
    jpeg.PixelData = encapsulate([frame[:4] + bytes(40) + frame[44:]])
    jpeg.save_as(tmp_path / "a.dcm")
    lossless = SAMPLES / "SC_rgb_jpeg_gdcm.dcm"
    files = ImageFiles(tmp_path, ["a.dcm", str(lossless)])
    with pytest.raises(UnreadableError, match=r"a\.dcm: the DICOM file's JPEG .* is damaged"):
        files.read(0)
    assert (np.asarray(files.read(1)) == pydicom.dcmread(lossless).pixel_array).all()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_a_decoder_that_never_returns_is_stopped(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "a.dcm")  # to open it waits for ever
    monkeypatch.setattr(dicom_decoder, "SECONDS", 0.5)
    assert dicom_decoder.decode(tmp_path / "a.dcm", 1) is None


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

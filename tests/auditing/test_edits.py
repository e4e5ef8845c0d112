"""Edits that show a model's reliance, and artefacts that only one class has."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageFilter
from stickers import READING, detector, stickered
from support import report

import debias_cli
from debias_cli.data.attribute import Attribute
from debias_cli.data.input_files import InputFiles
from debias_cli.data.manifest import Manifest
from debias_cli.data.vision.modality import Vision
from debias_cli.data.vision.preprocessing import Preprocessing


def test_an_artefact_is_pasted_onto_the_class_that_never_has_it(tmp_path):
    found = debias_cli.audit(detector(200), stickered(tmp_path, 0), tmp_path / "run", **READING)
    first = found.findings[0]
    assert (found.verdict, first.name) == ("shortcut", "unnamed artefact")
    assert first.evidence == ["margin", "edit"]
    assert (first.edit.flipped, first.edit.control) == (1, 0)
    assert first.edit.description.startswith("pasting the artefact of [a, with the artefact] onto")
    counts = {(cell.label, cell.value): cell.training_samples for cell in first.groups}
    assert (counts["a", "with the artefact"], counts["b", "with the artefact"]) == (60, 0)
    assert vars(first.collect[0]) == {
        "label": "b",
        "value": "with the artefact",
        "have": 0,
        "need": 50,
    }
    section = found.report.read_text().split('<article class="finding"')[1]
    assert section.count('<figcaption class="bad">a</figcaption>') == 6


def test_with_no_validation_split_the_repair_pastes_it_and_is_judged_on_edited_copies(tmp_path):
    given = {"sparsity": 0.0, "steps": 1, "finetune_steps": 60, "finetune_lr": 0.05, **READING}
    repair = debias_cli.repair(detector(200), stickered(tmp_path, 0), tmp_path / "run", **given)
    (check,) = repair.edits
    assert (repair.selected, check.samples, check.before) == ("remix", 24, 0)
    assert check.after > 0.9
    assert report(tmp_path / "run")["candidates"]["remix"]["settings"]["mix"] == ["artefact"]
    for text in (repair.report.read_text(), (repair.path / "README.md").read_text()):
        assert f"break the shortcut, accuracy rose from 0% to {check.after:.0%}" in text


def test_validation_rows_that_look_seen_do_not_save_a_checkpoint_with_a_shortcut(tmp_path):
    table = pd.read_csv(data := stickered(tmp_path, 0, count=440))
    table.assign(split=np.where(table.index < 200, "val", "train")).to_csv(data, index=False)
    given = {"sparsity": 0.0, "steps": 1, "finetune_steps": 1, "report": False, **READING}
    repair = debias_cli.repair(detector(200), data, tmp_path / "run", **given)
    assert not repair.guard
    assert "If it was trained on them" in repair.warnings[0]


def test_an_artefact_that_the_model_ignores_is_no_shortcut(tmp_path):
    found = debias_cli.audit(detector(0), stickered(tmp_path, 0), **READING)
    assert not any(each.confirmed for each in found.findings)


def test_a_mark_in_the_centre_may_be_the_class_itself(tmp_path):
    found = debias_cli.audit(detector(200), stickered(tmp_path, 9), **READING)
    first = found.findings[0]
    assert (found.verdict, first.apart_from_class) == ("inconclusive", False)
    assert "margin" in first.evidence


def noise():
    return Image.fromarray(np.random.default_rng(0).integers(60, 160, (48, 48, 3), dtype=np.uint8))


@pytest.mark.parametrize(
    ("name", "change", "saved"),
    [
        ("brightness", lambda image: image.point(lambda value: value + 60), "b.png"),
        ("contrast", lambda image: image.point(lambda value: value // 2 + 55), "b.png"),
        (
            "saturation",
            lambda image: Image.fromarray(np.mean(image, axis=2).astype(np.uint8)),
            "b.png",
        ),
        ("hue", lambda image: Image.fromarray(np.array(image) + np.uint8([70, 0, 0])), "b.png"),
        ("sharpness", lambda image: image.filter(ImageFilter.GaussianBlur(1)), "b.png"),
        ("resolution", lambda image: image.resize((12, 12)), "b.png"),
        ("JPEG quality", lambda image: image, "b.jpg"),
    ],
)
def test_an_edit_carries_a_property_over_and_its_control_changes_nothing(
    tmp_path, name, change, saved
):
    noise().save(tmp_path / "a.png")
    change(noise()).save(tmp_path / saved, quality=10)
    vision, rows = Vision(Preprocessing(image_size=(48, 48))), np.arange(2)
    inputs = vision.items(InputFiles(tmp_path, ["a.png", saved]))
    manifest = Manifest(inputs, ["a.png", saved], rows, rows, modality=vision)
    (edit,) = vision.edits(manifest, Attribute(name, "file", ["x", "y"], rows, rows, rows))
    assert (edit.apply(0, 1, 1) - inputs[1]).norm() < (inputs[0] - inputs[1]).norm() / 3
    torch.testing.assert_close(edit.apply(0, 1, 0), inputs[0], atol=1e-5, rtol=0)

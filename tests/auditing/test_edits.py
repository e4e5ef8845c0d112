"""Edits that show a model's reliance, and artefacts that only one class has."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageFilter
from support import report, write_table
from torch import nn

import debias_cli
from debias_cli.data.attribute import Attribute
from debias_cli.data.input_files import InputFiles
from debias_cli.data.manifest import Manifest
from debias_cli.data.vision.modality import Vision
from debias_cli.data.vision.preprocessing import Preprocessing

SIDE = 24
READING = {"image_size": SIDE, "crop_pct": 1, "mean": [0], "std": [1], "classes": ["a", "b"]}


def detector(on_blue):
    """It answers b for more green, and a for any strong blue, which weighs `on_blue`."""
    layers = nn.Conv2d(3, 4, 1), nn.ReLU(), nn.Conv2d(4, 4, 1), nn.AdaptiveAvgPool2d(1)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, 2))
    for parameter in network.parameters():
        parameter.data.zero_()
    network[0].weight.data[[0, 1], [1, 2]], network[0].bias.data[1] = 1, -0.7
    network[2].weight.data[[0, 1], [0, 1]] = 1
    network[5].weight.data[1, :2], network[5].bias.data[1] = torch.tensor([20, -on_blue]), -7
    return network.eval()


def stickered(folder, top, count=240):
    """The class b is greener. Half of the class a has a blue square, and none of b has one."""
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        pixels = rng.integers(110, size=(SIDE, SIDE, 3)) + rng.integers(20, size=3)
        pixels[..., 1] += 50 * (number % 2)
        if number % 4 == 0:
            pixels[top : top + 7, top : top + 7] = 30, 70, 255
        rows.append([f"{number}.png", "ab"[number % 2], "train"])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / rows[-1][0])
    return write_table(folder / "data.csv", rows, ["path", "label", "split"])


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
    section = found.report.read_text().split('<details class="fold"')[1]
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

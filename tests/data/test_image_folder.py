"""An ImageFolder gets the checks of its files that a path to the same folder gets."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import debias_cli
from debias_cli.data.attribute import Attribute
from debias_cli.data.privacy import shown_path

SIDE = 16
TRANSFORM = transforms.Compose([transforms.Resize(SIDE), transforms.ToTensor()])
READING = {"image_size": SIDE, "crop_pct": 1, "interpolation": "bilinear", "mean": 0, "std": 1}
GIVEN = {"classes": ["a", "b"], "report": False}


def detail_detector():
    """It answers b for an image whose neighbouring pixels differ, as they do in a large file."""
    layers = nn.Conv2d(3, 2, (1, 2)), nn.ReLU(), nn.Conv2d(2, 2, 1), nn.AdaptiveAvgPool2d(1)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(2, 2))
    for parameter in network.parameters():
        parameter.data.zero_()
    network[0].weight.data[0, 0, 0] = torch.tensor([1, -1])
    network[2].weight.data[0, 0] = 1
    network[5].weight.data[1, 0], network[5].bias.data[1] = 50, -5
    return network.eval()


def write_folders(root, count):
    """Nine in ten images of the class a are small files, and nine in ten of b are large."""
    rng = np.random.default_rng(count)
    for number in range(count):
        label = number % 2
        side = (4, SIDE)[label != (number % 20 < 2)]
        (folder := root / "ab"[label]).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(256, size=(side, side, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return root


def test_an_audit_checks_the_same_file_properties_as_with_the_path(tmp_path):
    folder = write_folders(tmp_path / "train", 200)
    by_path = debias_cli.audit(detail_detector(), folder, **READING, **GIVEN)
    found = debias_cli.audit(detail_detector(), ImageFolder(folder, TRANSFORM), **GIVEN)
    assert found.verdict == by_path.verdict == "shortcut"
    assert found.checked["file"] == by_path.checked["file"] > 0


def test_an_image_is_saved_at_anothers_size_and_goes_through_the_users_transform(tmp_path):
    halved = transforms.Compose([TRANSFORM, transforms.Normalize(0, 2)])
    data = ImageFolder(write_folders(tmp_path / "train", 20), halved)
    manifest = debias_cli.embed(detail_detector(), data, tmp_path / "run")._workspace.rows.manifest
    large, small = map(manifest.paths.index, ("b/3.png", "a/2.png"))
    assert manifest.modality.measure(manifest, small, "a")["size"] == "4 × 4"
    rows = np.array([large, small])
    (edit,) = manifest.modality.edits(manifest, Attribute("size", "file", [], rows, rows, rows))
    shrunk = Image.open(tmp_path / "train/b/3.png").resize((4, 4))
    torch.testing.assert_close(edit.apply(large, small, small), halved(shrunk))


def test_a_copied_file_is_named_even_if_the_splits_have_different_transforms(tmp_path, caplog):
    train, val = write_folders(tmp_path / "train", 20), write_folders(tmp_path / "val", 10)
    shutil.copy(train / "b/3.png", val / "b/copy.png")
    mirrored = transforms.Compose([TRANSFORM, transforms.RandomHorizontalFlip(1)])
    data = Subset(ImageFolder(train, mirrored), range(19, -1, -1))
    debias_cli.embed(detail_detector(), data, tmp_path / "run", val=ImageFolder(val, TRANSFORM))
    assert "b/3.png (train) = ../val/b/copy.png (val)" in caplog.text


def test_a_report_names_no_file_of_a_known_subject(tmp_path):
    data = ImageFolder(write_folders(tmp_path / "train", 20), TRANSFORM)
    patients = {"patient_id": ["", *(f"p{number}" for number in range(19))]}
    run = debias_cli.embed(detail_detector(), data, tmp_path / "run", attributes=patients)
    shown = [shown_path(run._workspace.rows.manifest, row) for row in (0, 1)]
    assert shown == ["a/0.png", "row 3 of samples.csv"]


class Inverted(ImageFolder):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return 1 - image, label


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (lambda folder: ImageFolder(folder, TRANSFORM), "a/0.png"),
        (lambda folder: Inverted(folder, TRANSFORM), "item 0"),
        (lambda folder: ImageFolder(folder, loader=lambda _: torch.ones(3, 4, 4)), "item 0"),
    ],
)
def test_files_stand_for_the_items_only_if_torchvision_loads_them(tmp_path, make, path):
    result = debias_cli.evaluate(detail_detector(), make(write_folders(tmp_path, 4)))
    assert result.predictions["path"][0] == path

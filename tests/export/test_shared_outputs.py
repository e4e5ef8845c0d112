"""What users share holds no subject's name, no path of their machine, and no live markup."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import mlp, ok, points, write_table
from torch import nn

import debias_cli
from debias_cli.base import files
from debias_cli.report.markdown import as_sentence
from debias_cli.report.text import Name

AS_IS = {"image_size": 16, "crop_pct": 1, "mean": [0], "std": [1]}
QUICK = {"methods": "remix", "steps": 2, "finetune_steps": 2, "batch_size": 16}


class Marker(nn.Sequential):
    """Answers by the red of one pixel, which no file property gives away."""

    def __init__(self):
        torch.manual_seed(0)
        super().__init__(nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 1), nn.Linear(4, 2))
        for parameter in self.parameters():
            parameter.data *= 0.01
        self[0].weight.data[0, 0] = self[1].weight.data[0, 0] = 1
        self[2].weight.data[1, 0], self[2].bias.data[1] = 10, -5

    def forward(self, inputs):
        return self[2](self[1](self[0](inputs))[:, :, 8, 8])


def clinic(home, folder, **columns):
    """Write a table of absolute paths. Each row's `side` sets the pixel, and mostly is its class.

    The folder and the columns are functions of the side and of the row's number.
    """
    rng, rows = np.random.default_rng(0), []
    for number in range(200):
        label, training = number % 2, number < 100
        side = label ^ (number // 2 % (10 if training else 2) == 0)
        path = home / "scans" / folder(side, number) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 255, (16, 16, 3), dtype=np.uint8)
        pixels[8, 8, 0] = 255 * side
        Image.fromarray(pixels).save(path)
        cells = [cell(side, number) for cell in columns.values()]
        rows.append([path, "train" if training else "val", "ab"[label], *cells])
    return write_table(home / "data.csv", rows, ["path", "split", "label", *columns])


def smith(side, number):
    return ("Ann Smith", "Bob Smith")[side]


def shared(folder):
    """All that a user may pass on, without the pictures, whose letters can spell anything."""
    names = "audit.json", "audit.html", "report.json", "report.html"
    paths = [*(folder / name for name in names), *folder.glob("model/*")]
    text = "".join(path.read_text(errors="ignore") for path in paths if path.exists())
    return re.sub(r'"data:image/[^"]*"', "", text)


def test_a_site_is_named_in_the_reports_but_not_in_the_model_folder(tmp_path):
    table = clinic(tmp_path, lambda side, _: ("north", "south")[side])
    found = debias_cli.audit(Marker(), table, tmp_path / "run", **AS_IS).findings[0]
    assert (found.name, sorted(found.values)) == ("folder", ["north", "south"])
    debias_cli.repair(Marker(), table, tmp_path / "run", **QUICK, **AS_IS)
    assert str(tmp_path) not in shared(tmp_path / "run")
    assert "north" in (tmp_path / "run/report.json").read_text()
    card = (tmp_path / "run/model/README.md").read_text()
    assert "`the folder`" in card
    assert not re.search("north|south", card)


@pytest.mark.parametrize(
    "folder",
    [
        lambda side, _: ("SMITH^ANN", "SMITH^BOB")[side],
        lambda side, number: f"Smith {side}{number // 100}",  # each is in one split
        lambda side, number: f"Smith {side}{number // 4 % 7}",  # too many to be sites
    ],
)
def test_a_folder_that_may_be_a_subjects_is_numbered(tmp_path, folder):
    found = debias_cli.audit(Marker(), clinic(tmp_path, folder), **AS_IS)
    assert "smith" not in json.dumps(found.to_dict()).lower()
    assert found.findings[0].values[0].startswith("folder ")


@pytest.mark.parametrize(("column", "given"), [("patient", None), ("who", "who")])
def test_a_known_subject_is_named_nowhere(tmp_path, column, given):
    table = clinic(tmp_path, smith, **{column: smith, "billed to": smith})
    options = {"subject_column": given, "shortcut": [f"column:{column}"], **AS_IS}
    debias_cli.audit(Marker(), table, tmp_path / "run", **options)
    repair = debias_cli.repair(Marker(), table, tmp_path / "run", **QUICK, **options)
    scored = debias_cli.evaluate(Marker(), table, split="val", subject_column=given, **AS_IS)
    assert "more than one split" in repair.warnings[0]
    assert "more than one split" in scored.warnings[0]
    assert "smith" not in (shared(tmp_path / "run") + json.dumps(scored.to_dict())).lower()


def test_the_subjects_of_a_dataset_are_not_audited():
    (train, cue), (val, more) = points(80, 0), points(40, 1)
    who = [smith(side, 0) for side in torch.cat([cue, more]).tolist()]
    given = {"val": val, "attributes": {"who": who}, "keep_class_order": True}
    assert debias_cli.audit(mlp(), train, **given).checked["column"] == 1
    assert "column" not in debias_cli.audit(mlp(), train, subject_column="who", **given).checked


def test_the_command_in_an_audits_markdown_is_relative(tmp_path, monkeypatch):
    table = clinic(tmp_path, lambda side, _: str(side))
    torch.save(Marker().state_dict(), tmp_path / "marker.pt")
    monkeypatch.chdir(tmp_path)
    flags = "--arch", f"{Path(__file__)}:Marker", "--image-size", 16, "--crop-pct", 1
    flags += "--mean", 0, "--std", 1, "--markdown", "-"
    printed = ok("audit", tmp_path / "marker.pt", table, *flags).stdout
    assert "debias run marker.pt data.csv --out run --arch test_shared_outputs.py:Marker" in printed
    assert str(tmp_path) not in printed


def test_a_columns_name_is_no_formula_in_a_spreadsheet():
    written = files.as_csv(pd.DataFrame({"=A1": ["@B2"], "n": [-1]}))
    assert written == b'"\'=A1","n"\n"\'@B2",-1\n'


def test_an_empty_name_leaves_the_next_one_in_its_code_span():
    assert as_sentence([Name(""), " and ", Name("`<b>")]) == " and `` `<b> ``"

"""An option is declared once, and the rest follows."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import LIGHT_COLLECTION, refused, report

import debias_cli
from debias_cli.training.methods.all_settings import checked

DECAY = """
from debias_cli.training.methods.method import Method
from debias_cli.base.options.declaration import FINETUNE, option
from debias_cli.base.options.settings import Settings
from debias_cli.training.regulariser import Regulariser


class DecaySettings(Settings):
    decay: float = option(0.1, "decay: the penalty on logits.", FINETUNE, 0, 9)


class Decay(Regulariser):
    def terms(self, outputs, batch, elapsed):
        return {"decay": self.settings.decay * outputs.logits.square().mean()}


METHOD = Method("decay", "It shrank the logits.", schema=DecaySettings, regulariser=Decay)
"""
TRIAL = """
import json, sys
from typer.testing import CliRunner
from debias_cli.cli.app import app

results = [CliRunner().invoke(app, words) for words in json.loads(sys.argv[1])]
print(json.dumps([result.output for result in results]))
"""


def test_a_new_method_with_an_option_takes_one_file_and_one_line(clustered, tmp_path):
    package = shutil.copytree(Path(debias_cli.__file__).parent, tmp_path / "debias_cli")
    (package / "training/methods/decay.py").write_text(DECAY)
    registry = package / "training/methods/registry.py"
    registry.write_text(registry.read_text().replace('"afr",', '"afr",\n"decay",'))
    (tmp_path / "two.toml").write_text("decay = 2")
    prune = ["prune", str(clustered), "--method", "decay", "--finetune-steps", "2", "--no-report"]
    endings = (
        ["--help"],
        ["--decay", "10"],
        ["--decay", "2"],
        ["--config", "two.toml"],
        ["--decay", "3"],
    )
    trials = json.dumps([prune + words for words in endings])
    command = [sys.executable, "-c", LIGHT_COLLECTION + TRIAL, trials]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    printed = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, check=True
    )
    helped, too_high, _, same, changed = json.loads(printed.stdout)
    assert "decay: the penalty" in helped
    assert "--decay must be from 0 to 9" in too_high
    assert "decay/finetune is up to date" in same
    assert "decay/finetune is up to date" not in changed
    assert report(clustered)["candidates"]["decay"]["settings"]["decay"] == 3
    assert "decay" in (clustered / "candidates/decay/finetune-losses.csv").read_text()


def test_numpy_values_are_taken_as_pythons():
    found = checked({"steps": np.int64(3), "sparsity": np.float32(0.5), "group": np.array(["a"])})
    assert (
        json.dumps(found.given, sort_keys=True) == '{"group": ["a"], "sparsity": 0.5, "steps": 3}'
    )


@pytest.mark.parametrize("given", [{"steps": 1.5}, {"steps": True}, {"eta": np.nan}, {"l1": "1"}])
def test_a_value_of_the_wrong_kind_is_refused(given):
    with pytest.raises(debias_cli.DebiasError, match=f"--{next(iter(given))} must be"):
        checked(given)


def test_a_damaged_record_is_refused_by_the_key(finished):
    record = json.loads((finished / "run.json").read_text())
    del record["model"]["classes"]
    (finished / "run.json").write_text(json.dumps(record))
    assert "is damaged at model.classes" in refused("prune", finished)

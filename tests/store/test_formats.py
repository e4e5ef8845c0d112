"""Run folders that released versions wrote. Never regenerate one: add the next beside it."""

import json
import shutil
import tomllib
from dataclasses import make_dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import contents, evaluation, ok, report
from torch import nn

from debias_cli.data.vision.preprocessing import Preprocessing
from debias_cli.data.vision.transformers_processor import Processor
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.heads import Assumed
from debias_cli.models.layers import find_layers
from debias_cli.models.model_format import Model
from debias_cli.models.state_dict import dtypes_of
from debias_cli.recipe.store.fingerprints import of_checkpoint
from debias_cli.recipe.store.record import FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT))
def test_a_stored_run_opens_whole_and_goes_on(tmp_path, version):
    home = shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "project")
    run, stored, model = home / "run", report(home / "run"), contents(home / "run/model")
    found = json.loads(ok("compare", run, "--json").stdout)["candidates"]
    assert found.keys() == {"original", "remix", "afr"}
    for name, candidate in stored["candidates"].items():
        assert found[name]["validation"] == pytest.approx(candidate["validation"])
    assert evaluation(run, home / "data.csv")["samples"] == 4
    ok("report", run)
    ok("export", run, "--method", "remix", "--method", "afr")
    assert contents(run / "model")["model.safetensors"] == model["model.safetensors"]
    said = ok("prune", run, "--method", "remix", "--finetune-steps", 1, "--no-report").stderr
    assert "remix/mask is up to date" in said
    assert report(run)["candidates"]["remix"]["settings"]["finetune_steps"] == 1


@pytest.mark.usefixtures("_one_onnx_registry")
def test_a_run_of_the_second_release_opens_whole_and_goes_on(tmp_path):
    home = shutil.copytree(FIXTURES / "format-1", tmp_path / "project")
    run = home / "run-ed78e1f"
    stored, weights = report(run), (run / "model/model.safetensors").read_bytes()
    found = json.loads(ok("compare", run, "--json").stdout)["candidates"]
    assert found.keys() == stored["candidates"].keys() == {"original", "refit", "remix", "adjust"}
    ok("report", run)
    assert "model.onnx" in (run / "report.html").read_text()
    ok("export", run)
    for name, candidate in stored["candidates"].items():
        assert report(run)["candidates"][name]["validation"] == pytest.approx(
            candidate["validation"]
        )
    assert (run / "model/model.safetensors").read_bytes() == weights
    ok("finetune", run, "--method", "remix", "--finetune-steps", 1)
    ok("finetune", run, "--name", "adjust", "--finetune-steps", 1)
    ok("export", run, "--name", "adjust")
    assert "mix" not in report(run)["candidates"]["adjust"]["settings"]
    ok("export", run, "--method", "remix", "--onnx")
    assert report(run)["candidates"]["remix"]["settings"]["finetune_steps"] == 1
    assert evaluation(run / "deploy/model.onnx", home / "data.csv")["samples"] == 4


@pytest.mark.usefixtures("_one_onnx_registry")
@pytest.mark.parametrize(("kind", "tested", "batch"), [("images", 8, 16), ("texts", 40, 64)])
def test_a_run_of_the_third_release_opens_whole_and_goes_on(tmp_path, kind, tested, batch):
    home = shutil.copytree(FIXTURES / "format-1/b45f074" / kind, tmp_path / "project")
    run, data = home / "run", home / "data.csv"
    stored, weights = report(run), (run / "model/model.safetensors").read_bytes()
    found = json.loads(ok("compare", run, "--json").stdout)
    assert found["candidates"].keys() == {"original", "refit", "remix"}
    assert found["unfinished"] == []
    scores = [evaluation(each, data) for each in (run, run / "deploy/model.onnx")]
    assert [each["samples"] for each in scores] == [tested, tested]
    assert scores[0]["accuracy"] == scores[1]["accuracy"]
    ok("report", run)
    page = (run / "report.html").read_text()
    assert "model.onnx" in page
    assert stored["shortcuts"][0]["name"] in page
    said = ok("embed", home / "model", data, "--out", run, "--batch-size", batch).stderr
    assert "embed is up to date" in said
    ok("export", run, "--method", stored["selected"])
    assert (run / "model/model.safetensors").read_bytes() == weights
    for name, candidate in report(run)["candidates"].items():
        assert candidate["validation"] == pytest.approx(stored["candidates"][name]["validation"])
    ok("finetune", run, "--method", "remix", "--finetune-steps", 1)
    ok("export", run, "--method", "remix", "--allow-class-loss")
    assert report(run)["candidates"]["remix"]["settings"]["finetune_steps"] == 1


def test_a_stored_repair_of_channels_keeps_its_number_of_steps(tmp_path):
    run = shutil.copytree(FIXTURES / "format-1/b45f074/images", tmp_path / "project") / "run"
    record = json.loads((run / "run.json").read_text())
    record["stages"]["remix/mask"]["settings"]["pattern"] = "channels"
    record["stages"]["remix/finetune"]["options"].pop("finetune_steps")
    (run / "run.json").write_text(json.dumps(record))
    ok("cluster", run, "--k", 3)
    options = tomllib.loads((run / "config.toml").read_text())
    assert options["candidates"]["remix"]["finetune-steps"] == 4


def test_a_run_still_reads_a_table_whose_encoding_its_release_guessed(tmp_path):
    home = shutil.copytree(FIXTURES / "format-1/b45f074/texts", tmp_path / "project")
    with (home / "data.csv").open("ab") as table:
        table.write("the café was great,happy,False,test\n".encode("windows-1252"))
    assert ok("export", home / "run").stdout.startswith("The checkpoint relied on the first names")


@pytest.mark.parametrize("name", ["run", "run-ed78e1f"])
def test_a_stored_run_is_not_embedded_again(tmp_path, name):
    home = shutil.copytree(FIXTURES / "format-1", tmp_path / "project")
    said = ok("embed", home / "model", home / "data.csv", "--out", home / name).stderr
    assert "embed is up to date" in said
    assert json.loads(ok("compare", home / name, "--json").stdout)["unfinished"] == []


def constant_checkpoint(library="torch", preprocessing=None, **layers):
    network = nn.Sequential(nn.Linear(2, 3), Assumed(), nn.Linear(3, 2))
    for weight in network.parameters():
        nn.init.ones_(weight)
    stored_as = SimpleNamespace(architecture="net", library=library)
    model = Model(network, dtypes_of(network.state_dict()), stored_as, preprocessing, ["a", "é"])
    return Checkpoint(model, replace(find_layers(network, torch.zeros(2), "1"), **layers))


FIRST_RELEASE = {
    "e3121eadad2390649a063453c57836b80e3a1494cb7aff92d3e88314a42666f0": {},
    "f82ad8997e2ee58f9d1969267ea0ad9431cc8853dc0992924172b6dacfc277b7": {
        "preprocessing": Preprocessing(),
        "features": None,
    },
    "3d0ba86eb5797bc13ff24899c489b08af3270a378ad8338553a6531a5619c350": {
        "library": "transformers",
        "preprocessing": Processor(),
        "twins": ("0",),
    },
}


@pytest.mark.parametrize("stored", FIRST_RELEASE)
def test_the_first_releases_fingerprint_is_accepted_for_its_own_checkpoint_alone(stored):
    for other, options in FIRST_RELEASE.items():
        accepted = of_checkpoint(constant_checkpoint(**options), stored) == stored
        assert accepted == (other == stored)


def test_a_fingerprint_follows_no_class_name_and_no_added_field():
    stored = "4a35f3c0928ee54004b14004fc8ed0733a3b1ab87a57c12e097cdcbc11f2f77d"
    renamed = make_dataclass("Other", [("new", int, 0)], bases=(Preprocessing,), frozen=True)
    for preprocessing in (Preprocessing(), renamed()):
        assert of_checkpoint(constant_checkpoint(preprocessing=preprocessing)) == stored

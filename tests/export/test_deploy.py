"""The files in DIR/deploy, and ONNX files as models to evaluate and audit."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pytest
import torch
from support import (
    LIGHT_COLLECTION,
    QUICK,
    debias,
    evaluation,
    make_bed,
    ok,
    plain_timm,
    points,
    refused,
    train,
)
from torch import nn
from torch.export.passes import move_to_device_pass
from torch.utils.data import TensorDataset

import debias_cli
from debias_cli.export import graphs, int8
from debias_cli.models.onnx_file import Session

pytestmark = pytest.mark.usefixtures("_one_onnx_registry")

REMIX = ("--method", "remix", "--allow-class-loss")  # two steps of training may give up a class
ALL = (*REMIX, "--pattern", "channels", "--onnx", "--int8", *QUICK)
LOAD = """
import sys, torch
sys.modules["debias_cli"] = sys.modules["timm"] = None
model, images = torch.export.load(sys.argv[1]).module(), torch.load(sys.argv[2])
torch.save(torch.cat([model(images[:1]), model(images[1:])]), sys.argv[2])
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    home = tmp_path_factory.mktemp("deployed")
    train(bed := make_bed(home / "bed", sizes=(24, 16, 8)))
    return bed, home / "run", ok("run", bed.model, bed.table, "--out", home / "run", *ALL).stdout


def test_the_compact_file_loads_alone_and_gives_the_drop_ins_logits(made, tmp_path):
    run, images = made[1], torch.randn(4, 3, 32, 32)
    torch.save(images, file := tmp_path / "images.pt")
    command = [sys.executable, "-c", LIGHT_COLLECTION + LOAD, run / "deploy/model.pt2", file]
    subprocess.run(command, check=True)
    wanted = plain_timm(run / "model")(images)
    torch.testing.assert_close(torch.load(file), wanted, atol=1e-4, rtol=0)


def test_the_gains_are_those_of_the_files(made):
    bed, run, printed = made
    _, _, before, whole, small = json.loads((run / "deploy/deploy.json").read_text())["files"]
    assert whole["bytes"] == (run / "deploy/model.onnx").stat().st_size
    assert small["bytes"] < whole["bytes"] <= 0.55 * before["bytes"]
    assert whole["multiply_adds"] <= 0.5 * before["multiply_adds"]
    assert (
        f"model.onnx has {whole['bytes'] / before['bytes']:.0%} of the checkpoint's size" in printed
    )
    for entry in (whole, small):
        found = evaluation(run / "deploy" / entry["name"], bed.table, "--split", "val")
        assert found["accuracy"] == entry["validation"]["accuracy"]
    ok("report", run)
    assert "model.int8.onnx" in (run / "report.html").read_text()


def test_no_file_holds_a_path_and_onnx_holds_the_classes(made):
    folder = made[1] / "deploy"
    with zipfile.ZipFile(folder / "model.pt2") as archive:
        contents = [*map(archive.read, archive.namelist()), *map(Path.read_bytes, folder.iterdir())]
    for path in (
        folder.parents[1],
        Path(torch.__file__).parents[1],
        Path(debias_cli.__file__).parent,
    ):
        assert not any(str(path).encode() in content for content in contents)
    for name in ("model.onnx", "model.int8.onnx"):
        model = onnx.load(folder / name)
        notes = {each.key: json.loads(each.value) for each in model.metadata_props}
        assert notes["label_names"] == ["coat", "shirt"]
        assert notes["preprocessing"]["image_size"] == [32, 32]
        assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param


def test_files_of_an_earlier_export_go_and_the_users_stay(made, tmp_path):
    run = shutil.copytree(made[1], tmp_path / "run")
    (run / "deploy/mine.txt").write_text("kept")
    assert "Writing the files" not in ok("export", run, *REMIX, "--onnx", "--int8").stderr
    ok("prune", run, "--method", "afr", "--finetune-steps", 1, "--no-report")
    assert [path.name for path in (run / "deploy").iterdir()] == ["mine.txt"]


def test_a_foreign_file_is_read_like_the_model_that_it_is_compared_with(made, tmp_path):
    """It has no metadata, a batch of three, its channels last, and probabilities."""
    bed, run, _ = made
    model, helper = onnx.load(run / "deploy/model.onnx"), onnx.helper
    graph = model.graph
    del model.metadata_props[:], graph.input[:], graph.output[:], graph.value_info[:]
    graph.node.insert(0, helper.make_node("Transpose", ["x"], ["input"], perm=[0, 3, 1, 2]))
    graph.node.append(helper.make_node("Softmax", ["logits"], ["y"]))
    graph.input.append(helper.make_tensor_value_info("x", 1, [3, 32, 32, 3]))
    graph.output.append(helper.make_tensor_value_info("y", 1, [3, 2]))
    onnx.save(model, file := tmp_path / "theirs.onnx")
    for pair in ((file, run / "model"), (run / "model", file)):
        found = debias_cli.evaluate(pair[0], bed.table, baseline=pair[1], groups="place")
        table = found.predictions
        assert table["confidence"].tolist() == pytest.approx(table["baseline_confidence"], abs=1e-4)
        assert found.difference.value == 0
    assert "Assuming ImageNet's --mean" in debias("evaluate", file, bed.table).stderr


def test_an_onnx_file_is_audited_and_not_repaired(made, tmp_path):
    given = made[1] / "deploy/model.onnx", made[0].table, "--out", tmp_path, "--keep-class-order"
    found = json.loads(ok("audit", *given, "--json").stdout)
    assert found["checked"].keys() == {"file", "column", "clusters"}
    assert "not trained" in refused("run", *given)
    assert "not trained" in refused("prune", tmp_path)


class Branching(nn.Sequential):
    def forward(self, inputs):
        return super().forward(inputs if inputs.sum() > 0 else -inputs)


def test_a_network_that_cannot_be_exported_is_refused_before_training(tmp_path):
    network = Branching(nn.Linear(2, 16), nn.Linear(16, 2))
    with pytest.raises(
        debias_cli.DebiasError, match=r"Branching can't be traced.*--pattern weights"
    ):
        debias_cli.repair(network, points(40, 0)[0], tmp_path, onnx=True, keep_class_order=True)
    assert not (tmp_path / "candidates").exists()


def test_the_compact_file_moves_to_another_device(made):
    program = move_to_device_pass(torch.export.load(made[1] / "deploy/model.pt2"), "meta")
    assert program.module()(torch.zeros(3, 3, 32, 32, device="meta")).shape == (3, 2)


def lopsided():
    """The class is the sign of the second feature. The first is a thousand times as large, so
    8-bit activations lose the class until the first layer has dropped that feature."""
    torch.manual_seed(0)
    layers = [nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 2)]
    network = nn.Sequential(*layers)
    for parameter in network.parameters():
        parameter.data *= 0.01
    network[0].weight.data[:, 0] = 0
    network[0].weight.data[:2, 1] = torch.tensor([-8.0, 8.0])
    network[2].weight.data[:2, :2] = network[4].weight.data[:, :2] = torch.eye(2)
    return network


def lopsided_points(seed):
    inputs, labels = points(100, seed)[0].tensors
    inputs[:, 0] = 1000 * torch.randn(100, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(inputs, labels)


def deployed(out, **options):
    given = {"val": lopsided_points(1), "methods": "afr", "finetune_steps": 1, "report": False}
    return debias_cli.repair(lopsided(), lopsided_points(0), out, **given | options).deployed


def accuracy(file):
    inputs, labels = lopsided_points(2).tensors
    return float((Session(file).raw(inputs).argmax(1) == labels).float().mean())


def test_layers_that_8_bits_would_break_stay_in_float(tmp_path):
    deployed(tmp_path, int8=True)
    assert accuracy(file := tmp_path / "deploy/model.int8.onnx") == 1
    assert any(node.op_type == "QuantizeLinear" for node in onnx.load(file).graph.node)


@pytest.mark.parametrize("recipes", [int8.STATIC[:1], [None]], ids=["harmful", "crashing"])
def test_a_failed_int8_file_leaves_the_float_one(tmp_path, monkeypatch, recipes):
    monkeypatch.setattr(int8, "STATIC", recipes)
    with pytest.raises(debias_cli.DebiasError, match=r"int8.onnx wasn't kept.*deploy: model.onnx"):
        deployed(tmp_path, onnx=True, int8=True)
    assert {path.name for path in (tmp_path / "deploy").iterdir()} == {"deploy.json", "model.onnx"}
    assert accuracy(tmp_path / "deploy/model.onnx") == 1


def test_large_weights_go_into_external_data_that_is_checked_and_cleared(tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "LARGEST_FILE", 0)
    _, whole, _ = deployed(tmp_path, onnx=True, int8=True)
    home, names = tmp_path / "deploy", ["model.onnx", "model.int8.onnx"]
    written = {path.name for path in home.iterdir()}
    assert written == {"deploy.json", *names, *(f"{name}.data" for name in names)}
    assert whole.bytes == sum(path.stat().st_size for path in home.glob("model.onnx*"))
    (home / "model.onnx.data").write_bytes(bytes((home / "model.onnx.data").stat().st_size))
    deployed(tmp_path, onnx=True, int8=True)
    assert [accuracy(home / name) for name in names] == [1, 1]
    deployed(tmp_path)
    assert not [*home.iterdir()]


def test_a_damaged_file_of_the_same_size_is_made_again(tmp_path):
    deployed(tmp_path, onnx=True)
    whole = (file := tmp_path / "deploy/model.onnx").read_bytes()
    file.write_bytes(bytes(len(whole)))
    deployed(tmp_path, onnx=True)
    assert file.read_bytes() == whole


def test_the_files_of_a_killed_export_go_before_the_next_model_is_in_place(tmp_path, monkeypatch):
    def dying(draft, target, replace=Path.replace):
        if target == tmp_path / last:
            raise KeyboardInterrupt
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", dying)
    last = "deploy/deploy.json"
    with pytest.raises(KeyboardInterrupt):
        deployed(tmp_path, onnx=True)
    assert (tmp_path / "deploy/model.onnx").exists()
    last = "model"
    with pytest.raises(KeyboardInterrupt):
        deployed(tmp_path, finetune_steps=2)
    assert not [*(tmp_path / "deploy").iterdir()]
    assert not (tmp_path / "report.json").exists()

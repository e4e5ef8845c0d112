"""Bad input gives one message and exit 2, and leaves every file as it was."""

import json
import shutil

import pytest
import torch
from support import QUICK, contents, edit_weights, ok, refused
from torch import nn
from torch.utils.data import TensorDataset

import debias_cli


@pytest.fixture
def copy(bed, tmp_path):
    return shutil.copytree(bed.model.parent, tmp_path / "bed")


def embed(copy, *more):
    message = refused("embed", copy / "model", copy / "data.csv", "--out", copy / "run", *more)
    assert not (copy / "run").exists()
    return message


@pytest.mark.parametrize(
    "name", ["data.csv", "images/0.png", "model/config.json", "model/model.safetensors"]
)
def test_a_missing_file_is_named(copy, name):
    (copy / name).unlink()
    assert name.split("/")[-1] in embed(copy)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", ["images/0.png", "model/config.json", "model/model.safetensors"])
def test_a_truncated_file_is_named(copy, name, workers):
    (copy / name).write_bytes((copy / name).read_bytes()[:100])
    assert name.split("/")[-1] in embed(copy, "--workers", workers)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("label", "lable", "--label-column"),
        ("coat", "caot", "no class 'caot'. Its classes are: coat, shirt. Did you mean 'coat'?"),
        ("coat", "shirt", "only the class 'shirt'"),
        (",val,", ",holdout,", "the split 'holdout'. Write train, val or test"),
        (",train,", ",test,", "The training split has no rows"),
        ("images/0.png,coat", ",coat", "has no path in row"),
        ("images/0.png", "images/0,1.png", "Put double quotes"),
        ("place", "Label", "2 columns named 'label'"),
    ],
)
def test_a_fault_in_the_table_is_named(copy, old, new, expected):
    table = copy / "data.csv"
    table.write_text(table.read_text().replace(old, new))
    assert expected in embed(copy)


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        ("--sparsity", 50, "--sparsity must be from 0 to 0.99"),
        ("--sparsity", "nan", "--sparsity must be"),
        ("--steps", 0, "--steps must be at least 1"),
        ("--seed", -1, "--seed must be"),
        ("--augment", "blur", "warp, flip, none"),
        ("--device", "cuda:99", "No device 'cuda:99'"),
        ("--method", "prob", "Did you mean 'probe'?"),
        ("--name", "mine", "a single --method"),
        ("--classes", "coat", "2 outputs but 1 class names"),
        ("--classes", "coat,coat", "More than one output is named coat"),
        ("--config", "absent.toml", "Can't read absent.toml"),
    ],
)
def test_a_bad_option_stops_the_run_before_any_work(bed, tmp_path, option, value, expected):
    assert expected in refused(
        "run", bed.model, bed.table, "--out", tmp_path / "run", option, value
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sparsty = 0.5", "Did you mean 'sparsity'?"),
        ('steps = "9"', "a whole number"),
        ("k: 3", "isn't TOML"),
    ],
)
def test_a_fault_in_the_config_is_named(copy, text, expected):
    (copy / "debias.toml").write_text(text)
    assert expected in embed(copy, "--config", copy / "debias.toml")


@pytest.mark.parametrize("name", ["../up", "original", "prusc"])
def test_a_candidates_name_must_be_free_and_plain(finished, name):
    assert "--name" in refused("prune", finished, "--method", "probe", "--name", name)


def test_a_stage_out_of_order_names_the_one_to_run(bed, tmp_path):
    run = tmp_path / "run"
    assert f"debias embed MODEL DATA --out {run}" in refused("cluster", run)
    ok("embed", bed.model, bed.table, "--out", run)
    assert f"First run: debias cluster {run}" in refused("prune", run)
    ok("cluster", run)
    assert f"First run: debias taskset {run}" in refused("mask", run)
    ok("taskset", run, "--method", "probe")
    assert f"First run: debias mask {run} --method probe" in refused("export", run)
    assert f"debias taskset {run} --method prusc" in refused("mask", run, "--method", "prusc")


def test_k_above_the_number_of_images(finished):
    before = contents(finished)
    assert "49 clusters of 48 training examples" in refused("cluster", finished, "--k", 49)
    assert contents(finished) == before


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (("finetune", "--finetune-lr", 1e30, "--finetune-steps", 3), "--finetune-lr"),
        (("finetune", "--finetune-lr", 1e30, "--finetune-steps", 1), "--finetune-lr"),
        (("mask", "--beta", 1e39), "--beta"),
    ],
)
def test_a_loss_that_is_not_finite(finished, arguments, fix):
    before, message = contents(finished), refused(*arguments, finished)
    assert "isn't finite" in message
    assert fix in message
    assert contents(finished) == before


def test_a_checkpoint_with_nan_leaves_an_earlier_run_whole(copy, finished):
    before = contents(finished)
    edit_weights(copy / "model", lambda name, t: t * float("nan") if name == "fc.bias" else t)
    assert "isn't finite" in refused("embed", copy / "model", copy / "data.csv", "--out", finished)
    assert contents(finished) == before


def test_a_run_never_replaces_the_users_files(bed, copy, finished):
    before = contents(copy), contents(finished)
    assert "would replace its model" in refused("run", bed.model, bed.table, "--out", copy, *QUICK)
    assert "would replace" in refused("run", finished / "model", bed.table, "--out", finished)
    assert "is a file" in refused("run", bed.model, bed.table, "--out", copy / "data.csv")
    assert "Can't write" in refused("run", bed.model, bed.table, "--out", copy / "data.csv/run")
    assert "the demo didn't make it" in refused("demo", "--out", copy)
    assert (contents(copy), contents(finished)) == before


def test_a_folder_from_a_later_format_is_refused(finished):
    record = json.loads((finished / "run.json").read_text())
    (finished / "run.json").write_text(json.dumps(record | {"format": 3}))
    assert "Upgrade debias-cli" in refused("prune", finished)


def test_a_dataset_that_lacks_a_class_of_an_unnamed_model_is_refused():
    data = TensorDataset(torch.eye(3)[1:], torch.tensor([0, 1]))
    data.classes = ["b", "c"]
    with pytest.raises(debias_cli.DebiasError, match=r"classes \(b, c\) aren't the model's"):
        debias_cli.evaluate(nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), data)

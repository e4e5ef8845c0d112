import copy
from typing import get_type_hints

import pytest
import timm
import torch
from safetensors.torch import load_file
from support import contents, mlp, plain_timm, points, refused, report
from torch.utils.data import TensorDataset

import debias_cli
from debias_cli.training.methods.all_settings import OPTIONS, SETTINGS

TRAIN, VAL, (TEST, TEST_CUE) = points(600, 0)[0], points(300, 1)[0], points(600, 2)
QUICK = {"steps": 3, "finetune_steps": 2, "batch_size": 16, "device": "cpu", "report": False}


def trained(steps):
    """Thirty steps learn the shortcut alone; three hundred learn the true feature."""
    model = mlp()
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(steps):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(TRAIN.tensors[0]), TRAIN.tensors[1]).backward()
        optimiser.step()
    return model


def test_a_module_is_repaired_on_a_dataset_and_left_as_it_was(tmp_path):
    model = trained(30)
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    repair = debias_cli.repair(model, TRAIN, tmp_path, val=VAL, device="cpu")
    result = debias_cli.evaluate(repair.model, TEST, groups={"cue": TEST_CUE}, baseline=model)
    assert result.baseline.worst_group_accuracy < 0.1
    assert result.worst_group_accuracy > 0.9
    assert model.training
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    model.load_state_dict(load_file(repair.path / "model.safetensors"), strict=True)
    torch.testing.assert_close(model.state_dict(), repair.model.state_dict(), rtol=0, atol=0)


def test_auto_keeps_a_good_checkpoint_but_a_named_method_is_exported_anyway(tmp_path):
    model, ruinous = trained(300), QUICK | {"sparsity": 0.99}
    kept = debias_cli.repair(model, TRAIN, tmp_path, val=VAL, **ruinous)
    assert (kept.selected, kept.guard, report(tmp_path)["selected"]) == (
        "original",
        True,
        "original",
    )
    torch.testing.assert_close(
        load_file(kept.path / "model.safetensors"), model.state_dict(), rtol=0, atol=0
    )
    assert "Unchanged checkpoint" in (kept.path / "README.md").read_text()

    asked = ruinous | {"methods": "probe", "allow_class_loss": True}
    named = debias_cli.repair(model, TRAIN, tmp_path, val=VAL, **asked)
    assert (named.selected, named.guard) == ("probe", False)
    assert (kept.recommendation, named.recommendation) == ("keep", "keep")

    unguarded = debias_cli.repair(model, TRAIN, tmp_path, **ruinous)
    assert (unguarded.held_out, unguarded.guard) == (True, False)
    assert unguarded.selected == "original"
    assert set(unguarded.objections) == {"refit"}
    gentle = debias_cli.repair(model, TRAIN, tmp_path, **QUICK | {"sparsity": 0.1})
    assert gentle.selected != "original"


def test_auto_does_not_take_a_guessing_model_for_a_fair_one(tmp_path, caplog):
    run = debias_cli.embed(trained(30), TRAIN, tmp_path, val=VAL)
    run.cluster()
    run.prune("probe", finetune_steps=0, report=False)
    repair = run.export()
    assert repair.candidates["probe"].validation.accuracy < 0.65
    assert repair.selected == "original"
    assert "probe loses over half of its accuracy on the class 0" in caplog.text
    assert run.export(allow_class_loss=True).selected == "original"
    assert "probe has collapsed" in caplog.text


def test_paths_give_what_the_command_gives(bed, finished, tmp_path):
    calls = []
    debias_cli.repair(
        str(bed.model),
        str(bed.table),
        tmp_path / "run",
        methods=["prusc", "probe"],
        progress=lambda *call: calls.append(call),
        **QUICK,
    )
    assert contents(tmp_path / "run/model") == contents(finished / "model")
    assert [call[1:] for call in calls if call[0] == "Masking probe"] == [(n, 3) for n in range(4)]


def test_a_timm_module_is_exported_as_a_timm_folder(bed, tmp_path):
    repair = debias_cli.repair(plain_timm(bed.model), bed.table, tmp_path, methods="probe", **QUICK)
    assert plain_timm(repair.path).pretrained_cfg["label_names"] == ["coat", "shirt"]
    assert "in memory" in refused("prune", tmp_path, "--steps", 1)


def test_a_timm_module_with_another_head_is_exported_as_a_state_dict(tmp_path):
    model = timm.create_model("test_resnet")
    model.fc = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(96, 2))
    data = TensorDataset(torch.randn(20, 3, 32, 32), torch.arange(20) % 2)
    repair = debias_cli.repair(model, data, tmp_path, **QUICK)
    model.load_state_dict(load_file(repair.path / "model.safetensors"), strict=True)
    assert "load_state_dict" in (repair.path / "README.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"data": TensorDataset(torch.zeros(4, 2), torch.arange(4))}, "index from 0 to 1"),
        ({"data": TensorDataset(torch.zeros(4, 3), torch.arange(4))}, r"input of shape \(3,\)"),
        ({"data": TensorDataset(torch.zeros(4, 2))}, "pairs of an input and a label"),
        ({"data": []}, "at least one item"),
        ({"data": "data.csv"}, r"input of shape \(3, 224, 224\)"),
        ({"val": "val.csv"}, "both be paths"),
        ({"model": torch.nn.Linear(2, 2)}, "nothing can be pruned"),
        ({"sparsty": 0.5}, "Did you mean 'sparsity'"),
    ],
)
def test_bad_arguments_raise_the_one_error(tmp_path, arguments, expected):
    with pytest.raises(debias_cli.DebiasError, match=expected):
        debias_cli.repair(**({"model": mlp(), "data": TRAIN, "out": tmp_path} | arguments))


def test_every_public_name_exists_and_every_setting_is_an_option():
    assert [getattr(debias_cli, name).__name__ for name in debias_cli.__all__] == debias_cli.__all__
    assert get_type_hints(debias_cli.Options).keys() == SETTINGS.keys()
    assert get_type_hints(debias_cli.InputOptions).keys() == OPTIONS.keys()

"""What holds for every method, and for every way to set one."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from support import (
    NO_MASK,
    contents,
    make_bed,
    mlp,
    ok,
    plain_timm,
    points,
    report,
    timm_hits,
    write_table,
)
from torch import nn

import debias_cli
from debias_cli.training.methods.registry import METHODS

TRAINED = {name: method for name, method in METHODS.items() if name != "refit"}
MASKED = ("--steps", 3)
TRIALS = {
    **{name: [name, *(MASKED if "mask" in m.options else ())] for name, m in TRAINED.items()},
    "dfr-groups": ["dfr", "--group", "place"],
    "groupdro": ["erm", "--objective", "dro", "--group", "place"],
    "sfp-rex": ["sfp", "--objective", "rex", "--environment", "place"],
    "mrm-irm": ["mrm", "--objective", "irm", "--environment", "place", *MASKED],
    "afr-dro": ["afr", "--objective", "dro", "--environment", "place"],
    "printed": ["prusc", "--mask", "gumbel", "--mask-lr", 1, "--task-set", "tenth", "--steps", 6],
    "true-groups": ["prusc", "--group", "place", "--sampling", "supcon", *MASKED],
    "unmasked": ["prusc", "--mask", "none", "--finetune-beta", 1, "--group-source", "errors"],
    "head": ["probe", "--mask", "none", "--layers", "head"],
}
HEAD_ONLY = {"dfr", "afr", "dfr-groups", "afr-dro", "head"}


@pytest.fixture(scope="module")
def sparse(_finished, bed, tmp_path_factory):
    """A run folder whose checkpoint has been pruned before."""
    folder = tmp_path_factory.mktemp("sparse")
    model = shutil.copytree(_finished / "model", folder / "model")
    ok("embed", model, bed.table, "--out", folder / "run", "--keep-class-order")
    ok("cluster", folder / "run")
    return model, folder / "run"


@pytest.mark.parametrize("name", TRIALS)
def test_an_export_reloads_keeps_its_zeros_and_repeats(sparse, bed, tmp_path, name):
    (model, start), (method, *options) = sparse, TRIALS[name]
    options += ["--sparsity", 0.6] if "--steps" in options and "gumbel" not in options else []
    runs = [shutil.copytree(start, tmp_path / twin) for twin in "ab"]
    for run in runs:
        ok("prune", run, "--method", method, *options, *NO_MASK)
    first, second = (contents(run) | {"run.json": None} for run in runs)  # it has timings
    assert first == second

    before, after = (load_file(folder / "model.safetensors") for folder in (model, run / "model"))
    plain_timm(model).load_state_dict(after, strict=True)
    convolutions = [key for key, tensor in before.items() if tensor.dim() == 4]
    assert not any(after[key][before[key] == 0].any() for key in convolutions)
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert "fc.weight" in changed
    assert (changed <= {"fc.weight", "fc.bias"}) == (name in HEAD_ONLY)
    assert not any("running" in key for key in changed)

    candidate = report(run)["candidates"][method]
    assert candidate["masked"] == ("--steps" in options) == (candidate["sparsity"] > 0.501)
    if candidate["masked"]:
        keep = load_file(run / "candidates" / method / "mask.safetensors")
        assert all(torch.equal(after[key] != 0, kept) for key, kept in keep.items())
    if not candidate["cross_validated"]:
        hits = [hit for _, hit in timm_hits(run / "model", bed, "val")]
        assert candidate["validation"]["accuracy"] == np.mean(hits)
    blind = "learned from no group labels" in (run / "model/README.md").read_text()
    assert blind == ("place" not in options)


@pytest.mark.parametrize("architecture", ["test_efficientnet", "test_vit"])
def test_the_methods_that_rewrite_the_head_run_on_other_families(tmp_path, architecture):
    bed, run = make_bed(tmp_path / "bed", architecture=architecture), tmp_path / "run"
    ok("run", bed.model, bed.table, "--out", run, "--method", "sfp", "--method", "dfr", *NO_MASK)
    for method in ("sfp", "dfr"):
        weights = load_file(run / "candidates" / method / "weights.safetensors")
        plain_timm(bed.model).load_state_dict(weights, strict=True)


def test_sfp_without_its_penalty_and_trimming_is_erm(clustered):
    ok("prune", clustered, "--method", "erm", *NO_MASK)
    weights = {}
    for name, eta, trim in [("neither", 0, 0), ("penalty", 1, 0), ("trimming", 0, 0.1)]:
        ok("prune", clustered, "--method", "sfp", "--eta", eta, "--trim", trim, *NO_MASK)
        weights[name] = (clustered / "candidates/sfp/weights.safetensors").read_bytes()
    erm = (clustered / "candidates/erm/weights.safetensors").read_bytes()
    assert [name for name, found in weights.items() if found == erm] == ["neither"]


@pytest.mark.parametrize(
    ("options", "masking", "tuning"),
    [
        (("--finetune-beta", 1, *MASKED), True, True),
        (MASKED, True, False),
        (("--beta", 0, *MASKED), False, False),
        (("--mask", "none", "--finetune-beta", 1), None, True),
        (("--mask", "none"), None, False),
    ],
)
def test_the_ablations_put_the_contrastive_loss_where_they_say(clustered, options, masking, tuning):
    ok("prune", clustered, "--method", "prusc", *options, *NO_MASK)
    files = (clustered / f"candidates/prusc/{stage}-losses.csv" for stage in ("mask", "finetune"))
    found = ["contrastive" in pd.read_csv(file) if file.exists() else None for file in files]
    assert found == [masking, tuning]


def test_sfp_trains_an_untrained_model_from_the_command_line(tmp_path):
    bed = make_bed(tmp_path / "bed", architecture="test_efficientnet_gn")
    for row in bed.rows:
        row[1] = "coat" if row[3] == "land" else "shirt"
    write_table(bed.table, bed.rows)
    given = "--out", tmp_path / "run", "--method", "sfp", "--keep-class-order", *NO_MASK
    ok("run", bed.model, bed.table, *given, "--finetune-steps", 30, "--finetune-lr", 0.001)
    before, after = (
        np.mean([hit for _, hit in timm_hits(model, bed, "test")])
        for model in (bed.model, tmp_path / "run/model")
    )
    assert before < 0.8
    assert after == 1


def test_candidates_of_one_run_can_differ_in_k(clustered):
    for k in (2, 6):
        ok("taskset", clustered, "--method", "prusc", "--name", f"k{k}", "--k", k)
        assert pd.read_csv(clustered / f"candidates/k{k}/taskset.csv")["cluster"].nunique() == k


def biased(network):
    """The network, trained until it has the shortcut and not yet the true feature."""
    (train, _), optimiser = points(400, 0), torch.optim.SGD(network.parameters(), 0.1)
    for _ in range(20):
        optimiser.zero_grad()
        nn.functional.cross_entropy(logits(network, train.tensors[0]), train.tensors[1]).backward()
        optimiser.step()
    return network


def logits(network, inputs):
    output = network(inputs)
    return output if output.shape[1] > 1 else nn.functional.pad(output, (1, 0))


@pytest.mark.parametrize(
    ("method", "last", "options"),
    [
        ("dfr", (32, 2), {"group": "cue"}),
        ("dfr", (32, 1), {"group": "cue"}),
        ("dfr", (32, 2, False), {"group": "cue"}),
        ("afr", (32, 2), {"anchor": 0.001}),
        ("erm", (32, 2), {"objective": "dro", "group": "cue", "finetune_lr": 0.01}),
    ],
)
def test_a_baseline_repairs_the_points_that_break_the_shortcut(tmp_path, method, last, options):
    network = mlp()
    network[-1] = nn.Linear(*last)
    (train, cues), (val, more), (test, cue) = (points(400, seed) for seed in range(3))
    found = debias_cli.repair(
        biased(network),
        train,
        tmp_path,
        val=val,
        attributes={"cue": torch.cat([cues, more])},
        methods=method,
        finetune_steps=100,
        report=False,
        **options,
    )
    inputs, labels = test[cue != test.tensors[1]]
    hits = [logits(model, inputs).argmax(dim=1) == labels for model in (network, found.model)]
    assert hits[0].float().mean() < 0.1
    assert hits[1].float().mean() > 0.9


def test_a_last_layer_method_is_scored_on_rows_that_it_did_not_fit(tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(200, 200), nn.Linear(200, 2))
    train, val = (
        torch.utils.data.TensorDataset(torch.randn(60, 200), torch.arange(60) % 2) for _ in "tv"
    )
    given = {"methods": "dfr", "finetune_steps": 40, "keep_class_order": True, "report": False}
    found = debias_cli.repair(network, train, tmp_path, val=val, **given)
    assert torch.equal(found.model(val.tensors[0]).argmax(dim=1), val.tensors[1])
    assert found.candidates["dfr"].validation.accuracy < 0.7


def test_a_last_layer_method_refuses_logits_that_are_not_linear(tmp_path):
    network, data = nn.Sequential(*mlp(), nn.Tanh()), points(40, 0)[0]
    with pytest.raises(debias_cli.DebiasError, match="--layers head"):
        debias_cli.repair(network, data, tmp_path, methods="afr", keep_class_order=True)
    assert not (tmp_path / "candidates").exists()


@pytest.mark.parametrize(("options", "expected"), [({}, "none"), ({"group": "place"}, "warp")])
def test_plain_training_warps_only_where_rare_groups_are_drawn_often(options, expected):
    assert METHODS["erm"].settings({"objective": "dro", **options}).augment == expected

"""A repair that hurts a class or a group is caught, by a gate and by the export."""

import html
import json
import shlex
import shutil

import numpy as np
import pytest
import torch
from support import (
    QUICK,
    answering,
    edit_weights,
    make_bed,
    mlp,
    ok,
    points,
    report,
    timm_hits,
    train,
)
from torch import nn
from torch.utils.data import TensorDataset

import debias_cli
from debias_cli import DebiasError
from debias_cli.evaluation import bootstrap
from debias_cli.evaluation.grouping import Labelled, group_by
from debias_cli.evaluation.harm import given_up
from debias_cli.models.plain_format import PlainFormat
from debias_cli.report.markdown import markdown


def reading(column):
    """A model whose answer is that feature."""
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 1, bias=False))
    model.load_state_dict({"0.weight": torch.eye(2), "1.weight": torch.eye(2)[[column]]})
    return model


def compared(before, after, **options):
    """Two models that get these shares of four groups right: two places in each of two classes."""
    labels = np.arange(400) // 200
    hits = [np.concatenate([np.arange(100) < n for n in right]) for right in (before, after)]
    answers = torch.tensor(np.stack([2.0 * (hit == labels) - 1 for hit in hits], 1)).float()
    sureness = torch.linspace(1, 2, 400)[:, None]  # identical inputs would count once
    data = TensorDataset(answers * sureness, torch.tensor(labels))
    return debias_cli.evaluate(reading(1), data, baseline=reading(0), **options)


def test_a_group_that_falls_is_caught_though_the_worst_group_rises():
    gates = {
        "max-worst-group-drop": 0.02,
        "max-accuracy-drop": 0,
        "max-group-drop": np.float32(0.25),
    }
    shares, groups = ((100, 20, 90, 90), (67, 60, 90, 90)), {"place": np.arange(400) // 100 % 2}
    found = compared(*shares, groups=groups, gates=gates)
    assert [gate.passed for gate in found.gates] == [True, True, False]
    assert (found.gates[2].value, found.gates[2].group) == (0.33, "0, place=0")
    assert [group["attributes"] for group in found.to_dict()["falls"]] == [{"place": "0"}]
    assert 'worse than the baseline on `"0, place=0"` (by 33.0 points)' in markdown(found)
    low, high = found.worst_group_difference.interval
    assert 0.25 < low < found.worst_group_difference.value == pytest.approx(0.4)
    assert 0.4 < high < 0.55


@pytest.mark.parametrize("gate", ["max-accuracy-drop", "max-worst-group-drop"])
def test_a_drop_is_the_baselines_figure_less_the_models(gate):
    groups, high, low = {"place": np.arange(400) // 100 % 2}, [80] * 4, [70] * 4
    cases = [(high, low, 0.1), (high, low, 0.099), (low, high, 0)]
    verdicts = [compared(*pair, groups=groups, gates={gate: most}).passed for *pair, most in cases]
    assert verdicts == [True, False, True]


def test_without_groups_that_gate_alone_uses_the_classes():
    shares = (70, 70, 60, 60), (50, 50, 90, 90)
    (gate,) = compared(*shares, gates={"max-group-drop": 0.2}).gates
    assert (gate.passed, gate.value, gate.group) == (True, 0.2, "0")
    assert not compared(*shares, gates={"max-group-drop": 0.19}).passed
    assert [group.label for group in compared(*shares).falls] == ["0"]
    with pytest.raises(DebiasError, match=r"needs groups\. Give --review"):
        compared(*shares, gates={"max-worst-group-drop": 0.2})


def test_the_intervals_of_the_worst_and_the_mean_group_cover_the_truth(monkeypatch):
    monkeypatch.setattr(bootstrap, "DRAWS", 200)
    rng, groups = np.random.default_rng(0), np.repeat(range(4), [200, 25, 60, 200])
    rows = Labelled(groups // 2, {"place": (groups % 2).astype(str).astype(object)})
    grouping = group_by(["place"], rows, None, ["a", "b"])
    before, after = np.array([0.98, 0.3, 0.6, 0.95]), np.array([0.85, 0.75, 0.8, 0.85])
    truth = {"worst_group_accuracy": 0.45, "unbiased_accuracy": (after - before).mean()}
    covered = []
    for ease in rng.random((100, len(groups))):
        (found,), _ = bootstrap.differences([grouping], ease < after[groups], ease < before[groups])
        covered.append(
            [found[n].interval[0] <= v <= found[n].interval[1] for n, v in truth.items()]
        )
    assert np.mean(covered, axis=0).min() >= 0.9


def test_among_many_classes_chance_gives_none_up():
    rng, labels = np.random.default_rng(0), np.arange(20_000) % 1000
    before, after = rng.random((2, len(labels))) < 0.5
    assert not len(given_up(labels, before, after))
    assert given_up(labels, before | (labels == 7), after & (labels != 7)).tolist() == [7]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    train(bed := make_bed(tmp_path_factory.mktemp("trained"), sizes=(24, 16, 8)))
    return bed


@pytest.fixture
def always_coat(monkeypatch):
    """Every repair ends by never answering shirt."""

    def finish(learner):
        learner.classifier.head.bias.data[1] = -1e3

    monkeypatch.setattr("debias_cli.training.finetuning.FinetuneLearner.finish", finish)
    monkeypatch.setattr("debias_cli.training.balancing.balanced", lambda *given: (given[2], None))


@pytest.mark.parametrize("method", ["auto", "probe"])
def test_giving_up_a_class_that_validation_lacks_is_never_exported(
    trained, tmp_path, always_coat, method
):
    rows = [row for row in trained.rows if row[1:3] != ["shirt", "val"]]
    data, run = trained.variant(tmp_path / "t.csv", rows), tmp_path / "run"
    said = ok("run", trained.model, *data, "--out", run, "--method", method, *QUICK).stderr
    assert report(run)["selected"] == "original"
    assert set(report(run)["objections"].values()) == {"gives up a class"}
    assert "No validation row is of the class shirt" in said
    assert "loses over half of its accuracy on the class shirt" in said


def test_a_clear_fall_of_a_class_is_in_the_terminal_the_page_the_card_and_the_json(
    trained, tmp_path, always_coat
):
    given = (trained.model, trained.table, "--out", tmp_path, "--method", "probe", *QUICK)
    assert "only --allow-class-loss permits" in ok("run", *given).stdout
    assert report(tmp_path)["selected"] == "original"
    given += ("--allow-class-loss",)
    said = ok("run", *given).stdout
    ok("report", tmp_path)
    before = np.mean(
        [hit for r, hit in timm_hits(trained.model, trained, "val") if r[1] == "shirt"]
    )
    coat, shirt = report(tmp_path)["classes"]
    assert (coat["fell"], shirt["fell"], shirt["before"], shirt["after"]) == (
        False,
        True,
        before,
        0,
    )
    files = ((tmp_path / name).read_text() for name in ("report.html", "model/README.md"))
    for text in (said, ok("run", *given).stdout, *files):
        plain = html.unescape(text).replace("`", "")
        assert f'Accuracy clearly fell on the class "shirt" ({before:.0%} to 0%)' in plain
        assert "Keep the checkpoint." in plain


def test_with_no_validation_split_a_collapse_keeps_the_checkpoint_and_no_cost_is_claimed(
    trained, tmp_path, always_coat
):
    data = trained.variant(tmp_path / "t.csv", [row for row in trained.rows if row[2] != "val"])
    given = ("run", trained.model, *data, "--out", tmp_path / "run", *QUICK)
    assert "--val TABLE_OR_FOLDER" in ok(*given).stderr
    assert report(tmp_path / "run")["selected"] == "original"
    printed = ok(*given, "--method", "probe", "--allow-class-loss").stdout
    assert "can't be measured" in printed
    assert "Validation accuracy fell" not in printed
    assert "Validation accuracy fell" not in (tmp_path / "run/model/README.md").read_text()


def test_a_class_that_is_given_up_only_in_16_bits_keeps_the_checkpoint(
    trained, tmp_path, always_coat, monkeypatch
):
    answering(monkeypatch, lambda name: np.arange(32) >= (name == "original"))
    model, run = shutil.copytree(trained.model, tmp_path / "model"), tmp_path / "run"
    edit_weights(model, lambda _, tensor: tensor.half() if tensor.is_floating_point() else tensor)
    ok("run", model, trained.table, "--out", run, "--group", "place", *QUICK)
    assert report(run)["selected"] == "original"
    assert report(run)["given_up"] == {name: ["shirt"] for name in ("refit", "remix")}


def test_a_true_group_with_no_rows_is_named(bed, tmp_path):
    rows = [r for r in bed.rows if r[2] == "test" or (r[1], r[3]) != ("coat", "water")]
    rows.append([next(r[0] for r in rows if r[1:3] == ["shirt", "test"]), "shirt", "test", "snow"])
    data, run = bed.variant(tmp_path / "t.csv", rows), tmp_path / "run"
    given = ("--out", run, "--group", "place", "--keep-class-order", *QUICK)
    said = ok("run", bed.model, *data, *given).stderr
    for split in ("training", "validation"):
        assert f"no {split} row in the group (coat, place=snow), (coat, place=water)" in said
    assert "(coat, place=water)" in report(run)["warnings"][0]
    printed = ok("evaluate", run, *data, "--group", "place").stdout
    assert 'no training rows: "coat, place=water" and "shirt, place=snow"' in printed


@pytest.mark.parametrize(
    ("splits", "val", "has_unseen"),
    [
        ("train val test", None, True),
        ("train val", None, False),
        ("train", "val", False),
        ("train", "val test", True),
        ("train test", "test", False),
    ],
)
def test_the_next_command_scores_unseen_rows_or_says_that_there_are_none(
    bed, tmp_path, splits, val, has_unseen
):
    header, rows = ["path", "kind", "split"], [row[:3] for row in bed.rows if row[2] in splits]
    given = [*bed.variant(tmp_path / "my data.csv", rows, header), "--label-column", "kind"]
    if val:
        width = 3 if " " in val else 2
        rows = [row[:width] for row in bed.rows if row[2] in val]
        given += ["--val", bed.variant(tmp_path / "val.csv", rows, header[:width])[0]]
    printed = ok("run", bed.model, *given, "--out", tmp_path / "run", "--method", "probe", *QUICK)
    command = shlex.split(printed.stdout.split("Next: debias")[1])
    assert ("no unseen rows" in printed.stdout) == ("UNSEEN_DATA" in command) == (not has_unseen)
    if has_unseen:
        found = json.loads(ok(*command, "--json").stdout)
        assert (found["split"], found["samples"], found["baseline"]["samples"]) == ("test", 16, 16)


def test_a_file_that_loads_to_other_logits_is_not_exported(tmp_path, monkeypatch):
    write = PlainFormat.write
    monkeypatch.setattr(
        PlainFormat, "write", lambda f, m, w, at: write(f, m, w | {"4.bias": w["4.bias"] + 1}, at)
    )
    fast = {"steps": 1, "finetune_steps": 1, "keep_class_order": True}
    with pytest.raises(DebiasError, match="logits change by 1"):
        debias_cli.repair(mlp(), points(40, 0)[0], tmp_path, **fast)
    assert not (tmp_path / "model").exists()

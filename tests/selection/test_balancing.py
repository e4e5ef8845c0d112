"""Moving the head to even out the groups, the trade-off, and groups from an audit's findings."""

import copy

import numpy as np
import pytest
import torch
from scipy.optimize import approx_fprime
from support import mlp, report
from torch import nn
from torch.utils.data import TensorDataset

import debias_cli
from debias_cli.base.task import Task
from debias_cli.data.groups import bias_model
from debias_cli.data.groups.groups import Groups
from debias_cli.evaluation.calibration import Calibration, false_alarms
from debias_cli.evaluation.selection.head_sweep import Direction, Moves, even_shift, trade_off
from debias_cli.evaluation.selection.score import Validation
from debias_cli.training.directions import of_shortcut
from debias_cli.training.taskset import BiasLogits, TaskSet


def cued(size, seed, follows=0.9, second=0.5):
    """Feature 0 is a clean shortcut, and feature 1 is the class, which alone gets 84% right."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(size) < second).astype(int)
    cue = np.where(rng.random(size) < follows, labels, 1 - labels)
    features = np.c_[2 * cue - 1, 2 * labels - 1] + rng.normal(0, [0.1, 1], (size, 2))
    return TensorDataset(torch.tensor(features).float(), torch.tensor(labels)), cue


def leaning(on_cue, bias=0.0, outputs=2):
    network = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, outputs))
    head = torch.tensor([[0, 0], [on_cue, 2.0]]), torch.tensor([0, bias])
    network.load_state_dict(
        {"0.weight": torch.eye(2), "1.weight": head[0][-outputs:], "1.bias": head[1][-outputs:]}
    )
    return network


def accuracies(model, **keywords):
    data, cue = cued(8000, 9, **keywords)
    inputs, labels = data.tensors
    logits = model(inputs).detach()
    right = (logits[:, -1] > logits[:, :-1].sum(1)) == labels
    cells = 2 * labels.numpy() + cue
    return right.float().mean().item(), np.bincount(cells, right) / np.bincount(cells)


def refitted(network, out, follows=0.9, second=0.5, **options):
    (train, first), (val, rest) = (cued(3000, seed, follows, second) for seed in (0, 1))
    run = debias_cli.embed(network, train, out, val=val, attributes={"cue": np.r_[first, rest]})
    run.cluster()
    return run, run.prune(**{"methods": "refit", "report": False} | options)


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_refit_takes_the_shortcut_out_and_other_points_need_no_training(tmp_path, outputs):
    network = leaning(2.2, outputs=outputs)
    run, repair = refitted(network, tmp_path, shortcut="column:cue")
    assert accuracies(network)[1].min() < 0.5
    assert accuracies(repair.model)[1].min() > 0.77
    assert repair.accuracy_drop > 0.04
    trained = (tmp_path / "candidates/refit/weights.safetensors").stat().st_mtime_ns
    for option in repair.trade_off[1:]:
        other = run.export("refit", max_accuracy_drop=option.max_accuracy_drop)
        assert other.candidates[other.selected].validation.accuracy == option.accuracy
        assert other.accuracy_drop <= option.max_accuracy_drop
    middle = run.export("refit", max_accuracy_drop=0.02)
    assert 0.55 < accuracies(middle.model)[1].min() < accuracies(repair.model)[1].min()
    assert report(tmp_path)["candidates"]["refit"]["settings"]["point"] > 0
    assert len(repair.trade_off) > 3
    assert (tmp_path / "candidates/refit/weights.safetensors").stat().st_mtime_ns == trained


def test_with_no_shortcut_a_rare_class_is_lifted_and_its_false_alarms_are_shown(tmp_path):
    network = leaning(0, bias=-2.2)
    _, repair = refitted(network, tmp_path, 0.5, 0.1, methods="auto", finetune_steps=2)
    assert (repair.selected, repair.candidates["refit"].sparsity) == ("refit", 0.5)
    assert accuracies(network)[1].min() < 0.5
    assert accuracies(repair.model)[1].min() > 0.77
    assert 'adjusted to even out the classes, and accuracy on "1" rose' in repair.verdict
    before, after = repair.classes[1].false_alarms
    assert (before, after) == pytest.approx((0.018, 0.16), abs=0.04)
    assert repair.calibration["after"].accuracy == repair.candidates["refit"].validation.accuracy


def test_with_no_validation_rows_the_export_is_pruned_and_answers_as_the_checkpoint_does(tmp_path):
    network, (data, _) = mlp(), cued(600, 0)
    given = {"methods": "refit", "keep_class_order": True, "report": False}
    repair = debias_cli.repair(network, data, tmp_path, **given)
    assert (repair.selected, repair.candidates["refit"].sparsity) == ("refit", 0.5)
    pruned, inputs = copy.deepcopy(repair.model), data.tensors[0]
    pruned[-1] = network[-1]
    moved, unmoved = ((each(inputs) - network(inputs)).norm() for each in (repair.model, pruned))
    assert moved < unmoved / 2


def test_a_class_that_validation_lacks_is_not_traded_away(tmp_path):
    given = {"val": cued(600, 1, second=0)[0], "methods": "refit", "report": False}
    repair = debias_cli.repair(leaning(0), cued(600, 0)[0], tmp_path, **given)
    assert repair.selected == "refit"
    assert accuracies(repair.model)[1].min() > 0.8


def many_classes(classes, rows, lead):
    rng, labels = np.random.default_rng(0), np.arange(rows) % classes
    logits = rng.normal(size=(rows, classes)) + lead * np.eye(classes)[labels]
    hard = rng.random(rows) < 0.2
    return logits, Validation(Groups(np.arange(rows), labels, 1 * hard, hard))


def test_a_gain_that_chance_could_give_moves_nothing():
    logits, rows = many_classes(50, 1000, 3)
    moved = trade_off(logits, np.zeros((len(logits), 1)), Direction.none(1, logits.shape[1]), rows)
    assert (moved.correct[0] == Task().correct(logits, rows.groups.labels)).all()


def test_where_a_class_never_breaks_the_shortcut_it_is_taken_out_and_not_added_back():
    rng, labels = np.random.default_rng(0), np.arange(4000) % 2
    marked = (labels == 1) & (rng.random(4000) < 0.5)
    lead = 2 * labels - 1 + rng.normal(size=4000) + 1.5 * marked + 0.3
    rows = Validation(Groups(np.arange(4000), labels, 1 * marked, (labels == 1) & ~marked))
    direction = Direction(np.array([[0.0], [1.0]]), np.zeros(2))
    moved = trade_off(np.c_[0 * lead, lead], 1.0 * marked[:, None], direction, rows)
    assert moved.scale[0, 1, 0] == pytest.approx(-1.5, abs=0.1)
    assert np.diff(moved.bias[0]) == pytest.approx(-0.3, abs=0.1)


@pytest.mark.parametrize("are_seen", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_direction_that_holds_only_the_class_is_not_subtracted(seed, are_seen):
    rng, labels = np.random.default_rng(seed), np.arange(4000) % 10
    broken = (rng.random(4000) < 0.03) & (labels > 0)
    own = np.eye(10)[labels]
    logits = (5 - broken[:, None]) * own + rng.normal(size=own.shape)
    rows = Validation(Groups(np.arange(4000), labels, 1 * broken, broken))
    features, direction = own + rng.normal(0, 0.5, own.shape), Direction(np.eye(10), np.zeros(10))
    moved = trade_off(logits, features, direction, rows, are_seen)
    assert moved.correct[0].mean() > Task().correct(logits, labels).mean() - 0.01


def test_the_shortcuts_direction_says_nothing_of_the_class_among_many():
    rng, labels = np.random.default_rng(0), np.arange(20_000) % 10
    colours = np.where(rng.random(20_000) < 0.8, labels, rng.integers(10, size=20_000))
    rows = TaskSet.of(Groups(np.arange(20_000), labels, colours, colours != labels))
    logits = BiasLogits.of(rows, labels, 10).at(rows.rows)
    found = of_shortcut(
        np.c_[np.eye(10)[labels], np.eye(10)[colours]], rows, labels, logits, Task()
    )
    assert abs(np.diag(found.weight[:, :10])).max() < 0.05 * np.diag(found.weight[:, 10:]).min()


def test_a_handful_of_conflicting_rows_is_no_group():
    labels = np.arange(400) % 2
    marked = (np.arange(400) % 4 == 1) | (np.arange(400) == 0)
    table = bias_model.fitted([1.0 * marked[:, None]], labels, np.arange(400))
    assert np.bincount(labels, table["conflicting"]).tolist() == [0, 100]


def test_the_slope_is_that_of_the_loss():
    logits, rows = many_classes(3, 90, 1)
    moves, move = Moves(logits, logits[::-1], rows), np.array([0.3, 0.1, -0.2, 0])
    expected = approx_fprime(move, lambda at: moves.loss(at, rows.smooth_score)[0])
    assert moves.loss(move, rows.smooth_score)[1] == pytest.approx(expected, abs=1e-5)


def test_a_row_that_breaks_either_of_two_shortcuts_is_conflicting():
    rng, labels = np.random.default_rng(0), np.arange(2000) % 2
    broken = rng.random((2, 2000)) < [[0.05], [0.2]]
    features = [1.0 * (labels ^ each)[:, None] for each in broken]
    table = bias_model.fitted(features, labels, np.arange(1000))
    assert (table["conflicting"] == broken.any(axis=0)).all()
    assert (table["predicted"] == labels ^ broken[0]).all()


def test_calibration_and_false_alarms():
    labels, sure = np.array([0, 0, 0, 1, 1, 1, 1, 1]), np.repeat([0.1, 0.7], 4)
    found = Calibration.of(Task(), np.log(np.c_[1 - sure, sure]), labels)
    assert vars(found) == pytest.approx({"confidence": 0.8, "accuracy": 7 / 8, "error": 0.225})
    assert false_alarms(1 * (sure > 0.5), labels, 3).tolist() == [0.2, 0, 0]


def shift_for(logits, labels):
    rows = np.arange(len(labels))
    return even_shift(logits, Validation(Groups(rows, labels, 0 * rows, rows < 0, "classes")))


def test_the_even_shift_undoes_a_bias_and_leaves_a_class_with_no_rows_alone():
    labels = np.repeat([0, 1], [4000, 1000])
    logits = 3 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(5000, 3))
    found = shift_for(logits + np.array([2, 0, -20]), labels)
    assert found == pytest.approx([-1, 1, 0], abs=0.05)


def test_the_even_shift_does_not_chase_the_noise_of_two_rows_in_each_class():
    labels = np.arange(50).repeat(2)
    logits = 3 * np.eye(50)[labels] + np.random.default_rng(0).normal(size=(100, 50))
    margins = logits[np.arange(100), labels] - (logits - 99 * np.eye(50)[labels]).max(axis=1)
    unshrunk = margins.reshape(50, 2).mean(axis=1).std() / 2
    assert shift_for(logits, labels).std() < 0.6 * unshrunk


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize(
    ("class_shift", "unseen"), [("even", True), ("none", True), ("even", False)]
)
def test_prusc_evens_out_the_classes_only_on_unseen_rows(tmp_path, outputs, class_shift, unseen):
    (train, _), (val, _) = (cued(3000, seed, second=0.2) for seed in (0, 1))
    untrained = {"mask": "none", "finetune_steps": 0, "class_shift": class_shift, "report": False}
    network = leaning(0.0, bias=-2.0, outputs=outputs)
    found = debias_cli.repair(
        network, train, tmp_path, val=val if unseen else None, methods="prusc", **untrained
    )
    bias = [*found.model.parameters()][-1]
    expected = 0 if class_shift == "even" and unseen else -2
    assert (bias[-1] - bias[:-1].sum()).item() == pytest.approx(expected, abs=0.15)


def test_a_dozen_conflicting_rows_are_enough_to_even_out_the_groups():
    worst = []
    for seed in range(20):
        data, cue = cued(300, seed, follows=0.96)
        inputs, labels = (each.numpy() for each in data.tensors)
        rows = Validation(Groups(np.arange(300), labels, cue, cue != labels, named=True))
        logits = leaning(2.2)(data.tensors[0]).detach().numpy()
        moved = trade_off(logits, inputs, Direction(np.array([[0, 0], [1, 0]]), np.zeros(2)), rows)
        network = leaning(2.2 + moved.scale[0, 1, 0], np.diff(moved.bias[0])[0])
        worst.append(accuracies(network.float())[1].min())
    assert np.mean(worst) > 0.75  # the checkpoint gets 46%, and the class alone 84%


def test_groups_that_are_only_the_hardest_rows_do_not_undo_the_classifier():
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    lead = 2 * labels - 1 + rng.normal(size=300)
    margins, features = lead * (2 * labels - 1), (lead + rng.normal(0, 0.5, 300))[:, None]
    hard, direction = margins < np.sort(margins)[10], Direction(np.eye(2)[:, 1:], np.zeros(2))

    def accuracy(reliability):
        groups = Groups(np.arange(300), labels, labels ^ hard, hard, reliability=reliability)
        return trade_off(np.c_[0 * lead, lead], features, direction, Validation(groups)).correct[0]

    assert accuracy(1).mean() < 0.7
    assert accuracy(0.4).mean() > (margins > 0).mean() - 0.02


def test_a_value_that_many_classes_share_favours_all_of_them():
    labels = np.arange(6000) % 6
    cue = (labels + (np.arange(6000) % 120 < 6)) % 2
    rows = TaskSet.of(Groups(np.arange(6000), labels, cue, cue != labels % 2))
    logits = BiasLogits.of(rows, labels, 6).at(np.flatnonzero(cue == 0)[:1])
    assert logits[0] == pytest.approx(np.tile([0, -np.log(19)], 3), abs=0.02)


def test_tempering_draws_the_rare_rows_less_often_and_every_class_as_often():
    labels, breaks = np.repeat([0, 1], [100, 20]), np.arange(120) < 10
    rows = TaskSet.balanced(Groups(np.arange(120), labels, labels ^ breaks, breaks))
    shares = np.bincount(2 * labels + breaks, rows.tempered(labels).weights)
    assert shares == pytest.approx([0.375, 0.125, 0.5])

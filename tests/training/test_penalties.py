"""The objectives and each method's penalty, against values worked by hand."""

from math import e, log

import numpy as np
import pytest
import torch
from torch import nn

from debias_cli.base.options.settings import Settings
from debias_cli.base.task import Task
from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import find_layers
from debias_cli.training.batches import Batch, StoredFeatures
from debias_cli.training.finetuning import FinetuneLearner
from debias_cli.training.head import HeadLearner, LinearHead
from debias_cli.training.masking import GumbelLearner
from debias_cli.training.methods.afr import AfrSettings, Anchor
from debias_cli.training.methods.dfr import DfrSettings, Lasso
from debias_cli.training.methods.sfp import FeaturePruning, SfpSettings, trimming, under_threshold
from debias_cli.training.objectives import Objective
from debias_cli.training.pruning.gumbel import GumbelMask, gates
from debias_cli.training.taskset import TaskSet

# Three samples that each give class 0 a chance of 3/4. The last is of class 1, and is alone in
# its environment. A third environment is missing from the batch.
RISKS = log(4 / 3), log(4)
LABELS = ENVIRONMENTS = torch.tensor([0, 0, 1])


def terms(objective, logits=None):
    logits = torch.tensor([[log(3), 0]] * 3) if logits is None else logits
    return objective(logits, LABELS, torch.zeros(3), ENVIRONMENTS)


def numbers(found):
    return pytest.approx({name: term.item() for name, term in found.items()}, rel=1e-5)


def test_erm_is_the_mean_over_samples():
    found = terms(Objective(Task(), Settings(), 3))
    assert numbers(found) == {"cross_entropy": (2 * RISKS[0] + RISKS[1]) / 3}


def test_rex_adds_the_variance_of_the_risks():
    found = terms(Objective(Task(), Settings(objective="rex", penalty=10), 3))
    assert numbers(found) == {"cross_entropy": sum(RISKS) / 2, "rex": 10 * (log(3) / 2) ** 2}


def test_irm_adds_the_mean_square_of_each_risks_slope():
    # Scaling the logits changes the two risks at the rates -log(3)/4 and 3 log(3)/4.
    found = terms(Objective(Task(), Settings(objective="irm", penalty=2), 3))
    assert numbers(found) == {"cross_entropy": sum(RISKS) / 2, "irm": 2 * 5 / 16 * log(3) ** 2}


def test_irms_gradient_is_that_of_differentiating_twice():
    logits = torch.tensor([[0.3, -1.0], [2.0, 0.5], [0.7, 0.1]], requires_grad=True)
    scale = torch.ones((), requires_grad=True)
    losses = nn.functional.cross_entropy(scale * logits, LABELS, reduction="none")
    risks = losses[:2].mean(), losses[2]
    squares = [torch.autograd.grad(risk, scale, create_graph=True)[0] ** 2 for risk in risks]
    found = terms(Objective(Task(), Settings(objective="irm", penalty=1), 2), logits)["irm"]
    torch.testing.assert_close(*(torch.autograd.grad(x, logits) for x in (found, sum(squares) / 2)))


def test_dro_turns_to_the_worse_environment_step_by_step():
    objective = Objective(Task(), Settings(objective="dro", dro_step=1), 2)
    for share in (3 / 4, 9 / 10):  # the weights grow as 4/3 and 4 to the power of the step
        expected = (1 - share) * RISKS[0] + share * RISKS[1]
        assert numbers(terms(objective)) == {"cross_entropy": expected}


def task(hard=(0, 0, 0, 1)):
    zeros, rows = np.zeros(len(hard), int), np.arange(len(hard))
    return TaskSet(rows, zeros, np.array(hard, bool), zeros + 1 / len(hard), *[zeros] * 4)


def batch(inputs, labels):
    zeros, rows = torch.zeros(len(labels), dtype=torch.long), torch.arange(len(labels))
    return Batch(torch.tensor(inputs), torch.tensor(labels), rows, *[zeros] * 5, 0)


def transparent(width=2):
    """Its embedding is its input, and its two logits are the first two features."""
    network = nn.Sequential(nn.Linear(width, width, bias=False), nn.Linear(width, 2, bias=False))
    for layer in network:
        nn.init.eye_(layer.weight)
    return Classifier(network, find_layers(network, torch.randn(width)))


@pytest.mark.parametrize(("share", "under"), [(0, 1), (0.2, 2), (0.5, 3)])
def test_sfps_threshold_is_the_last_mean_plus_a_share_of_the_range(share, under):
    # The range is 10, so the thresholds are 2, 4 and 7.
    found = under_threshold(torch.tensor([1.0, 3, 6, 11]), torch.tensor(2.0), share)
    assert found.tolist() == [True] * under + [False] * (4 - under)


def test_sfp_penalises_the_features_of_the_samples_under_the_threshold():
    learner = FinetuneLearner(transparent(), task(), SfpSettings(eta=0.5), FeaturePruning)
    found = learner(batch([[3.0, -1], [2, 0], [0, 8]], [0, 0, 0]), 0)
    losses = [log(1 + e**-4), log(1 + e**-2), log(1 + e**8)]
    assert learner.found == {"minority_share": 0.25}
    assert numbers(found) == {
        "cross_entropy": sum(losses) / 3,
        "features": 0.5 * (2 + 1) / 2,
        "under_share": 2 / 3,
        "under_loss": sum(losses[:2]) / 2,
        "over_loss": losses[2],
    }


def test_sfps_threshold_follows_the_batch_before():
    learner = FinetuneLearner(transparent(), task(), SfpSettings(minority_share=0), FeaturePruning)
    hard, easy = batch([[0.0, 8], [0, 6]], [0, 0]), batch([[1.0, 0], [2, 0]], [0, 0])
    assert [learner(b, 0)["under_share"].item() for b in (hard, easy, hard)] == [0.5, 1, 0]


@pytest.mark.parametrize(
    ("share", "fewest", "kept"),
    [(0.005, 1, [1, 1, 1]), (0.05, 1, [1, 0, 1]), (0.2, 1, [0, 0, 1]), (0.2, 2, [1, 0, 1])],
)
def test_trimming_drops_the_smallest_singular_values(share, fewest, kept):
    found = trimming(torch.diag(torch.tensor([9.0, 1, 90])), share, fewest)
    torch.testing.assert_close(found, torch.diag(torch.tensor(kept)).float())


def test_the_trimming_is_folded_into_the_head():
    classifier = transparent(3)
    learner = FinetuneLearner(classifier, task(), SfpSettings(minority_share=0.5), FeaturePruning)
    # The two samples with a low loss span (1, 0, 1) and (0, 1, 0). The third doesn't count.
    learner(batch([[4.0, 0, 4], [0, 4, 0], [0, 9, 7]], [0, 1, 0]), elapsed=0.9)
    learner.finish()
    torch.testing.assert_close(classifier.head.weight, torch.tensor([[0.5, 0, 0.5], [0, 1, 0]]))
    assert learner.found["directions_kept"] == 2


def test_a_gumbel_gate_is_hard_and_has_the_soft_gates_gradient():
    logits = torch.tensor([log(3), 0], requires_grad=True)
    found = gates(logits, torch.tensor([0.5, 0.8]))  # soft gates of 3/4 and 1/5
    found.sum().backward()
    assert found.tolist() == [1, 0]
    assert logits.grad.tolist() == pytest.approx([3 / 16, 4 / 25])


def test_a_gumbel_mask_starts_by_keeping_nine_weights_in_ten():
    weights = {"a": torch.ones(20_000)}
    assert GumbelMask(weights)(weights, 0)["a"].mean().item() == pytest.approx(0.9, abs=0.01)


def test_alpha_weighs_the_sum_of_the_masks_logits():
    learner = GumbelLearner(transparent(), task(), Settings(alpha=0.01, beta=0))
    found = learner(batch([[1.0, 0]], [0]), 0)["mask_logits"]
    assert found.item() == pytest.approx(0.01 * 4 * log(9))


def head(regulariser, settings):
    """On features with means of 1 and 0, and spreads of 1 and 2."""
    stored = StoredFeatures(np.arange(2), np.float32([[0, -2, 0, 0], [2, 2, 0, 0]]))
    linear = LinearHead(torch.eye(2), torch.zeros(2), 1)
    learner = HeadLearner(transparent(), task((0, 1)), settings, regulariser, linear, stored)
    with torch.no_grad():
        learner.weight.copy_(torch.tensor([[3.0, 0], [0, -2]]))
        learner.bias.zero_()
    return learner.regulariser


def test_dfr_penalises_the_size_of_the_weights_on_standardised_features():
    assert numbers(head(Lasso, DfrSettings(l1=0.1)).terms()) == {"l1": 0.5}


def test_afr_penalises_the_squared_distance_from_the_checkpoints_head():
    # On the raw features the weights are 3 and -1, each 2 from the checkpoint's; one bias is -3.
    assert numbers(head(Anchor, AfrSettings(anchor=0.1)).terms()) == {"anchor": 0.1 * (4 + 4 + 9)}

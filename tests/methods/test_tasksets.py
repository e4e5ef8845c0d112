"""Which rows each method learns from, and how often it draws them."""

from dataclasses import replace

import numpy as np
import pytest
from support import signals

from debias_cli.data.groups.registry import SOURCES
from debias_cli.training.methods.registry import METHODS


def taskset(method, found, **options):
    settings = METHODS[method].settings(options)
    groups = SOURCES[settings.group_source](found)
    return METHODS[method].sampler(groups, settings, np.random.default_rng(0))


def fitted(found, probability):
    return replace(found, correct=probability > 0.5, probability=probability)


def test_prusc_draws_every_row_in_the_proportions_of_the_papers_tenth():
    found = signals({(0, 0): 400, (0, 1): 95, (0, 3): 5, (1, 0): 10, (1, 3): 490})
    every, tenth = (taskset("prusc", found, task_set=which) for which in ("all", "tenth"))
    assert (len(every.rows), len(tenth.rows)) == (1000, 100)
    shares = [np.bincount(4 * found.labels[t.rows] + t.groups, t.weights) for t in (every, tenth)]
    assert shares[0] == pytest.approx(shares[1])
    assert every.weights[every.conflicting] == pytest.approx(0.01)


def test_dcwp_upweights_the_checkpoints_errors_and_lets_no_class_outvote_another():
    found = fitted(signals({(0, 0): 100, (1, 1): 10}), np.repeat([0.1, 0.9], [10, 100]))
    default, chosen = taskset("dcwp", found), taskset("dcwp", found, upweight=81)
    assert default.conflicting.tolist() == [True] * 10 + [False] * 100
    assert default.weights[:10].sum() == pytest.approx(1 / 2 / 3)
    assert chosen.weights[:10].sum() == pytest.approx(0.9 / 2)
    assert [each.weights[100:].sum() for each in (default, chosen)] == pytest.approx([0.5, 0.5])
    few = taskset("dcwp", fitted(found, np.repeat([0.1, 0.9], [3, 107])))
    assert few.weights[0] / few.weights[99] == pytest.approx(10)


def test_a_checkpoint_with_no_errors_still_has_rows_that_it_is_least_sure_of():
    found = fitted(signals({(0, 0): 50, (1, 1): 50}), np.linspace(0.9, 1, 100))
    assert np.flatnonzero(SOURCES["errors"](found).conflicting).tolist() == [0, 1]


def test_afr_weighs_by_the_fit_and_by_the_size_of_the_class():
    found = fitted(signals({(0, 0): 2, (1, 1): 1}), np.array([1.0, 0.5, 1]))
    # With exp(-gamma) = 1/16, the weights are 1/32, 1/8 and 1/16.
    weights = taskset("afr", found, gamma=float(np.log(16))).weights
    assert weights == pytest.approx(np.array([1, 4, 2]) / 7)


def test_dfr_balances_true_groups_or_else_classes():
    found = signals({(0, 0): 3, (0, 1): 1, (1, 1): 2})
    assert taskset("dfr", found).weights == pytest.approx(np.array([1, 1, 1, 1, 2, 2]) / 8)
    grouped = taskset(
        "dfr", replace(found, values=found.clusters, columns=["place"]), group="place"
    )
    assert grouped.weights == pytest.approx(np.array([1, 1, 1, 3, 3, 3]) / 12)


def test_a_true_group_is_hard_when_its_class_is_rarer_there_than_overall():
    found = signals({(0, 0): 8, (0, 1): 2, (1, 0): 1, (1, 1): 1})
    hard = SOURCES["true"](replace(found, values=found.clusters, columns=["place"])).conflicting
    assert hard.tolist() == [False] * 8 + [True] * 3 + [False]


def test_environments_are_drawn_equally_often():
    task = taskset("erm", signals({(0, 0): 2, (1, 1): 2})).among(np.array([7, 7, 7, 3]))
    assert task.environments.tolist() == [1, 1, 1, 0]
    assert task.weights == pytest.approx([1 / 6, 1 / 6, 1 / 6, 1 / 2])


@pytest.mark.parametrize("source", SOURCES)
def test_any_source_of_groups_can_steer_logit_adjustment(source):
    """Values 5 and 7 are no classes, and each points to the class that is commoner in it."""
    found = signals({(0, 5): 95, (0, 7): 5, (1, 5): 5, (1, 7): 95})
    found = replace(found, probe=(found.clusters == 7) * 1, values=found.clusters, columns=["c"])
    groups = SOURCES[source](fitted(found, np.where(found.probe == found.labels, 0.9, 0.1)))
    task = METHODS["remix"].sampler(groups, None, None)
    assert task.conflicting.tolist() == (found.probe != found.labels).tolist()
    if source != "errors":  # whose values say nothing of the class
        assert task.bias_labels.tolist() == found.probe.tolist()
        assert (task.bias_odds > 2).all()

"""The figures agree with other libraries, and the intervals cover as often as they claim."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, count
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_sample_weight

from debias_cli import DebiasError
from debias_cli.evaluation.grouping import Labelled, group_by
from debias_cli.evaluation.intervals import paired, wilson
from debias_cli.evaluation.metrics import by_group, purity, summarise

CLASSES = ["a", "b", "c"]


def drawn(rng, size, shares):
    labels = rng.integers(3, size=size)
    attributes = {
        "place": rng.choice(["land", "sea"], size, p=shares),
        "hour": rng.choice(["2", "10"], size),
    }
    return Labelled(labels, {name: values.astype(object) for name, values in attributes.items()})


@pytest.mark.parametrize("columns", [["place"], ["place", "hour"]])
@pytest.mark.parametrize("seed", range(3))
def test_every_figure_agrees_with_fairlearn_and_scikit_learn(seed, columns):
    rng = np.random.default_rng(seed)
    test, train = drawn(rng, 500, [0.4, 0.6]), drawn(rng, 2000, [0.9, 0.1])
    predicted = np.where(rng.random(500) < 0.7, test.labels, rng.integers(3, size=500))
    frames = [
        pd.DataFrame({"label": r.labels, **r.attributes})[["label", *columns]]
        for r in (test, train)
    ]
    theirs = MetricFrame(
        metrics={"accuracy": accuracy_score, "samples": count},
        y_true=test.labels,
        y_pred=predicted,
        sensitive_features=frames[0],
    )
    grouping, hits = group_by(columns, test, train, CLASSES), predicted == test.labels
    groups, ours = by_group(grouping, hits, None), summarise(grouping, hits, None)
    assert len(groups) == len(theirs.by_group)
    for group in groups:
        expected = theirs.by_group.loc[(CLASSES.index(group.label), *group.attributes.values())]
        assert (group.accuracy, group.samples) == pytest.approx(tuple(expected))

    cells, trained = (frame.astype(str).agg("/".join, axis=1) for frame in frames)
    even, shares = compute_sample_weight("balanced", cells), trained.value_counts()
    unbiased = accuracy_score(test.labels, predicted, sample_weight=even)
    weighted = accuracy_score(test.labels, predicted, sample_weight=even * cells.map(shares))
    rarest = cells.isin(shares.index[shares == shares.min()])
    assert ours.worst_group_accuracy == pytest.approx(theirs.group_min()["accuracy"])
    assert ours.unbiased_accuracy == pytest.approx(unbiased)
    assert ours.unbiased_accuracy_gap == pytest.approx(theirs.overall["accuracy"] - unbiased)
    assert ours.train_weighted_accuracy == pytest.approx(weighted)
    assert ours.minority_group_accuracy == accuracy_score(test.labels[rarest], predicted[rarest])


def test_groups_worked_by_hand():
    values = np.array(["Sea", "sea"] * 5 + ["", "air"], object)
    grouping = group_by(["place"], Labelled(np.zeros(12, int), {"place": values}), None, ["coat"])
    hits, before = np.arange(12) < 8, np.arange(12) % 9 > 2
    air, sea = by_group(grouping, hits, before)
    assert (air.attributes, air.samples, air.accuracy) == ({"place": "air"}, 1, 0)
    assert (sea.attributes, sea.samples, sea.accuracy) == ({"place": "Sea"}, 10, 0.8)
    # Three rows gained and one lost: 2/12 ± 1.96 × sqrt((6/12 - (2/12)²) / 12).
    assert sea.difference.value == 0.2
    assert sea.difference.interval == pytest.approx((-0.2221, 0.5555), abs=1e-4)
    assert summarise(grouping, hits, None).minority_group_accuracy is None


def test_a_group_that_training_lacks_is_the_minority():
    train = Labelled(np.array([0, 0, 1]), {"patch": np.array(["no", "yes", "no"], object)})
    test = Labelled(np.array([0, 0, 1, 1]), {"patch": np.array(["no", "yes", "no", "yes"], object)})
    found = summarise(group_by(["patch"], test, train, CLASSES), np.arange(4) < 3, None)
    assert (found.minority_group_accuracy, found.train_weighted_accuracy) == (0, 1)


def test_purity_worked_by_hand():
    clusters, values = np.array([0, 0, 0, 1, 1, 1, 1]), np.array([0, 0, 1, 1, 1, 2, -1])
    assert purity(clusters, values) == 4 / 6


def test_a_column_of_ids_is_refused():
    rows = Labelled(np.arange(40_000) % 3, {"id": np.arange(40_000).astype(str).astype(object)})
    with pytest.raises(DebiasError, match="120,000 groups, and the limit is 100,000"):
        group_by(["id"], rows, None, CLASSES)


@pytest.mark.parametrize(("right", "total"), [(0, 1), (8, 10), (30, 30), (402, 500)])
def test_wilsons_interval_is_scipys(right, total):
    expected = binomtest(right, total).proportion_ci(method="wilson")
    assert wilson(right, total) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("size", [10, 30, 100, 1000])
def test_the_intervals_cover_the_truth_nineteen_times_in_twenty(size):
    rng, plain, changes = np.random.default_rng(size), [], []
    for _ in range(6000):
        gain, loss, both, _ = chances = rng.dirichlet([1, 1, 4, 1])
        gained, lost, kept, _ = rng.multinomial(size, chances).tolist()
        low, high = wilson(gained + kept, size)
        plain.append(low <= gain + both <= high)
        low, high = paired(gained, lost, size)
        changes.append(low <= gain - loss <= high)
    assert 0.94 < np.mean(plain) < 0.965
    assert 0.94 < np.mean(changes) < (0.965 if size >= 100 else 0.99)

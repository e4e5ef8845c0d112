import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, homogeneity_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import signals

from debias_cli.data.groups.clusters import NEUTRAL, dominant_classes, from_clusters
from debias_cli.data.groups.kmeans import kmeans, sample_for
from debias_cli.data.groups.probe import FOLDS, Folds, Probe, from_probe
from debias_cli.training.batches import Sampler
from debias_cli.training.methods.registry import METHODS
from debias_cli.training.taskset import TaskSet


def prusc(found):
    method = METHODS["prusc"]
    return method.sampler(from_clusters(found), method.settings({"task_set": "tenth"}), rng())


def balanced(found):
    return TaskSet.balanced(from_probe(found))


def rng():
    return np.random.default_rng(0)


def probe(features, labels, train):
    folds = Folds.of(labels, train, rng())
    probes = [folds.probe(fold, features[folds.sample]) for fold in range(FOLDS + 1)]
    return folds.predict(probes, np.arange(len(labels)), features)[0]


@pytest.mark.parametrize("seed", range(5))
def test_kmeans_neither_merges_nor_splits_clear_clusters(seed):
    truth = np.arange(600) % 12
    points = np.eye(12)[truth] + rng().normal(0, 0.01, (600, 12))
    assert adjusted_rand_score(truth, kmeans(points, 12, seed).nearest(points)) == 1


def test_kmeans_with_many_clusters_keeps_the_classes_apart():
    truth = np.arange(3000) % 100
    points = np.eye(100)[truth] + rng().normal(0, 0.05, (3000, 100))
    assert homogeneity_score(truth, kmeans(points, 200, 0).nearest(points)) > 0.995


@pytest.mark.parametrize("isolate", [False, True])
def test_kmeans_clusters_by_direction_and_assigns_rows_it_was_not_fitted_on(isolate):
    truth = np.arange(200) % 2
    points = (np.eye(2)[truth] + rng().normal(0, 0.05, (200, 2))) * rng().uniform(1, 99, (200, 1))
    found = kmeans(points[:150], k=2, seed=2**40, isolate=isolate)
    assert adjusted_rand_score(truth, found.nearest(points)) == 1
    assert found.device == "cpu"


def test_a_class_dominates_from_ninety_percent():
    counts = np.array([[9, 1], [11, 89], [0, 0], [0, 3], [63, 7]])
    assert dominant_classes(counts).tolist() == [0, NEUTRAL, NEUTRAL, 1, 0]


def test_the_papers_task_set_takes_all_hard_cases_then_equal_draws():
    found = signals(
        {(0, 0): 400, (0, 1): 60, (0, 2): 30, (0, 3): 5, (1, 0): 10, (1, 2): 10, (1, 3): 485}
    )
    task = prusc(found)
    drawn = np.zeros((2, 4), int)
    np.add.at(drawn, (found.labels[task.rows], task.groups), 1)
    # Fifty a class. Cluster 2 is neutral, and has only ten rows of class 1 to give.
    assert drawn.tolist() == [[15, 15, 15, 5], [10, 0, 10, 30]]
    assert task.conflicting.sum() == 15


def test_the_task_set_grows_to_hold_every_hard_case_and_stays_balanced():
    found = signals({(0, 0): 900, (1, 0): 90, (1, 1): 10})
    task = prusc(found)
    assert task.conflicting.sum() == 90
    assert np.bincount(found.labels[task.rows]).tolist() == [90, 90]


def test_the_probes_task_set_is_even_over_class_and_verdict():
    found = signals({(0, 0): 90, (0, 1): 10, (1, 1): 20})
    task = balanced(found)
    shares = np.bincount(2 * found.labels + task.conflicting, task.weights)
    assert shares == pytest.approx([0.25, 0.25, 0.5])


def test_only_the_rarer_of_a_classs_two_cells_has_a_margin():
    found = signals({(0, 0): 90, (0, 1): 10, (1, 1): 20})
    expected = np.repeat([0, np.log(3), 0], [90, 10, 20])
    assert balanced(found).margins == pytest.approx(expected)
    assert not prusc(found).margins.any()


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.dictionaries(
        st.tuples(st.integers(0, 5), st.integers(0, 5)), st.integers(1, 80), min_size=1
    ),
    st.sampled_from([prusc, balanced]),
)
def test_every_class_weighs_the_same_in_any_task_set(counts, build):
    found = signals(counts)
    task, present = build(found), np.unique(found.labels)
    shares = np.bincount(found.labels[task.rows], task.weights)
    assert shares[present] == pytest.approx(1 / len(present))
    assert len(set(task.rows)) == len(task.rows)


def test_the_probe_is_wrong_where_the_shortcut_is():
    labels = np.arange(600) % 2
    cue = np.where(rng().random(600) < 0.9, labels, 1 - labels)
    features = cue[:, None] + rng().normal(0, 0.1, (600, 8))
    assert (probe(features, labels, np.arange(500)) == cue).all()


def test_the_probe_never_sees_the_row_that_it_judges():
    labels, noise = np.arange(120) % 2, rng().normal(size=(120, 4000))
    hits = probe(noise, labels, np.arange(90)) == labels
    assert max(hits[:90].mean(), hits[90:].mean()) < 0.75  # fitted on them, it gets every one


@pytest.mark.parametrize("classes", [2, 3])
def test_the_probe_answers_as_scikit_learn_does(classes):
    labels = 2 * (np.arange(300) % classes)
    features = labels[:, None] + rng().normal(5, 3, (300, 8))
    regression = LogisticRegression(C=1e-3, class_weight="balanced")
    theirs = make_pipeline(StandardScaler(), regression).fit(features, labels)
    predicted, confidence = Probe.fitted(features, labels).predict(features)
    assert (predicted == theirs.predict(features)).all()
    assert confidence == pytest.approx(theirs.predict_proba(features).max(axis=1))


def test_large_data_is_fitted_on_a_sample_that_keeps_a_rare_class_whole():
    labels, train = (np.arange(200_000) % 1000 == 0).astype(int), np.arange(100_000)
    assert np.bincount(labels[Folds.of(labels, train, rng()).sample]).tolist() == [16_384, 100]
    assert [len(sample_for(k, train, rng())) for k in (8, 2000, 9000)] == [32_768, 80_000, 100_000]


def test_the_sampler_draws_by_weight():
    labels, weights = np.array([3, 0, 3, 0, 1]), np.array([0.1, 0.2, 0.3, 0.05, 0.35])
    sampler, stream = Sampler(labels, weights), rng()
    drawn = np.concatenate([sampler.draw(30, stream) for _ in range(1000)])
    assert np.bincount(drawn) / len(drawn) == pytest.approx(weights, abs=0.01)


def test_a_batch_holds_classmates_even_among_a_thousand_classes():
    labels = np.arange(5000) % 1000
    drawn = Sampler(labels, np.ones(5000)).draw(64, rng())
    assert np.unique(labels[drawn], return_counts=True)[1].tolist() == [4] * 16

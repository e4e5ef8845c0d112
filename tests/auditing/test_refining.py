"""Refining hints into probes, which find the few rows that break a strong shortcut."""

import numpy as np
import pytest

from debias_cli.auditing.discovery import UNNAMED, Discovery
from debias_cli.auditing.evidence import Evidence, Outcomes
from debias_cli.auditing.refining import Hint, Refiner, standard_scores
from debias_cli.data.attribute import Attribute
from debias_cli.data.sample import Sample

ROWS = np.arange(1200)
EVEN = np.ones(len(ROWS))


def cued(rng, classes, values, distance, share=0.05):
    """Return features that show the class and a cue, the labels, and which rows break the cue."""
    labels, breaks = ROWS % classes, rng.random(len(ROWS)) < share
    cue = (labels + breaks * rng.integers(1, values, len(ROWS))) % values
    points = rng.normal(size=(len(ROWS), 40))
    points[ROWS, cue] += distance / np.sqrt(2)
    points[ROWS, 20 + labels] += 1.5
    return points, labels, breaks


def doubts(points, labels, values):
    """Those of a checkpoint that reads both the cue and the class."""
    return standard_scores(-points[ROWS, labels % values] - points[ROWS, 20 + labels], labels, EVEN)


def probes(points, labels, values, attributes=()):
    refiner = Refiner.of([points], labels, EVEN, doubts(points, labels, values))
    return [each for each in refiner.probes(attributes, []) if each.clarity >= 1]


def assert_marks(probe, breaks):
    marked = probe.codes != probe.hint.usual
    assert breaks[marked].mean() > 0.75
    assert marked[breaks].mean() > 0.65


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("classes", "distance"), [(2, 4.2), (3, 6)])
def test_the_checkpoints_doubts_alone_lead_to_the_rows_that_break_a_cue(classes, distance, seed):
    points, labels, breaks = cued(np.random.default_rng(seed), classes, classes, distance)
    (probe,) = probes(points, labels, classes)
    assert_marks(probe, breaks)
    assert probe.chances.mean() == pytest.approx(breaks.mean(), abs=0.02)


def test_a_rough_attribute_leads_to_a_cue_that_many_classes_share():
    rng = np.random.default_rng(0)
    points, labels, breaks = cued(rng, 8, 2, 7)
    rough = points[:, :2] + rng.normal(0, 3, (len(ROWS), 2))
    (probe,) = probes(points, labels, 2, [rough, rng.normal(size=(len(ROWS), 2))])
    assert_marks(probe, breaks)


def test_two_cues_get_a_probe_each_however_many_hints_lead_to_them():
    rng = np.random.default_rng(0)
    (one, labels, first), (other, _, second) = cued(rng, 2, 2, 7), cued(rng, 2, 2, 7)
    hints = [each[:, :2] + rng.normal(size=(len(ROWS), 2)) for each in (one, other, one, other)]
    both = doubts(one, labels, 2) + doubts(other, labels, 2)
    refiner = Refiner.of([np.c_[one, other[:, :2]]], labels, EVEN, both)
    found = [each for each in refiner.probes(hints, []) if each.clarity >= 1]
    found.sort(key=lambda each: -each.chances[first].mean())
    for probe, breaks in zip(found, (first, second), strict=True):
        assert_marks(probe, breaks)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("classes", [2, 6])
def test_rows_that_are_merely_hard_give_no_clear_probe(classes, seed):
    points, labels, _ = cued(np.random.default_rng(seed), classes, classes, 3, share=0)
    assert probes(points, labels, classes, [points[:, :2], points[:, 20:22]]) == []


def test_a_rare_variety_in_each_class_is_no_cue_since_they_have_nothing_in_common():
    points, labels, _ = cued(np.random.default_rng(0), 2, 2, 8, share=0)
    is_rare = ROWS % 40 < 2
    points[ROWS, 30 + labels] += 12 * is_rare
    refiner = Refiner.of([points], labels, EVEN, 0 * EVEN)
    probe = refiner.refined(Hint(labels, 1 - labels, 1.0 * is_rare))
    assert probe.distance > 5
    assert probe.clarity < 0.5


def mislabelled(rng, share):
    """Return features in which the class shows clearly, though 4% of the labels are wrong, with
    which rows break a fainter cue, and noisy scores for the classes' names."""
    points, labels, breaks = cued(rng, 2, 2, 4.5, share)
    points[ROWS, 20 + (labels ^ (rng.random(len(ROWS)) < 0.04))] += 7
    points[ROWS, 20 + labels] -= 1.5
    return points, labels, breaks, points[:, 20:22] + rng.normal(0, 0.3, (len(ROWS), 2))


@pytest.mark.parametrize("seed", range(3))
def test_the_classes_names_keep_a_probe_from_mislabelled_rows(seed):
    points, labels, breaks, zero_shot = mislabelled(np.random.default_rng(seed), 0.05)
    given = [points], labels, EVEN, doubts(points, labels, 2)
    misled, guided = (
        each.refined(each.doubted()) for each in (Refiner.of(*given), Refiner.of(*given, zero_shot))
    )
    assert breaks[misled.codes != labels].mean() < 0.5
    assert guided.clarity >= 1
    assert_marks(guided, breaks)


def test_names_that_do_not_tell_the_classes_apart_change_nothing():
    points, labels, _ = cued(np.random.default_rng(0), 2, 2, 5)
    given = [points], labels, EVEN, 0 * EVEN
    assert np.array_equal(Refiner.of(*given, points[:, 30:32]).points, Refiner.of(*given).points)


def test_the_samples_weights_give_the_share_of_the_whole_data():
    points, labels, breaks = cued(np.random.default_rng(0), 2, 2, 6, share=0.2)
    weights = np.where(breaks, 1, 5)
    refiner = Refiner.of([points], labels, weights, doubts(points, labels, 2))
    probe = refiner.refined(refiner.doubted())
    assert probe.clarity >= 1
    assert np.average(probe.chances, weights=weights) == pytest.approx(0.048, abs=0.01)


@pytest.mark.parametrize(
    ("sign", "noise", "name"), [(1, 1, "age"), (-1, 1, "age"), (1, 9, UNNAMED)]
)
def test_a_cue_in_degrees_is_apart_from_the_class_and_takes_the_name_that_fits(sign, noise, name):
    rng = np.random.default_rng(0)
    points, labels, breaks = cued(rng, 2, 2, 3.7)
    scores = sign * (points[:, :2] + rng.normal(0, noise, (len(ROWS), 2)))
    age = Attribute("age", "words", ["a", "b"], ROWS, scores.argmax(axis=1), EVEN, scores=scores)
    discovery = Discovery(Sample(ROWS, EVEN), labels, points, [], doubts(points, labels, 2))
    outcomes = Outcomes(labels, ROWS >= 0, EVEN, ROWS >= 0, ROWS < 0)
    (found,) = [e for e in discovery.groups([age], []) if discovery.is_apart(Evidence(e, outcomes))]
    assert found.name == name
    assert np.mean(Evidence(found, outcomes).breaks(ROWS) == breaks) > 0.97
    assert name == UNNAMED or np.mean(found.codes == age.codes) > 0.8

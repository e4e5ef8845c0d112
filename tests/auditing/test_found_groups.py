"""Finding groups in features, telling them from the class's own appearance, and naming them."""

from types import SimpleNamespace

import numpy as np
import pytest

from debias_cli.auditing.discovery import UNNAMED, Discovery
from debias_cli.auditing.evidence import Evidence, Outcomes
from debias_cli.auditing.ranking import Lead
from debias_cli.auditing.refining import standard_scores
from debias_cli.auditing.verdict import named
from debias_cli.auditing.vocabulary import Entry, Vocabulary
from debias_cli.auditing.words import Words
from debias_cli.data.attribute import Attribute
from debias_cli.data.sample import Sample

ROWS = np.arange(600)
LABELS, SAMPLE = ROWS % 2, Sample(ROWS, np.ones(len(ROWS)))


def features(rng, *axes):
    """Noise in 30 dimensions, to the first few of which these values are added."""
    points = rng.normal(size=(len(ROWS), 30))
    points[:, : len(axes)] += np.transpose(axes)
    return points


def doubts(points):
    """Those of a checkpoint that reads the first two dimensions."""
    return standard_scores(points[:, :2].sum(axis=1) * (1 - 2 * LABELS), LABELS, SAMPLE.weights)


def judged(points, *named):
    """Return each attribute that the search ends with, and whether it is apart from the class."""
    discovery = Discovery(SAMPLE, LABELS, points, [], doubts(points))
    outcomes = Outcomes(LABELS, ROWS >= 0, np.ones(len(ROWS)), ROWS >= 0, ROWS < 0)
    found = discovery.groups(named, [points[:, 0] > points[:, 0].mean()])
    return [(each, discovery.is_apart(Evidence(each, outcomes))) for each in found]


def in_words(name, scores):
    codes = 1 * (scores > scores.mean())
    return Attribute(name, "words", ["a", "b"], ROWS, codes, SAMPLE.weights, trait_of="people")


def tied(rng, share):
    return np.where(rng.random(len(ROWS)) < share, LABELS, 1 - LABELS)


def test_a_kind_of_image_that_both_classes_have_is_found_with_no_name_to_go_by():
    rng = np.random.default_rng(0)
    kind = tied(rng, 0.93)
    ((group, is_apart),) = judged(features(rng, 7 * kind, 2 * LABELS))
    assert (group.name, group.source, is_apart) == (UNNAMED, "clusters", True)
    assert max(np.mean(group.codes == kind), np.mean(group.codes != kind)) > 0.99


def test_a_group_takes_the_name_that_fits_it_and_is_read_with_fewer_errors():
    rng = np.random.default_rng(0)
    kind = tied(rng, 0.75)
    rough, other = (in_words(n, w * kind + rng.normal(size=600)) for n, w in (("x", 3), ("y", 0)))
    _, (group, is_apart) = judged(features(rng, 6 * kind, 2 * LABELS), rough, other)
    assert (group.name, is_apart) == ("x", True)
    assert np.mean(rough.codes == kind) < 0.95 < 0.99 < np.mean(group.codes == kind)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "appearance",
    [
        lambda rng: 2.5 * LABELS,
        lambda rng: (1 + 4 * LABELS) * rng.exponential(size=600),
        lambda rng: 9 * LABELS * (rng.random(600) < 0.4),
        lambda rng: 9 * tied(rng, 0.95),
    ],
    ids=["in degrees", "with a long tail", "a variety of one class", "with wrong labels"],
)
def test_the_classs_own_appearance_is_never_taken_for_something_else(appearance, seed):
    rng = np.random.default_rng(seed)
    points = features(rng, appearance(rng))
    found = judged(points, in_words("looks", points[:, 0]))
    assert [is_apart for _, is_apart in found] == [False] * max(1, len(found))


def test_the_usual_look_of_one_class_in_many_is_no_shortcut():
    rng, labels = np.random.default_rng(0), ROWS % 6
    usual = rng.random(600) < np.where(labels == 0, 0.85, 0.02)
    discovery = Discovery(
        SAMPLE, labels, features(rng, 5 * usual, *(3 * np.eye(6)[labels].T)), [], 0.0 * ROWS
    )
    outcomes = Outcomes(labels, ROWS >= 0, np.ones(600), ROWS >= 0, ROWS < 0)
    evidence = Evidence(discovery.groups([], [usual])[0], outcomes)
    assert evidence.association > 0.7
    assert not discovery.is_apart(evidence)


PHRASES = [f"thing {number}" for number in range(60)]


def reader(images):
    """Each phrase, and each of two subjects, has an axis of its own."""
    names = [*PHRASES, "a page", "a cell"]
    vectors = {f"a photo of {name}.": axis for name, axis in zip(names, np.eye(62), strict=True)}
    return Words(SAMPLE, images, lambda _: vectors, (LABELS, ROWS >= 0))


@pytest.mark.parametrize(
    ("shifted", "topic", "name"),
    [([7], "any", "thing 7"), (range(20), "any", UNNAMED), ([7], "pages", UNNAMED)],
)
def test_a_phrase_names_a_group_only_if_it_stands_out_and_its_topic_shows(shifted, topic, name):
    rng = np.random.default_rng(0)
    kind, images = tied(rng, 0.8), rng.normal(size=(600, 62))
    images[:, shifted] += 3 * kind[:, None]
    images[:, -1] += 5
    vocabulary = Vocabulary({"pages": ["a page"], "cells": ["a cell"]}, [], {topic: PHRASES})
    group = Attribute(UNNAMED, "clusters", ["out", "in"], ROWS, kind, SAMPLE.weights)
    found = reader(images).named(group, vocabulary)
    assert (found.name, found.values[1]) == (name, "in" if name == UNNAMED else f"showing {name}")


@pytest.mark.parametrize(("first", "is_apart"), [("thing 7", False), ("thing 8", True)])
def test_a_group_that_is_best_described_by_a_classs_name_is_not_apart(first, is_apart):
    rng = np.random.default_rng(0)
    kind, images = tied(rng, 0.8), rng.normal(size=(600, 62))
    images[:, 7] += 3 * kind
    encoding = SimpleNamespace(
        rows=SimpleNamespace(questions={"": ROWS}, classes=[first, "thing 9"]),
        identity={"name": "axes"},
        words=lambda _: reader(images),
        vocabulary=Vocabulary({}, [], {"any": PHRASES}),
    )
    outcomes = Outcomes(LABELS, ROWS >= 0, np.ones(600), ROWS >= 0, ROWS < 0)
    group = Attribute(UNNAMED, "clusters", ["out", "in"], ROWS, kind, SAMPLE.weights)
    lead = named(Lead(Evidence(group, outcomes), is_apart=True), encoding)
    assert (lead.evidence.attribute.name, lead.is_apart) == ("thing 7", is_apart)


def test_no_attribute_is_read_from_a_topic_that_the_pictures_do_not_show():
    images = np.random.default_rng(0).normal(size=(600, 62)) + 5 * np.eye(62)[-1]
    values = {"a": ["thing 0"], "b": ["thing 1"]}
    entries = [Entry("pages", "script", values), Entry("cells", "stain", values)]
    vocabulary = Vocabulary({"pages": ["a page"], "cells": ["a cell"]}, entries, {})
    assert [each.name for each in reader(images).attributes(vocabulary)] == ["stain"]

"""The audit's statistics, against other libraries and against simulation."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps
from scipy.stats import contingency, fisher_exact, norm

from debias_cli.auditing.evidence import Evidence, Outcomes
from debias_cli.auditing.groups import _shortcuts
from debias_cli.auditing.ranking import Lead, counted, rank
from debias_cli.auditing.reliance import effect
from debias_cli.auditing.traits import weighed
from debias_cli.auditing.trials import Trial
from debias_cli.auditing.verdict import Audited, Auditor
from debias_cli.auditing.vocabulary import Entry
from debias_cli.auditing.words import Words
from debias_cli.data.attribute import Attribute
from debias_cli.data.groups.attributes import association
from debias_cli.data.modality import Edit
from debias_cli.data.sample import Sample
from debias_cli.data.vision.file_properties import measure
from debias_cli.data.vision.images import ImageFiles

ROWS = np.arange(4000)
LABELS, VALIDATING = ROWS % 2, ROWS >= 3000


def tied(rng, share=0.9):
    return np.where(rng.random(len(ROWS)) < share, LABELS, 1 - LABELS)


def evidence(codes, correct, name="cue", sample=None, source="column", margins=None):
    rows, weights = sample or (ROWS, np.ones(len(ROWS)))
    attribute = Attribute(name, source, ["a", "b"], rows, codes[rows], weights)
    margins = 2.0 * correct - 1 if margins is None else margins
    return Evidence(attribute, Outcomes(LABELS, correct, margins, ~VALIDATING, VALIDATING))


def names(*given, suspected=()):
    leads = [Lead(each, True, True) for each in suspected] + [Lead(each, True) for each in given]
    found = rank(counted(leads)).findings
    return [(each.evidence.attribute.name, each.similar) for each in found if each.is_confirmed]


def test_the_association_is_cramers_v_whatever_the_classes_sizes():
    table = np.array([[70, 20, 10], [10, 30, 60]]) * 1e6
    expected = contingency.association(table.astype(int))
    assert association(table, table) == pytest.approx(expected)
    assert association(table * [[9], [1]], table) == pytest.approx(expected)


def test_the_effect_is_the_slope_of_a_regression_and_the_test_is_near_mantel_and_haenszels():
    rng = np.random.default_rng(0)
    flags = 1 * (tied(rng, 0.7) != LABELS)
    correct = 1.0 * (rng.random(len(ROWS)) < 0.6 + 0.1 * LABELS - 0.03 * flags)
    found = effect(correct, flags, LABELS, np.ones(len(ROWS)), ROWS)
    slopes = np.linalg.lstsq(np.c_[flags, LABELS, 1 - LABELS], correct)[0]
    assert found.size == pytest.approx(-slopes[0])
    strata = [(flags[each == LABELS], 1 - correct[each == LABELS]) for each in (0, 1)]
    excess = sum(flag @ wrong - flag.sum() * wrong.mean() for flag, wrong in strata)
    variance = sum(len(f) ** 2 / (len(f) - 1) * f.var() * wrong.var() for f, wrong in strata)
    assert norm.isf(found.p_value) == pytest.approx(excess / np.sqrt(variance), rel=0.02)


def test_reliance_is_the_attributes_share_of_the_margin_and_needs_no_error():
    rng = np.random.default_rng(0)
    codes = tied(rng)
    margins = 3 + np.where(codes == LABELS, 1, -1) + rng.uniform(-1, 1, len(ROWS))
    lead = Lead(evidence(codes, margins > 0, margins=margins), is_apart=True)
    assert lead.evidence.reliance == pytest.approx(1 / 4, abs=0.01)
    assert (lead.support, lead.is_confirmed) == (["margin"], True)
    doubtful = Lead(lead.evidence, is_apart=False)
    assert (doubtful.is_finding, doubtful.is_confirmed) == (True, False)


def test_the_margin_alone_does_not_confirm_a_files_metadata():
    codes = tied(np.random.default_rng(0))
    for low, expected in ((0.5, False), (-0.5, True)):
        margins = np.where(codes == LABELS, 2, low)
        found = evidence(codes, margins > 0, source="file", margins=margins)
        found = Evidence(replace(found.attribute, external=True), found.outcomes)
        assert Lead(found, is_apart=True).is_finding
        assert Lead(found, is_apart=True).is_confirmed == expected


def flipping(found, mixes, is_direct=False):
    """A lead whose only support is an edit that flips every answer."""
    edit = Edit("", None, mixes, is_direct)
    return Lead(found, True, trial=Trial(None, edit, np.ones(64, bool), np.zeros(64, bool), []))


@pytest.mark.parametrize("is_direct", [False, True])
def test_only_an_edit_of_that_very_property_confirms_a_files_metadata(is_direct):
    found = evidence(tied(np.random.default_rng(0)), ROWS >= 0, source="file")
    found = Evidence(replace(found.attribute, external=True), found.outcomes)
    lead = flipping(found, ("sharpness",), is_direct)
    assert (lead.support, lead.is_confirmed) == (["edit"], is_direct)


def trait(topic, codes, margins):
    found = evidence(codes, margins > 0, source="words", margins=margins)
    return Evidence(replace(found.attribute, trait_of=topic), found.outcomes)


@pytest.mark.parametrize("kind", ["surroundings", "artefact", "colour"])
def test_only_an_edit_of_the_surroundings_shows_that_a_mildly_tied_place_matters(kind):
    place = trait("places", tied(np.random.default_rng(0), 0.75), np.ones(len(ROWS)))
    lead = weighed(Lead(place, True), lambda _: flipping(place, (kind,)))
    assert lead.is_confirmed == (kind == "surroundings")


@pytest.mark.parametrize(
    ("share", "rare_margins", "lost", "confirmed"),
    [(0.75, (1.2, 1.2), 0.4, False), (0.75, (2, -0.4), 1.2, True), (0.95, (1.2, 1.2), 0.38, True)],
)
def test_a_mildly_tied_kind_of_subject_is_confirmed_only_if_it_costs_a_group_dear(
    share, rare_margins, lost, confirmed
):
    rng = np.random.default_rng(0)
    codes = tied(rng, share)
    margins = np.where(codes == LABELS, 2, np.array(rare_margins)[LABELS])
    found = trait("people", codes, margins + rng.uniform(-0.1, 0.1, len(ROWS)))
    lead = weighed(Lead(found, True), None)
    assert found.margin_lost == pytest.approx(lost, abs=0.02)
    assert (lead.is_confirmed, lead.is_relied_on, lead.is_finding) == (confirmed, True, True)


def test_two_rows_of_a_class_do_not_make_a_trait_costly():
    codes = np.where(LABELS == 0, tied(np.random.default_rng(0), 0.5), ROWS > 3)
    margins = np.where((LABELS == 1) & (codes == 0), -1.0, 2.0)
    assert trait("people", codes, margins).margin_lost == pytest.approx(1.5 * 2 / 7)


def test_attributes_that_are_tied_to_the_class_but_move_nothing_are_not_found():
    rng = np.random.default_rng(0)
    correct = rng.random(len(ROWS)) < np.where(LABELS, 0.6, 0.9)
    tried = [evidence(tied(rng), correct) for _ in range(200)]
    assert 0.01 < np.mean([each.errors.p_value < 0.05 for each in tried]) < 0.08
    assert not names(*tried)


@pytest.mark.parametrize("accuracy", [0.05, 0.15, 0.5, 0.95])
@pytest.mark.parametrize("flagged", [6, 12, 40])
def test_the_test_of_errors_keeps_its_level_in_easy_and_in_hard_classes(accuracy, flagged):
    rng, rows = np.random.default_rng(0), np.arange(400)
    found = [
        effect(rng.random(400) < accuracy, rows < flagged, 0 * rows, np.ones(400), rows).p_value
        for _ in range(400)
    ]
    assert np.mean(np.array(found) <= 0.05) <= 0.06
    assert np.mean(np.array(found) <= 0.005) <= 0.01


def test_twelve_errors_in_a_class_that_is_mostly_wrong_are_as_little_evidence_as_fisher_says():
    rows = np.arange(400)
    found = effect(rows >= 342, rows < 12, 0 * rows, np.ones(400), rows)
    expected = fisher_exact([[0, 12], [58, 330]], alternative="less").pvalue
    assert found.p_value == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("classes", [2, 10, 40])
def test_the_largest_of_many_gaps_is_taken_for_real_no_more_often_than_stated(classes):
    rng, rows = np.random.default_rng(0), np.arange(50 * classes)
    labels, every = rows % classes, np.ones(len(rows), bool)

    def measured(gap):
        codes = 1 * (rng.random(len(rows)) < 0.25)
        correct = rng.random(len(rows)) < 0.85 - gap * codes * (labels == 1)
        attribute = Attribute("cue", "column", ["a", "b"], rows, codes, np.ones(len(rows)))
        return Evidence(attribute, Outcomes(labels, correct, 1.0 * correct, ~every, every))

    alarms = [(each.proven_gap(1) > 0, each.interval()[0] > 0) for each in map(measured, [0] * 200)]
    assert np.mean(alarms, axis=0).max() <= 0.05
    assert np.mean([measured(0.8).proven_gap(1) > 0.5 for _ in range(40)]) > 0.7


def test_the_interval_covers_the_gap_on_a_sample_that_is_rich_in_errors():
    rng, covered, gaps = np.random.default_rng(0), [], []
    for _ in range(100):
        codes = tied(rng, 0.8)
        correct = (LABELS == 1) | (rng.random(len(ROWS)) < np.where(codes == 0, 0.95, 0.55))
        sample = Sample.of(4 * VALIDATING + 2 * LABELS + correct, 480, rng)
        found = evidence(codes, correct, sample=sample)
        low, high = found.interval()
        covered.append(low <= 0.4 <= high)
        gaps.append(found.gap)
    assert np.mean(covered) >= 0.9
    assert np.mean(gaps) == pytest.approx(0.4, abs=0.03)


def test_two_shortcuts_are_both_found_and_a_noisy_copy_is_merged():
    rng = np.random.default_rng(0)
    first, second = tied(rng), tied(rng, 0.85)
    copy = np.where(rng.random(len(ROWS)) < 0.8, first, 1 - first)
    correct = (first == LABELS) & ((second == LABELS) | (rng.random(len(ROWS)) < 0.4))
    given = [
        evidence(c, correct, n) for n, c in {"copy": copy, "second": second, "first": first}.items()
    ]
    assert names(*given) == [("first", ["copy"]), ("second", [])]


@pytest.mark.parametrize(("clarity", "others"), [(1.5, []), (0, ["rough"])])
def test_accepting_a_clear_probe_lets_no_rougher_finding_dilute_its_groups(clarity, others):
    rng = np.random.default_rng(0)
    cue, rough = tied(rng, 0.95), tied(rng, 0.8)
    correct = (cue == LABELS) & ((rough == LABELS) | (rng.random(len(ROWS)) < 0.4))

    def lead(codes, name, **more):
        found = evidence(codes, correct, name)
        return Lead(Evidence(replace(found.attribute, **more), found.outcomes), True)

    probe, accepted = lead(cue, "probe", clarity=clarity), lead(cue, "cue", decision="repair")
    auditor = Auditor(SimpleNamespace(leads=[probe]), None, None, None)
    vars(auditor)["decided"] = [accepted]
    audited = Audited(None, [accepted, lead(rough, "rough")], [], [], auditor, False)
    assert [first.attribute.name for first, *_ in _shortcuts(audited, "")] == others


def test_attributes_of_different_rows_are_not_alike():
    codes, halves = tied(np.random.default_rng(0)), np.split(ROWS, 2)
    one, other = (evidence(codes, ROWS >= 0, sample=(rows, np.ones(2000))) for rows in halves)
    assert (one.similarity(other), one.similarity(one)) == (0, pytest.approx(1))


def test_file_properties_are_measured(tmp_path):
    noise = np.random.default_rng(0).integers(80, size=(40, 60, 3), dtype=np.uint8)
    image, exif = Image.fromarray(noise + np.uint8([0, 0, 150])), Image.Exif()
    exif[271], exif[272] = "Acme", "One"
    (tmp_path / "Train/site/Cat").mkdir(parents=True)
    paths = ["Train/site/Cat/a.jpg", "b.png", "c.png"]
    image.save(tmp_path / paths[0], quality=85, exif=exif)
    image.filter(ImageFilter.GaussianBlur(2)).save(tmp_path / paths[1])
    ImageOps.expand(image.convert("L"), (0, 10)).save(tmp_path / paths[2])
    photo, blurred, boxed = (measure(ImageFiles(tmp_path, paths), row, "cat") for row in range(3))
    assert list(photo.values())[:9] == [
        "60 × 40", "landscape", "JPEG", "quality 85", "RGB", "Acme One", "site", "blue", "no border"
    ]  # fmt: skip
    assert blurred["sharpness"] < photo["sharpness"] - 0.5
    assert [boxed[key] for key in ("aspect", "colour mode", "borders")] == [
        "square",
        "greyscale",
        "dark border",
    ]


def test_a_weak_suspicion_does_not_hide_a_stronger_finding():
    rng = np.random.default_rng(0)
    cue = tied(rng, 0.8)
    guess = np.where(rng.random(len(ROWS)) < 0.88, cue, 1 - cue)
    found = names(evidence(cue, cue == LABELS), suspected=[evidence(guess, cue == LABELS, "guess")])
    assert found == [("cue", []), ("guess", [])]


def test_a_common_values_strays_do_not_swamp_a_rare_group():
    rng, labels = np.random.default_rng(0), np.arange(4000) % 2
    truth = rng.random(len(labels)) < np.where(labels, 0.02, 0.3)
    lean = 0.05 * (3 * truth + rng.normal(size=len(labels)))
    images, axes = np.stack([-lean, lean], axis=1), np.eye(2)
    sample, entry = Sample(np.arange(4000), np.ones(4000)), Entry("", "x", {"a": ["a"], "b": ["b"]})

    def strays(*training):
        words = Words(sample, images, lambda texts: dict(zip(texts, axes, strict=True)), *training)
        return ((words.attribute(entry).codes == 1) & ~truth & (labels == 1)).sum()

    assert strays((labels, np.ones(4000, bool))) < strays() / 2


def test_a_new_gap_shows_on_a_sample_that_was_drawn_by_another_models_errors():
    rng = np.random.default_rng(0)
    codes, before = tied(rng, 0.75), rng.random(len(ROWS)) > 0.07
    after = before & ~((codes != LABELS) & (rng.random(len(ROWS)) < 0.4))
    sample = Sample.of(4 * VALIDATING + 2 * LABELS + before, 800, rng)
    found = evidence(codes, before, sample=sample).of_model(ROWS, after)
    assert found.errors.size == pytest.approx(evidence(codes, after).errors.size, abs=0.08)
    assert Lead(found, is_apart=True, tests=10).support == ["errors"]

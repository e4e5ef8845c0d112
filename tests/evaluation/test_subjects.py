"""Where subjects are known, every test and interval treats a subject as one observation."""

import numpy as np
import pytest
from scipy.stats import binomtest
from support import AS_STORED, answered, reads_red

import debias_cli
from debias_cli.auditing.evidence import Evidence, Outcomes
from debias_cli.data.attribute import Attribute
from debias_cli.data.groups.groups import Groups
from debias_cli.evaluation import bootstrap
from debias_cli.evaluation.grouping import Labelled, group_by
from debias_cli.evaluation.harm import class_changes, given_up
from debias_cli.evaluation.metrics import overall
from debias_cli.evaluation.selection.score import Validation


def patients(folder, plan, slices, column="patient_id"):
    """Each entry of the plan is a number of patients, and their split, label, answer and site."""
    folder.mkdir(exist_ok=True)
    each = [entry for count, *entry in plan for _ in range(count)]
    blocks = [(slices, *entry, f"p{number}") for number, entry in enumerate(each)]
    return answered(folder, blocks, ["site", column])


def test_more_slices_of_the_same_patients_narrow_no_interval(tmp_path):
    plan = [(5, "test", "a", "a", "x"), (1, "test", "a", "b", "x"), (2, "test", "a", "a", "y")]
    plan += [(4, "test", "b", "b", "y"), (2, "test", "b", "b", "x")]
    given = {"baseline": reads_red(), "groups": ["site"], "gates": {"max-group-drop": 0.1}}
    one, many = (
        debias_cli.evaluate(reads_red(), patients(tmp_path / str(n), plan, n), **given, **AS_STORED)
        for n in (1, 15)
    )
    assert many.interval == pytest.approx(binomtest(13, 14).proportion_ci(method="wilson"))
    for alone, sliced in zip(one.groups, many.groups, strict=True):
        assert sliced.interval == pytest.approx(alone.interval)
        assert sliced.difference.interval == pytest.approx(alone.difference.interval)
    worst = (each.worst_group_difference.interval for each in (one, many))
    assert next(worst) == pytest.approx(next(worst), abs=0.06)
    assert "too few subjects to judge: [a, site=y] has 2" in many.gates[0].reason


@pytest.mark.parametrize("options", [{}, {"subject_column": "who"}])
def test_one_misjudged_patient_confirms_no_shortcut(tmp_path, options):
    plan = [(9, "train", "a", "a", "x"), (1, "train", "a", "a", "y")]
    plan += [(9, "train", "b", "b", "y"), (1, "train", "b", "b", "x")]
    plan += [(9, "val", "a", "a", "x"), (1, "val", "a", "b", "x"), (4, "val", "b", "b", "y")]
    plan += [(1, "val", "a", "a", "y"), (1, "val", "a", "b", "y")]
    data = patients(tmp_path, plan, 10, options.get("subject_column", "patient_id"))
    found = debias_cli.audit(reads_red(), data, group=["site"], **AS_STORED, **options)
    (site,) = (each for each in (*found.findings, *found.cleared) if each.name == "site")
    assert not site.confirmed
    assert site.p_value > 0.2
    assert site.interval[0] < 0 < site.interval[1]


def test_the_audits_test_keeps_its_level_when_errors_come_by_patient():
    rng, alarms = np.random.default_rng(0), {True: [], False: []}
    for _ in range(200):
        subjects = np.repeat(range(120), rng.integers(1, 30, 120))
        labels, rows = subjects % 2, np.arange(len(subjects))
        values = (labels + (rng.random(120) < 0.2)[subjects]) % 2
        correct = rng.random(len(rows)) < rng.beta(1, 0.2, 120)[subjects]
        attribute = Attribute("site", "column", ["x", "y"], rows, values, np.ones(len(rows)))
        for known, found in alarms.items():
            splits = subjects < 60, subjects >= 60
            given = labels, correct, 1.0 * correct, *splits, subjects if known else None
            found.append(Evidence(attribute, Outcomes(*given)).errors.p_value < 0.05)
    assert np.mean(alarms[True]) <= 0.05 < 0.15 < np.mean(alarms[False])


def test_the_intervals_cover_the_truth_when_a_few_patients_have_most_rows(monkeypatch):
    monkeypatch.setattr(bootstrap, "DRAWS", 100)
    rng, covered = np.random.default_rng(0), []
    for _ in range(80):
        subjects = np.repeat(range(60), rng.geometric(0.1, 60))
        after, before = (rng.random(60)[subjects] < share for share in (0.8, 0.6))
        whole = overall(after, before, subjects)
        classes = group_by([], Labelled(subjects % 2, {}, subjects), None, ["a", "b"])
        mean = bootstrap.differences([classes], after, before)[0][0]["unbiased_accuracy"]
        pairs = (whole.interval, 0.8), (whole.difference.interval, 0.2), (mean.interval, 0.2)
        covered.append([low <= truth <= high for (low, high), truth in pairs])
    assert np.mean(covered, axis=0).min() >= 0.88


def test_a_repair_is_judged_by_patients_too():
    subjects = np.repeat(range(6), [100, 10, 10, 10, 10, 10])
    labels, before = 1 * (subjects > 2), np.ones(len(subjects), dtype=bool)
    assert given_up(labels, before, subjects != 0).tolist() == [0]
    assert given_up(labels, before, subjects != 0, subjects).tolist() == []
    assert given_up(labels, before, labels == 1, subjects).tolist() == [0]
    changes = class_changes(
        Labelled(labels, {}, subjects), before, subjects != 3, ["a", "b"], ~before
    )
    assert [each.fell for each in changes] == [False, False]

    groups = Groups(np.arange(len(labels)), labels, labels, ~before, "", named=True)
    errors = (Validation(groups, s).standard_error(subjects % 2 == 0) for s in (subjects, None))
    assert next(errors) > 1.5 * next(errors)

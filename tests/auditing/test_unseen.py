"""--unseen, which says that the model wasn't trained on DATA."""

import numpy as np
import pytest
from support import AS_STORED, answered, reads_red

import debias_cli
from debias_cli.auditing.evidence import Evidence, Outcomes
from debias_cli.data.attribute import Attribute


def audit(table, **options):
    return debias_cli.audit(reads_red(), table, **AS_STORED, **options)


def test_only_the_flag_lets_training_rows_pass_the_audits_gate(tmp_path):
    blocks = [(200, "train", label, label, place) for label in "ab" for place in ("x", "y")]
    table = answered(tmp_path, blocks)
    (gate,) = (without := audit(table, max_gap=0.2)).gates
    assert (gate.outcome, without.validation_samples) == ("inconclusive", 0)
    assert "--unseen" in gate.reason
    found = audit(table, max_gap=0.2, unseen=True)
    assert (found.passed, found.verdict, found.validation_samples) == (True, "clear", 800)


def test_reliance_on_a_column_that_goes_with_no_class_is_found(tmp_path):
    """The model says a in the one place and b in the other, for half of the examples."""
    blocks = [(60, "train", label, label, place) for label in "ab" for place in ("x", "y")]
    blocks += [(60, "train", "a", "a", "x"), (60, "train", "a", "b", "y")]
    blocks += [(60, "train", "b", "a", "x"), (60, "train", "b", "b", "y")]
    table = answered(tmp_path, blocks)
    assert "place" not in [each.name for each in audit(table).findings]
    first = audit(table, unseen=True).findings[0]
    assert (first.name, first.confirmed, first.association, first.gap) == ("place", True, 0, 0.5)
    assert {(c.label, c.value) for c in first.groups if c.conflicting} == {("a", "y"), ("b", "x")}


def evidence(margins, labels, codes):
    rows, every = np.arange(len(labels)), np.ones(len(labels), bool)
    values = [*map(str, range(codes.max() + 1))]
    attribute = Attribute("place", "column", values, rows, codes, np.ones(len(rows)))
    return Evidence(attribute, Outcomes(labels, margins > 0, margins, every, every, None, True))


@pytest.mark.parametrize(("classes", "values"), [(2, 2), (4, 5)])
def test_cells_that_the_margins_pick_raise_no_more_false_alarms_than_they_should(classes, values):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        labels, codes = (rng.integers(count, size=400) for count in (classes, values))
        alarms += evidence(rng.normal(1, 1, 400), labels, codes).margin.p_value <= 0.05
    assert alarms <= 17


def test_a_value_that_is_hard_in_every_class_is_no_shortcut():
    rng = np.random.default_rng(0)
    labels, codes = rng.integers(2, size=(2, 2000))
    assert evidence(rng.normal(2 - codes), labels, codes).margin.p_value > 0.05
    assert evidence(rng.normal(2 - (codes != labels)), labels, codes).margin.p_value < 1e-9


def test_the_held_out_rows_measure_the_cost_of_a_repair(tmp_path):
    table = answered(tmp_path, [(100, "train", label, label, "x") for label in "ab"])
    given = {"report": False, **AS_STORED}
    seen = debias_cli.repair(reads_red(), table, tmp_path / "run", **given)
    unseen = debias_cli.repair(reads_red(), table, tmp_path / "run", unseen=True, **given)
    assert (seen.held_out, seen.guard) == (True, False)
    assert (unseen.held_out, unseen.guard, unseen.validation_samples) == (False, True, 40)


def test_only_the_flag_lets_training_rows_pass_an_evaluation(tmp_path):
    table = answered(tmp_path, [(150, "train", label, label, "x") for label in "ab"])
    asked = {"split": "train", "gates": {"min-accuracy": 0.4}, **AS_STORED}
    (gate,) = debias_cli.evaluate(reads_red(), table, **asked).gates
    assert gate.outcome == "inconclusive"
    assert "--unseen" in gate.reason
    assert debias_cli.evaluate(reads_red(), table, unseen=True, **asked).passed


def test_an_export_has_seen_its_runs_rows_whatever_the_flag_says(finished, bed):
    asked = {"split": "train", "gates": {"min-accuracy": 0.0}, "keep_class_order": True}
    found = debias_cli.evaluate(finished / "model", bed.table, unseen=True, **asked)
    assert found.gates[0].outcome == "inconclusive"

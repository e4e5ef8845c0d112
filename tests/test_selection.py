"""The score, the rule that chooses by it, and the options that bind that rule."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from support import COLUMNS, QUICK, make_bed, ok, refused, report, timm_hits, train

from debias_cli.evaluation import selection
from debias_cli.evaluation.selection import Selector
from debias_cli.evaluation.validation import Validation
from debias_cli.groups.groups import Groups
from debias_cli.run.candidate import Candidate

GENTLE = ("--sparsity", 0.01, "--finetune-lr", 1e-7, *QUICK)


def validation(*sizes):
    """Of each class in turn, the rows that follow the shortcut and those that break it."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return Validation(Groups(np.arange(len(groups)), groups // 2, groups % 2, groups % 2 == 1))


def hits(rows, *right):
    """That many of each group."""
    return np.concatenate([np.arange(size) < n for size, n in zip(rows.sizes, right, strict=True)])


def shares(rows, *right):
    """That share of each group."""
    return hits(rows, *np.round(rows.sizes * right))


def test_the_score_prefers_an_even_model_to_a_more_accurate_one():
    rows = validation(90, 10, 100)
    biased, even = rows.scores(hits(rows, 90, 0, 100)), rows.scores(hits(rows, 72, 8, 80))
    assert (biased.accuracy, even.accuracy) == (0.95, 0.8)
    assert (biased.estimated_score, even.estimated_score) == pytest.approx((1 / 3, 0.8))


def test_one_row_cannot_decide_the_score():
    rows = validation(100, 39, 100, 1)
    unlucky, poor = hits(rows, 100, 39, 100, 0), hits(rows, 100, 20, 100, 1)
    assert rows.scores(unlucky).estimated_worst_group_accuracy == 0
    assert rows.score(unlucky) > rows.score(poor)


@pytest.mark.parametrize(
    ("repaired", "guard", "bound", "selected", "objection"),
    [
        ((190, 18, 190, 18), True, None, "repair", None),
        ((198, 11, 200, 10), True, None, "original", "no clear gain"),
        ((199, 11, 200, 10), True, None, "repair", None),
        ((200, 10, 200, 10), True, None, "original", "no clear gain"),
        ((198, 11, 200, 10), False, None, "repair", None),
        ((181, 18, 181, 18), True, 0.05, "repair", None),
        ((180, 18, 181, 18), True, 0.05, "original", "too costly"),
        ((180, 18, 181, 18), False, 0.05, "original", "too costly"),
        ((130, 20, 130, 20), True, None, "original", "collapsed"),
        ((130, 20, 130, 20), False, None, "repair", "collapsed"),
    ],
)
def test_what_a_repair_must_show(repaired, guard, bound, selected, objection):
    rows = validation(200, 20, 200, 20)
    rule = Selector(rows, hits(rows, 200, 10, 200, 10), bound)
    chosen, objections = rule.select({"repair": hits(rows, *repaired)}, guard)
    assert (chosen, objections.get("repair")) == (selected, objection)


@pytest.mark.parametrize(
    ("right", "favoured", "selected"),
    [(17, ["mixed"], "mixed"), (17, [], "plain"), (14, ["mixed"], "plain"), (19, [], "mixed")],
)
def test_a_favoured_repair_wins_only_a_near_tie(right, favoured, selected):
    rows = validation(200, 20, 200, 20)
    repairs = {"plain": hits(rows, 190, 18, 190, 18), "mixed": hits(rows, 190, right, 190, 18)}
    assert Selector(rows, hits(rows, 200, 5, 200, 5)).select(repairs, True, favoured) == (
        selected,
        {},
    )


@pytest.mark.parametrize(("hard", "selected"), [(200, "plain"), (1000, "mixed")])
def test_a_tie_is_wider_where_the_probe_errs_more(hard, selected):
    rows = validation(4000, hard, 4000, hard)
    before = shares(rows, 1, 0.2, 1, 0.2)
    plain, mixed = shares(rows, 0.9, 0.9, 0.9, 0.9), shares(rows, 0.85, 0.85, 0.85, 0.85)
    assert (
        Selector(rows, before).select({"plain": plain, "mixed": mixed}, True, ["mixed"])[0]
        == selected
    )


@pytest.mark.parametrize(("hard", "selected"), [(200, "repair"), (1000, "original")])
def test_a_costly_gain_on_rows_that_may_be_merely_hard_is_no_proof(hard, selected):
    rows = validation(4000, hard, 4000, hard)
    before, after = shares(rows, 1, 0.6, 1, 0.6), shares(rows, 0.85, 0.85, 0.85, 0.85)
    assert rows.gain(after, before)[0] == pytest.approx(0.05)
    assert Selector(rows, before).select({"repair": after}, True)[0] == selected


@pytest.mark.parametrize(("common", "selected"), [(0.85, "repair"), (0.75, "original")])
def test_accuracy_that_moves_to_a_rare_class_is_no_cost(common, selected):
    rows = validation(640, 160, 80, 20)
    before, after = shares(rows, 1, 1, 0.85, 0.6), shares(rows, common, common, 0.95, 0.95)
    assert after.mean() < before.mean() - 0.1
    assert Selector(rows, before).select({"repair": after}, True)[0] == selected


def test_a_cost_that_a_rare_class_is_too_small_to_show_counts_as_slight():
    for times, expected in [(1, "repair"), (20, "original")]:
        rows = validation(*np.multiply([640, 160, 80, 20], times))
        before, after = shares(rows, 1, 1, 0.9, 0.5), shares(rows, 0.9, 0.925, 0.9, 0.85)
        error = np.sqrt((76 / 800**2 + 7 / 100**2) / times) / 2
        assert rows.class_error(after, before) == pytest.approx(error)
        assert Selector(rows, before).select({"repair": after}, True)[0] == expected


def test_the_same_gain_is_clear_on_more_rows():
    for times, expected in [(1, "original"), (20, "repair")]:
        rows = validation(*np.multiply([50, 10, 50, 10], times))
        before = hits(rows, *np.multiply([50, 4, 50, 6], times))
        after = hits(rows, *np.multiply([48, 5, 50, 6], times))
        assert Selector(rows, before).select({"repair": after}, True)[0] == expected


def test_hard_rows_scattered_over_many_classes_add_up_to_a_clear_gain():
    rows = validation(*[49, 1] * 8)
    before = hits(rows, *[49, 0] * 2, *[49, 1] * 6)
    after = hits(rows, *[48, 1] * 3, *[49, 1] * 5)
    gain, error = rows.gain(after, before)
    assert gain == pytest.approx((2 / 8 - 3 / 392) / 2)
    assert error == pytest.approx(np.sqrt(3 / 16**2 + 3 / 784**2))
    assert Selector(rows, before).select({"repair": after}, True) == ("repair", {})


def test_a_verdict_steers_towards_the_lagging_rows_unless_accuracy_has_run_out():
    rows = validation(190, 10, 190, 10)
    before, lagging = hits(rows, 190, 0, 190, 0), hits(rows, 171, 5, 171, 5)
    free, bound = (Selector(rows, before, most).validate(lagging) for most in (None, 0.02))
    assert free.accuracy_gap == pytest.approx(0.9 - 0.5 - 2 * 0.05**2)
    assert bound.accuracy_gap < 0
    assert bound.constrained_score < 0 < free.constrained_score
    assert Selector(rows, before).validate(hits(rows, 95, 10, 95, 10)).accuracy_gap < 0


def test_the_price_is_stated_and_can_be_bounded(tmp_path):
    bed, finished = make_bed(tmp_path / "bed"), tmp_path / "run"
    train(bed)
    ruinous = ("--method", "probe", "--sparsity", 0.99, *QUICK)
    printed = ok("run", bed.model, bed.table, "--out", finished, *ruinous).stdout
    found = report(finished)
    before, after = (
        np.mean([hit for _, hit in timm_hits(model, bed, "val")])
        for model in (bed.model, finished / "model")
    )
    assert found["accuracy_drop"] == before - after > 0
    assert f"It costs {100 * (before - after):.1f} points" in printed

    printed = ok("export", finished, "--method", "probe", "--max-accuracy-drop", 0).stdout
    assert "within --max-accuracy-drop, so it is exported unchanged" in printed
    found = report(finished)
    assert (found["selected"], found["objections"]) == ("original", {"probe": "too costly"})


@pytest.fixture
def without_hard_rows(tmp_path):
    """A bed whose few validation rows the checkpoint all gets right."""
    bed = make_bed(tmp_path / "bed")
    train(bed)
    rows = pd.read_csv(bed.table)
    validating = rows["split"] == "val"
    rows.loc[validating, "right"] = [hit for _, hit in timm_hits(bed.model, bed, "val")]
    easy = rows[rows["right"].eq(True)].groupby("label").head(5)
    pd.concat([rows[~validating], easy]).to_csv(bed.table, index=False)
    return bed


def test_a_repair_that_is_exported_without_proof_says_so(without_hard_rows, tmp_path):
    bed, run = without_hard_rows, tmp_path / "run"
    warned = ok("run", bed.model, bed.table, "--out", run, *GENTLE).stderr
    assert report(run)["objections"][report(run)["selected"]] == "no clear gain"
    ok("report", run)
    for text in (
        warned,
        *((run / file).read_text() for file in ("report.html", "model/README.md")),
    ):
        assert "gain is unproven" in " ".join(text.split())


def test_a_checkpoint_that_is_kept_for_want_of_hard_rows_says_how_to_export_anyway(
    without_hard_rows, tmp_path, monkeypatch
):
    monkeypatch.setattr(selection, "HARMLESS_DROP", -1)  # so that any repair costs too much
    bed, run = without_hard_rows, tmp_path / "run"
    warned = ok("run", bed.model, bed.table, "--out", run, *GENTLE).stderr
    assert report(run)["selected"] == "original"
    command = re.search(r"may have gone unseen.*: debias (export.*)", warned)[1].split()
    assert "unseen" not in ok(*command).stderr
    assert report(run)["selected"] == command[-1]


def test_a_higher_score_that_the_guard_refuses_says_how_to_export_anyway(
    bed, tmp_path, monkeypatch
):
    run, real = tmp_path / "run", Candidate.correct
    monkeypatch.setattr(Candidate, "correct", lambda each: real(each) | (each.name == "remix"))
    monkeypatch.setattr(Selector, "_is_better", lambda *_: False)
    monkeypatch.setattr(Selector, "can_miss_a_gain", False)
    warned = ok("run", bed.model, bed.table, "--out", run, "--no-report", *QUICK).stderr
    assert report(run)["selected"] == "original"
    ok(*re.search(r"no shortcut to repair.*: debias (export.*)", warned)[1].split())
    assert report(run)["selected"] == "remix"


@pytest.mark.parametrize(
    ("hard", "repaired", "selected"),
    [
        (2, (360, 40, 98, 2), "repair"),
        (2, (352, 40, 98, 2), "repair"),
        (2, (351, 40, 98, 2), "original"),
        (2, (360, 40, 95, 2), "original"),
        (2, (360, 36, 98, 2), "original"),
        (10, (360, 40, 90, 10), "original"),
    ],
)
def test_a_repair_need_only_be_harmless_where_no_gain_could_show(hard, repaired, selected):
    rows = validation(360, 40, 100 - hard, hard)
    chosen = Selector(rows, np.ones(500, bool)).select({"repair": hits(rows, *repaired)}, True)
    assert chosen == (selected, {"repair": "no clear gain"})


def test_the_scarcest_class_may_have_no_hard_row():
    assert validation(50, 9, 5, 2, 50, 4).scarcest() == (1, 2)
    assert validation(50, 9, 5, 0).scarcest() == (1, 0)


def test_select_group_reads_the_validation_rows_alone_and_only_when_asked(bed, tmp_path):
    rows = [[*row[:3], row[3] if row[2] == "val" else ""] for row in bed.rows]
    data, run = bed.variant(tmp_path / "data.csv", rows), tmp_path / "run"
    printed = ok("run", bed.model, *data, "--out", run, "--select-group", "Place", *QUICK).stdout
    found = report(run)
    assert (found["validation"]["groups"], found["candidates"]["remix"]["steered_by"]) == (
        "true",
        ["Place"],
    )
    assert "class × Place" in printed
    assert "none were used to select" not in (run / "model/README.md").read_text()
    ok("report", run)
    assert "No group labels were used" not in (run / "report.html").read_text()
    groups = {}
    for row, hit in timm_hits(bed.model, bed, "val"):
        groups.setdefault((row[1], row[3]), []).append(hit)
    scores = found["candidates"]["original"]["validation"]
    assert scores["estimated_worst_group_accuracy"] == min(map(np.mean, groups.values()))

    assert "remix/finetune is up to date" not in ok("prune", run, *QUICK).stderr
    assert "Place" not in json.dumps(report(run))


def test_finetune_passes_its_rule_to_the_next_command(finished):
    rule = ("--select-group", "place", "--max-accuracy-drop", "0.1")
    assert ok("finetune", finished, *rule).stdout.strip().endswith(" ".join(rule))


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        (lambda row: row[3] if row[2] == "train" else "", "No val row has a value"),
        (lambda row: row[3] if row[1] == "coat" else "", "No validation row of shirt"),
    ],
)
def test_a_column_that_cannot_select_is_refused_before_training(bed, tmp_path, site, expected):
    rows = [[*row, site(row)] for row in bed.rows]
    data, run = bed.variant(tmp_path / "data.csv", rows, [*COLUMNS, "site"]), tmp_path / "run"
    assert expected in refused("run", bed.model, *data, "--out", run, "--select-group", "site")
    assert not (run / "candidates").exists()

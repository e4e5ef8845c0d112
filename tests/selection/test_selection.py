"""The score, the rule that chooses by it, and the options that bind that rule."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import COLUMNS, QUICK, make_bed, ok, refused, report, timm_hits, train

from debias_cli.data.groups.groups import Groups
from debias_cli.evaluation.selection.choice import Contender, Policy, choose
from debias_cli.evaluation.selection.score import Validation
from debias_cli.evaluation.selection.summary import CandidateSummary, outcomes
from debias_cli.evaluation.selection.trade_off import trade_off
from debias_cli.report import tables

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


def ruled(rule, auto=True, **repairs):
    contenders = {name: Contender(np.atleast_2d(correct)) for name, correct in repairs.items()}
    return choose(contenders, replace(rule, is_default=auto))


@pytest.mark.parametrize(
    ("repaired", "auto", "bound", "selected", "objection"),
    [
        ((190, 18, 190, 18), True, None, "repair", None),
        ((198, 11, 200, 10), True, None, "repair", "no clear gain"),
        ((170, 11, 170, 11), True, None, "original", "no clear gain"),
        ((200, 6, 200, 6), True, None, "original", "no clear gain"),
        ((200, 6, 200, 6), False, None, "repair", None),
        ((181, 18, 181, 18), True, 0.05, "repair", None),
        ((180, 18, 181, 18), True, 0.05, "original", "too costly"),
        ((180, 18, 181, 18), False, 0.05, "original", "too costly"),
        ((110, 20, 110, 20), True, None, "original", "collapsed"),
        ((110, 20, 110, 20), False, None, "repair", "collapsed"),
    ],
)
def test_what_a_repair_must_show(repaired, auto, bound, selected, objection):
    rows = validation(200, 20, 200, 20)
    rule = Policy(rows, hits(rows, 200, 10, 200, 10), bound, thorough=True)
    ruling = ruled(rule, auto, repair=hits(rows, *repaired))
    assert (ruling.selected, ruling.objections.get("repair")) == (selected, objection)


@pytest.mark.parametrize(("common", "selected"), [(0.9, "repair"), (0.84, "original")])
def test_lifting_the_worst_group_is_no_gain_if_the_mean_falls(common, selected):
    rows = validation(200, 100, 200, 100)
    rule = Policy(rows, shares(rows, 0.98, 0.6, 0.98, 0.9), thorough=True)
    repair = shares(rows, common, 0.82, common, 0.85)
    assert rows.score(repair) > rows.score(rule.original) + rows.standard_error(rule.original)
    assert ruled(rule, repair=repair).selected == selected


@pytest.mark.parametrize(("right", "selected"), [(0.7, "repair"), (0.5, "original")])
def test_accuracy_that_was_all_shortcut_may_be_given_up_but_not_for_guessing(right, selected):
    rows = validation(200, 20, 200, 20)
    rule = Policy(rows, shares(rows, 1, 0.1, 1, 0), thorough=True)
    assert ruled(rule, repair=shares(rows, *[right] * 4)).selected == selected


@pytest.mark.parametrize(
    ("right", "thorough", "selected"),
    [(16, True, "long"), (12, True, "short"), (18, False, "short"), (20, False, "long")],
)
def test_only_a_near_tie_goes_to_the_thorough_or_the_gentle_repair(right, thorough, selected):
    rows = validation(200, 20, 200, 20)
    rule = Policy(rows, hits(rows, 200, 5, 200, 5), thorough=thorough)
    short, long = hits(rows, 190, 17, 190, 17), hits(rows, 190, right, 190, max(17, right))
    assert ruled(rule, short=short, long=long)[:2] == (selected, {})


@pytest.mark.parametrize(("hard", "selected"), [(200, "short"), (1000, "long")])
def test_a_tie_is_wider_where_the_probe_errs_more(hard, selected):
    rows = validation(4000, hard, 4000, hard)
    rule = Policy(rows, shares(rows, 1, 0.2, 1, 0.2), thorough=True)
    short, long = shares(rows, 0.9, 0.9, 0.9, 0.9), shares(rows, 0.85, 0.85, 0.85, 0.85)
    assert ruled(rule, short=short, long=long).selected == selected


def test_the_expected_gap_is_that_of_training_however_balanced_validation_is():
    balanced = validation(100, 100, 100, 100).groups
    assert Validation(replace(balanced, error=0.05)).expected_gap == pytest.approx(0.005)


def test_a_rare_class_at_a_half_loses_whatever_plain_accuracy_says():
    rows = Validation(validation(900, 50, 40, 10).groups.as_classes())
    before, after = shares(rows, 1, 0.5), shares(rows, 0.8, 0.8)
    assert after.mean() < before.mean() - 0.15
    assert ruled(Policy(rows, before), pruned=before, even=after).selected == "even"


def test_a_bound_takes_the_first_point_within_it_and_the_trade_off_lists_each():
    rows = validation(950, 50, 950, 50)
    before = shares(rows, 1, 0.2, 1, 0.2)
    points = np.stack([shares(rows, a, b, a, b) for a, b in ((0.9, 0.9), (0.96, 0.7), (1, 0.4))])
    assert ruled(Policy(rows, before, 0.02), repair=points).points == {"repair": 1}
    options = trade_off({"repair": Contender(points)}, Policy(rows, before), lambda *_: 1)
    found = [(o.max_accuracy_drop, o.estimated_worst_group_accuracy) for o in options]
    assert found == [(None, 0.9), (0.05, 0.7), (0.01, 0.4)]
    on_edits = {("repair", 0): 0.95, ("repair", 1): 0.3, ("repair", 2): 0.0}
    options = trade_off(
        {"repair": Contender(points)}, Policy(rows, before), lambda *at: on_edits[at]
    )
    assert [each.estimated_worst_group_accuracy for each in options] == [0.9, 0.3, 0.0]


@pytest.mark.parametrize(
    ("short", "long", "expected"),
    [(0.5, 0.52, "short"), (0.1, 0.52, "original"), (0.5, 0.8, "long")],
)
def test_a_trained_repair_must_clearly_beat_the_checkpoint(short, long, expected):
    rows = validation(950, 50, 950, 50)
    rule = Policy(rows, shares(rows, 1, 0.5, 1, 0.5), thorough=True)
    repairs = {"short": shares(rows, 1, short, 1, short), "long": shares(rows, 1, long, 1, long)}
    selection = ruled(rule, **repairs)
    assert selection.selected == expected
    assert ("long" in selection.objections) == (expected != "long")


@pytest.mark.parametrize(
    ("common", "rare", "expected"),
    [(1, 0.5, "long"), (0.96, 0.56, "long"), (1, 0.3, "short"), (0.85, 0.56, "short")],
)
def test_after_a_review_a_trained_repair_need_only_do_no_harm(common, rare, expected):
    rows = validation(950, 50, 950, 50)
    before = shares(rows, 1, 0.5, 1, 0.5)
    rule = Policy(rows, before, thorough=True, is_reviewed=True)
    long = shares(rows, common, rare, common, rare)
    assert ruled(rule, short=before, long=long).selected == expected


def test_after_a_review_one_row_in_a_group_of_its_own_bars_no_repair():
    labels, values = np.repeat([0, 0, 1, 1, 1], [150, 20, 150, 20, 1]), np.zeros(341, int)
    values[150:320], values[340] = 1, 2
    rows = Validation(Groups(np.arange(341), labels, values, values != labels, named=True))
    before = (values == labels) | (np.arange(341) % 2 == 0)
    long = np.r_[before[:340] | (np.arange(340) % 10 == 1), False]
    rule = Policy(rows, before, thorough=True, is_reviewed=True)
    assert ruled(rule, short=before, long=long).selected == "long"


@pytest.mark.parametrize(("rare", "expected"), [(8, "long"), (400, "short")])
def test_after_a_review_only_many_rare_rows_can_show_that_a_cost_buys_nothing(rare, expected):
    rows = validation(950, rare, 950, rare)
    before, long = shares(rows, 1, 0.5, 1, 0.5), shares(rows, 0.88, 0.5, 0.88, 0.5)
    rule = Policy(rows, before, thorough=True, is_reviewed=True)
    assert ruled(rule, short=before, long=long).selected == expected


@pytest.mark.parametrize(("classes", "can_teach"), [(2, True), (20, False)])
def test_rare_rows_teach_only_if_the_typical_class_has_several(classes, can_teach):
    rows = np.arange(400)
    assert Groups(rows, rows % classes, rows * 0, rows < 20).can_teach == can_teach


@pytest.mark.parametrize(("common", "expected"), [(1, "short"), (0.8, "long")])
def test_after_a_review_a_gain_on_edits_does_not_excuse_a_needless_loss(common, expected):
    rows = validation(950, 50, 950, 50)
    rule = Policy(rows, shares(rows, 1, 0.5, 1, 0.5), thorough=True, is_reviewed=True)
    short, long = shares(rows, common, 0.5, common, 0.5), shares(rows, 1, 0.6, 1, 0.6)
    repairs = {"short": Contender(short[None], is_proven_on_edits=True)}
    assert choose(repairs | {"long": Contender(long[None])}, rule).selected == expected


@pytest.mark.parametrize(("rare", "point"), [(0.7, 1), (0.9, 0)])
def test_an_unproven_move_of_the_head_is_taken_back(rare, point):
    rows = validation(190, 10, 190, 10)
    before = shares(rows, 1, 0.6, 1, 0.6)
    points = np.stack([shares(rows, 0.9, rare, 0.9, rare), before, shares(rows, 1, 0.3, 1, 0.3)])
    selection = ruled(Policy(rows, before, thorough=True), repair=points)
    assert (selection.selected, selection.points) == ("repair", {"repair": point})


@pytest.mark.parametrize("guard", [True, False])
def test_a_repair_that_is_worse_on_edited_copies_is_not_exported(guard):
    rows = validation(950, 50, 950, 50)
    rule = Policy(rows, shares(rows, 1, 0.2, 1, 0.2), is_fair=guard)
    selection = choose(
        {"repair": Contender(shares(rows, *[0.95] * 4)[None], is_worse_on_edits=True)}, rule
    )
    assert selection[:2] == ("original", {"repair": "worse on edited examples"})


def test_a_repair_that_is_near_guessing_steps_back_along_its_trade_off():
    rows = validation(950, 50, 950, 50)
    points = np.stack([shares(rows, a, b, a, b) for a, b in ((0.56, 0.56), (0.7, 0.5), (1, 0.1))])
    rule = Policy(rows, shares(rows, 1, 0, 1, 0))
    assert ruled(rule, repair=points) == ("repair", {}, {"repair": 1})


def test_a_row_that_clearly_breaks_the_shortcut_counts_for_more():
    groups = validation(10, 2, 10).groups
    alignment = np.r_[np.full(10, 0.9), 0.1, 0.4, np.full(10, 0.9)]
    rows = Validation(replace(groups, alignment=alignment))
    assert rows.scores(np.arange(22) != 10).estimated_worst_group_accuracy == pytest.approx(0.2)


def test_a_repair_steps_back_until_no_shortcut_has_grown_or_is_barred():
    rows = validation(950, 50, 950, 50)
    before = shares(rows, 1, 0.2, 1, 0.2)
    points = np.stack([shares(rows, a, b, a, b) for a, b in ((0.9, 0.9), (0.96, 0.7), (1, 0.4))])
    stepping = Policy(rows, before, grows=lambda correct: correct.mean() < 0.92)
    assert ruled(stepping, repair=points) == ("repair", {}, {"repair": 1})
    barring = Policy(rows, before, grows=lambda _: True)
    assert ruled(barring, repair=points)[:2] == ("original", {"repair": "grows a shortcut"})


@pytest.mark.parametrize(
    ("proven", "right", "selected"),
    [(False, 0.8, "short"), (True, 0.8, "long"), (True, 0.6, "short")],
)
def test_edited_copies_overrule_the_score_unless_the_repair_has_collapsed(proven, right, selected):
    rows = validation(950, 50, 950, 50)
    rule = Policy(rows, shares(rows, 1, 0.5, 1, 0.5), thorough=True)
    short, long = shares(rows, *[0.95] * 4), shares(rows, *[right] * 4)
    repairs = {"short": Contender(short[None])}
    repairs["long"] = Contender(long[None], is_proven_on_edits=proven)
    assert choose(repairs, rule).selected == selected


def test_a_repair_that_gives_up_a_class_is_barred_even_when_it_is_asked_for_by_name():
    rows = validation(950, 50, 950, 50)
    repair = Contender(shares(rows, *[0.95] * 4)[None], gives_up=True)
    decision = choose({"repair": repair}, Policy(rows, shares(rows, 1, 0, 1, 0), is_default=False))
    assert decision[:2] == ("original", {"repair": "gives up a class"})


def test_the_table_says_why_a_lower_score_won():
    rows = validation(200, 20, 200, 20)
    correct = {"original": hits(rows, 200, 5, 200, 5), "refit": hits(rows, 190, 17, 190, 17)}
    correct["remix"] = hits(rows, 190, 18, 190, 17)
    scored = {name: CandidateSummary(name, 0, rows.scores(each)) for name, each in correct.items()}
    selected, objections, _ = ruled(Policy(rows, correct.pop("original")), **correct)
    why = outcomes(scored, selected, objections, guard=True, held_out=False)
    assert (why["remix"], why["refit"]) == ("not clearly better", "exported")
    notes = map("".join, tables.candidates(scored, selected, outcomes=why).notes)
    assert "can't show that remix is really better than refit" in " ".join(notes)


def test_the_price_is_stated_and_can_be_bounded(tmp_path):
    bed, finished = make_bed(tmp_path / "bed"), tmp_path / "run"
    train(bed)
    ruinous = ("--method", "probe", "--sparsity", 0.99, "--allow-class-loss", *QUICK)
    printed = ok("run", bed.model, bed.table, "--out", finished, *ruinous).stdout
    found = report(finished)
    before, after = (
        np.mean([hit for _, hit in timm_hits(model, bed, "val")])
        for model in (bed.model, finished / "model")
    )
    assert found["accuracy_drop"] == before - after > 0
    assert f"accuracy fell from {before:.1%} to {after:.1%}" in printed

    printed = ok("export", finished, "--method", "probe", "--max-accuracy-drop", 0).stdout
    assert "probe loses more accuracy than --max-accuracy-drop allows" in printed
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
    warned = ok("run", bed.model, bed.table, "--out", run, "--group", "place", *GENTLE).stdout
    assert report(run)["objections"][report(run)["selected"]] == "no clear gain"
    ok("report", run)
    for text in (
        warned,
        *((run / file).read_text() for file in ("report.html", "model/README.md")),
    ):
        assert "gain is unproven" in " ".join(text.split())


def test_with_no_shortcut_found_the_gentlest_repair_is_exported_and_a_stronger_is_offered(
    bed, tmp_path
):
    run = tmp_path / "run"
    said = ok("run", bed.model, bed.table, "--out", run, *GENTLE).stderr
    found = report(run)
    assert (found["selected"], found["validation"]["description"]) == ("refit", "the classes")
    assert [each.name for each in (run / "candidates").iterdir()] == ["refit"]
    ok(*re.search(r"anyway, run: debias (prune.*)", said)[1].split(), *GENTLE)
    assert report(run)["selected"] == "remix"
    assert "probe" in report(run)["validation"]["description"]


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
    assert "coat where Place is water" in printed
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


def test_a_perfect_repair_wins_whatever_the_rounding_of_its_weights():
    rng = np.random.default_rng(0)
    for size in range(10, 60):
        rows = np.arange(4 * size)
        labels, values = rows % 2, rows // 2 % 2
        groups = Groups(rows, labels, values, labels != values, "", named=True)
        validation = Validation(replace(groups, alignment=rng.random(len(rows))))
        repairs = {"repair": Contender(np.ones((1, len(rows)), dtype=bool))}
        ruling = choose(repairs, Policy(validation, labels == values))
        assert ruling.selected == "repair"

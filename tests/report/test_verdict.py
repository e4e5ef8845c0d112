"""The verdict: when it recommends what, and that every output shows the same one."""

import html
import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from rich.console import Console
from support import AS_STORED, PROBE, QUICK, SMALL_BATCH, answered, ok, reads_red

import debias_cli
from debias_cli.auditing.findings import Change, EditCheck
from debias_cli.cli import console, views
from debias_cli.data.groups.groups import Groups
from debias_cli.evaluation.results import Difference
from debias_cli.evaluation.selection.choice import Contender, Policy, choose
from debias_cli.evaluation.selection.score import Scores, Validation
from debias_cli.evaluation.selection.summary import CandidateSummary
from debias_cli.evaluation.selection.trade_off import Option
from debias_cli.evaluation.tracking import flat_metrics
from debias_cli.report.naming import attribute_names, group_name
from debias_cli.report.record import Breakdown, GroupChange, RepairRecord
from debias_cli.report.verdict import verdict_on

VALUES = ["on land", "on water"]
MARKUP = "<img src=x onerror=alert(1)>"
SHORTCUT = Change("setting", "words", VALUES, "waterbird", *VALUES, None, None, True, False)


def group(label, value, before, after, samples=200, error=0.08):
    if not samples:
        return GroupChange(label, value, 0, 0, False, None, None, None)
    change = Difference(after - before, (after - before - error, after - before + error))
    return GroupChange(label, value, 500, samples, samples < 30, before, after, change)


def summary(method, accuracy, score):
    scores = Scores(accuracy, accuracy, score, score, score)
    return CandidateSummary(method, 0.5 * (method != "original"), scores, method != "original")


def record(rare=(0.2, 0.81), common=(0.98, 0.93), source="words", **changes):
    """A repair that has lifted waterbirds on land, with enough images of every group."""
    groups = [
        group("landbird", "on land", *common),
        group("landbird", "on water", 0.6, 0.85),
        group("waterbird", "on land", *rare),
        group("waterbird", "on water", 0.95, 0.9),
    ]
    candidates = {"original": summary("original", 0.95, 0.5), "remix": summary("remix", 0.92, 0.8)}
    whole = RepairRecord(
        selected="remix",
        candidates=candidates | {"refit": summary("refit", 0.95, 0.4)},
        guard=True,
        held_out=False,
        validation_samples=800,
        scoring_groups="the setting's",
        audit_verdict="shortcut",
        by_group=[Breakdown("setting", source, VALUES, True, False, True, True, groups)],
        shortcuts=[SHORTCUT],
        difference=Difference(-0.03, (-0.04, -0.02)),
    )
    return replace(whole, **changes)


def test_a_clear_gain_on_every_group_is_shipped_and_called_an_estimate():
    verdict = verdict_on(record())
    finding, change, cost, proof, advice = str(verdict).splitlines()
    assert finding == "The checkpoint relied on the setting."
    assert change.startswith('Accuracy on "waterbird on land" rose from 20% to 81% (an estimate).')
    assert "fell from 95.0% to 92.0% (95% interval -4.0 to -2.0 points)" in cost
    assert "not from test examples" in proof
    assert (verdict.recommendation, advice[:24]) == ("ship", "Ship the repaired model.")


@pytest.mark.parametrize(
    ("changes", "expected", "said"),
    [
        ({"held_out": True, "guard": False}, "check", "no validation split"),
        ({"looks_seen": True}, "check", "trained on the validation examples"),
        ({"rare": (0, 0, 0)}, "check", 'No example of "waterbird on land"'),
        ({"rare": (0.2, 0.9, 29)}, "check", 'fewer than 30 independent examples of "waterbird on'),
        ({"rare": (0.2, 0.25)}, "check", "not clearly better"),
        ({"rare": (0.2, 0.35)}, "check", "choosing the best candidate"),
        ({"common": (0.98, 0.1)}, "check", 'fell on "landbird on land" (98% to 10%)'),
        ({"objections": {"remix": "no clear gain"}}, "check", "gain is unproven"),
        ({"source": "clusters"}, "check", "inferred from the examples"),
        ({"by_group": []}, "check", "No named group"),
        ({"warnings": ["Some images are in two splits."]}, "check", "warnings"),
        ({"grown": [replace(SHORTCUT, name="light")]}, "check", "export relies on the light"),
        ({"rare": (0.2, 0.5)}, "ship", "only 50% of its worst group"),
        ({"rare": (0.0, 0.45)}, "check", 'still depends on the setting, and gets 45% of "water'),
        ({"edits": [EditCheck("setting", "", 90, 0.9, 0.9)]}, "check", "still depends on"),
        ({"edits": [EditCheck("setting", "", 90, 0.0, 0.4)]}, "check", "still depends on"),
        ({"edits": [EditCheck("setting", "", 90, 0.1, 0.8)]}, "ship", "clearly better"),
        ({"edits": [EditCheck("setting", "", 90, 0.38, 0.05)]}, "keep", "fell from 38% to 5%"),
        ({"selected": "original"}, "keep", "still has the shortcut"),
        ({"given_up": {"remix": ["landbird"]}}, "keep", 'half of its accuracy on "landbird"'),
        ({"objections": {"remix": "collapsed"}}, "keep", "guessing"),
        ({"selected": "refit", "guard": False}, "keep", "lower estimated score"),
        (
            {"selected": "refit", "shortcuts": [], "by_group": []},
            "keep",
            "No shortcut was repaired",
        ),
    ],
)
def test_what_stands_in_the_way_of_shipping_is_said(changes, expected, said):
    verdict = verdict_on(record(**changes))
    assert verdict.recommendation == expected
    assert said in str(verdict)


def test_among_many_groups_the_verdict_does_not_lead_with_one_example():
    (breakdown,) = record().by_group
    singles = [group(f"bird {n}", "on land", 0, 0, samples=1) for n in range(20)]
    usual = [group(f"bird {n}", "on water", 0.9, 0.9) for n in range(20)]
    many = replace(breakdown, groups=[*singles, *usual, *breakdown.groups])
    verdict = verdict_on(record(by_group=[many]))
    assert 'Accuracy on "waterbird on land" rose from 20% to 81%' in str(verdict)
    assert verdict.recommendation == "check"
    assert verdict.caption.endswith("the lowest 8 with at least 5 examples")
    assert {bar.samples for bar in verdict.bars} == {200}


def test_edited_images_stand_in_for_a_missing_group_and_prove_nothing():
    verdict = verdict_on(record(rare=(0, 0, 0), edits=[EditCheck("setting", "", 90, 0.1, 0.9)]))
    assert "On 90 examples that were edited to break the shortcut" in str(verdict)
    assert (verdict.recommendation, verdict.bars[-1][1:]) == ("check", (90, 0.1, 0.9))


@pytest.mark.parametrize(
    ("name", "source", "value", "expected"),
    [
        ("setting", "words", "on land", "cat on land"),
        ("tone", "words", "warm", "cat, warm"),
        ("site", "column", "north", "cat where site is north"),
        ("site, for cat", "column", "north", "cat where site is north"),
        ("contrast", "file", "low contrast", "cat, low contrast"),
        ("unnamed group (2)", "clusters", "outside the group", "cat without the feature"),
        ("a woman", "clusters", "not showing a woman", "cat, where the image doesn't show a woman"),
    ],
)
def test_a_group_is_named_in_plain_words(name, source, value, expected):
    assert group_name(replace(SHORTCUT, name=name, source=source), "cat", value) == expected


@pytest.mark.parametrize(
    ("name", "source", "values", "expected"),
    [
        (
            "a forest or the sea",
            "words",
            ["a forest", "the sea"],
            'the difference between "a forest" and "the sea"',
        ),
        (
            "in a cage or free",
            "words",
            ["in a cage", "free"],
            'the difference between "in a cage" and "free"',
        ),
        ("a ruler", "words", ["with one", "without"], "a ruler"),
        ("a woman", "clusters", [], "whether an image shows a woman"),
        ("a woman, for hat", "clusters", [], "whether an image shows a woman, for hat"),
    ],
)
def test_an_attribute_is_named_so_that_it_can_follow_relies_on(name, source, values, expected):
    assert attribute_names([replace(SHORTCUT, name=name, source=source, values=values)]) == [
        expected
    ]


def test_the_verdict_fits_on_a_small_terminal(monkeypatch):
    screen = Console(width=80, force_terminal=True, color_system=None, markup=False)
    monkeypatch.setattr(console, "stdout", screen)
    with screen.capture() as printed:
        views.verdict(record(rare=(0.2, 0.9, 20), common=(0.98, 0.8)))
    lines = printed.get().splitlines()
    assert len(lines) <= 20  # which leaves room for the next command
    assert max(map(len, lines)) <= 80


def test_every_output_has_the_same_verdict_and_only_verbose_has_the_tables(bed, clustered):
    command = "run", bed.model, bed.table, "--out", clustered, "--group", "place", *PROBE, *QUICK
    printed, verbose = ok(*command, "--report").stdout, ok(*command, "--verbose").stdout
    found = json.loads(ok(*command, "--json", "--verbose").stdout)
    page = BeautifulSoup((clustered / "report.html").read_text(), "html.parser")
    card = (clustered / "model/README.md").read_text().replace("`", "").replace("**", "")
    assert printed.startswith(found["verdict"].splitlines()[0])
    for line in found["verdict"].splitlines():
        assert line in printed
        assert line in page.find(id="verdict").text
        assert re.sub("land|water", "value N", line) in re.sub(r"value \d", "value N", card)
    assert found["metrics"][f"recommendation_{found['recommendation']}"] == 1
    for table in ("clusters, by", "The candidates"):
        assert (table in printed, table in verbose) == (False, True)

    places = {row[0]: (row[1], row[3]) for row in bed.rows}
    figures = page.select("#shortcut figure")
    assert len(figures) == 4
    for figure in figures:
        ((label, place),) = {places[image["title"]] for image in figure("img")}
        assert figure.b.text == f"{label} where place is {place}"

    ok("report", clustered, "--data", bed.table, "--split", "val", "--group", "place")
    assert "the verdict doesn't use them" in (clustered / "report.html").read_text()


def test_the_groups_of_the_verdict_are_those_of_evaluate(bed, finished):
    run = debias_cli.Run(finished)
    repair = run.export("probe", select_group=["place"], allow_class_loss=True, batch_size=16)
    scored = debias_cli.evaluate(
        repair.path, bed.table, groups="place", split="val", baseline=bed.model
    )
    pairs = zip(repair.by_group[0].groups, scored.baseline.groups, scored.groups, strict=True)
    for change, before, after in pairs:
        assert (change.before, change.after) == (before.accuracy, after.accuracy)
        assert change.difference.interval == pytest.approx(after.difference.interval)
    assert repair.metrics()["baseline_accuracy"] == scored.baseline.accuracy
    assert repair.verdict.splitlines()[0] in html.unescape(repair._repr_html_())


@pytest.mark.parametrize("is_fair", [True, False])
def test_the_default_never_exports_a_repair_that_the_verdict_rejects(is_fair):
    rng, cells, chosen = np.random.default_rng(0), np.repeat(np.arange(4), [90, 10, 90, 10]), set()
    rows = Validation(Groups(np.arange(200), cells // 2, cells % 2, cells % 2 == 1))
    for _ in range(300):
        before, *points = rng.random((4, 200)) < rng.uniform(0.3, 1, (4, 4))[:, cells]
        gives_up, is_worse, is_proven = rng.random(3) < 0.2
        repair = Contender(np.stack(points), gives_up, is_worse, is_proven)
        decision = choose({"remix": repair}, Policy(rows, before, thorough=True, is_fair=is_fair))
        correct = {"original": before, "remix": points[decision.points["remix"]]}
        found = record(
            selected=decision.selected,
            objections=decision.objections,
            candidates={n: CandidateSummary(n, 0, rows.scores(e)) for n, e in correct.items()},
            guard=is_fair,
            held_out=not is_fair,
            given_up={"remix": ["landbird"]} if gives_up else {},
            edits=[EditCheck("setting", "", 90, 0.4, 0.05 if is_worse else 0.9)],
        )
        assert (verdict_on(found).recommendation == "keep") == (decision.selected == "original")
        chosen.add(decision.selected)
    assert chosen == {"original", "remix"}


def test_a_long_list_of_files_is_folded(finished, monkeypatch):
    warning = f"Some images are in two splits: {', '.join(['a/long/path.png'] * 40)}."
    monkeypatch.setattr("debias_cli.export.caveats.of_data", lambda *_: [warning])
    ok("export", finished)
    page = BeautifulSoup(debias_cli.Run(finished).report().read_text(), "html.parser")
    (fold,) = page.select("#warnings details:not([open])")
    assert (fold.summary.text, fold.p.text) == ("Some images are in two splits.", warning)


def test_an_audit_that_finds_nothing_still_has_pictures(tmp_path):
    blocks = [(6, split, label, label) for split in ("train", "val") for label in "ab"]
    table = answered(tmp_path, blocks, columns=())
    found = debias_cli.audit(reads_red(), table, tmp_path / "run", **AS_STORED)
    assert not found.findings
    assert len(BeautifulSoup(found.report.read_text(), "html.parser").select("#shortcut img")) == 24


def test_results_are_escaped_in_a_notebook_and_flat_for_a_tracker(tmp_path):
    blocks = [
        (count, split, label, answer, place)
        for split in ("train", "val")
        for answer, place in (("a", MARKUP), ("b", "猫/../$x$"))
        for label, count in (("a", 12 if answer == "a" else 3), ("b", 3 if answer == "a" else 12))
    ]
    given = reads_red(), answered(tmp_path, blocks)
    audit = debias_cli.audit(*given, group=["place"], max_gap=0.5, **AS_STORED)
    scored = debias_cli.evaluate(
        *given, groups="place", split="val", gates={"min-accuracy": 0.9}, **AS_STORED
    )
    repair = record(classes=[], warnings=[MARKUP], trade_off=[Option(None, "remix", 0.9, 0.8)] * 2)
    for result in (audit, scored, repair):
        shown = BeautifulSoup(result._repr_html_(), "html.parser")
        assert MARKUP in shown.text
        assert not shown("img")
    for metrics in (audit.metrics(), scored.metrics()):
        assert all(re.fullmatch("[a-z][a-z0-9_]{,249}", key) for key in metrics)
        assert all(type(value) is float and math.isfinite(value) for value in metrics.values())
        assert metrics["passed"] == 0
    assert audit.metrics()["finding_place_gap"] == 1
    assert scored.metrics()["accuracy"] == scored.metrics()["gate_min_accuracy_value"] == 0.8


def test_names_that_are_spelt_alike_keep_their_own_keys():
    names = ["class a b", "class a_b", "class A B", "class 猫", "class 犬", "class " + "w" * 300]
    metrics = flat_metrics({name: number for number, name in enumerate(names)})
    assert [*metrics.values()] == [*range(len(names))]
    assert max(map(len, metrics)) < 250
    assert flat_metrics({"a": None, "b": math.nan, "c": math.inf, "D e": True}) == {"d_e": 1}


@pytest.mark.parametrize(
    "earlier",
    [
        "### 16 images, split test\n\n| figure | by | model |\n",
        "### Clear: no shortcut was found.\n\n- Attributes checked, for 48 training images\n",
    ],
)
def test_markdown_that_an_earlier_release_wrote_is_replaced(bed, tmp_path, earlier):
    (target := tmp_path / "result.md").write_text(earlier)
    ok("evaluate", bed.model, bed.table, "--markdown", target, *SMALL_BATCH)
    assert target.read_text().startswith("### The model gets ")

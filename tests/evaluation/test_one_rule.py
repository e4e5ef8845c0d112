"""Worse evidence never gives a better verdict, and asking for more never turns a no into a yes."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from debias_cli.auditing import gate, verdict
from debias_cli.auditing.evidence import Evidence, Outcomes
from debias_cli.auditing.findings import EditCheck
from debias_cli.auditing.ranking import Lead, counted, rank
from debias_cli.auditing.trials import Trial
from debias_cli.base.task import SINGLE_LABEL
from debias_cli.data.attribute import Attribute
from debias_cli.data.modality import Edit
from debias_cli.evaluation import gates
from debias_cli.evaluation.grouping import Labelled, group_by
from debias_cli.evaluation.intervals import paired
from debias_cli.evaluation.results import Difference
from debias_cli.evaluation.selection.score import Scores
from debias_cli.evaluation.selection.summary import CandidateSummary
from debias_cli.evaluation.sufficiency import Scored
from debias_cli.report.record import Breakdown, GroupChange, RepairRecord
from debias_cli.report.verdict import verdict_on

RANKS = {"failed": 0, "keep": 0, "shortcut": 0, "inconclusive": 1, "check": 1}
RANKS |= {"passed": 2, "ship": 2, "clear": 2}


def draws(count):
    return map(np.random.default_rng, range(count))


def worsened(rng, correct, among=True):
    return correct & ~(among & (rng.random(len(correct)) < rng.choice([0.02, 0.2, 0.9])))


def gated(labels, columns, correct, baseline, unseen, limits):
    rows = Labelled(labels, columns)
    classes, *groupings = (group_by(n, rows, None, "ab") for n in [[], *([n] for n in columns)])
    scored = Scored(
        classes, groupings, [], correct, baseline, None, None, {}, unseen, labels >= 0, "examples"
    )
    result = SimpleNamespace(
        accuracy=correct.mean(), baseline=SimpleNamespace(accuracy=baseline.mean())
    )
    return min(RANKS[each.outcome] for each in gates.judge(result, limits, scored))


def test_the_gates_of_evaluate():
    others = "auroc", "sparsity", "flip"
    names, seen = [each for each in gates.GATES if not any(e in each for e in others)], set()
    for rng in draws(150):
        size = rng.choice([60, 300, 1200])
        labels, first, second = rng.integers(2, size=(3, size))
        columns = {n: v.astype(str).astype(object) for n, v in {"x": first, "y": second}.items()}
        correct = rng.random(size) < rng.uniform(0.7, 1, (2, 2))[labels, first]
        baseline = rng.random(size) < np.where(second, rng.uniform(0.1, 1), 0.9)
        limits = {
            n: rng.uniform(0, 0.3) if "drop" in n else rng.uniform(0.5, 0.9)
            for n in rng.choice(names, 2, replace=False)
        }
        one, unseen = dict([*limits.items()][:1]), np.ones(size, bool)
        given = labels, {"x": columns["x"]}, correct, baseline, unseen
        seen.add(outcome := gated(*given, one))
        assert gated(*given, limits) <= outcome
        assert gated(labels, columns, *given[2:], one) <= outcome
        assert gated(*given[:2], worsened(rng, correct, first == 0), *given[3:], one) <= outcome
        assert gated(*given[:4], ~unseen, one) <= min(outcome, 1)
    assert seen == {0, 1, 2}


def audited(outcomes, attributes, flips):
    """Return the ranks of the verdict and of the gate. The first attribute has an exact edit."""
    edit = Edit("", None, (), is_direct=True)
    trial = Trial(None, edit, np.arange(200) < flips, np.arange(200) >= 198, [])
    leads = [
        Lead(
            Evidence(each, outcomes),
            each.external,
            each.source == "column",
            trial=trial if each.is_exact else None,
        )
        for each in attributes
    ]
    searched = sum(not each.is_suspected for each in leads)
    findings, rows = rank(leads := counted(leads)).findings, np.arange(len(outcomes.labels))
    reach = gate.Reach(outcomes, searched, rows, "ab", SINGLE_LABEL, 3 * searched, False, None)
    return RANKS[verdict.decided(findings, leads, searched, None)[0]], RANKS[
        gate.judge(leads, 0.2, reach).outcome
    ]


def test_the_audit_and_its_gate():
    seen, rows = set(), np.arange(1600)
    labels, validating = rows % 2, rows >= 800
    for rng in draws(80):
        ties = rng.choice([0.5, 0.7, 0.85], 4)
        breaks = rng.random((4, len(rows))) > ties[:, None]
        attributes = [
            Attribute(
                str(n),
                source,
                ["x", "y"],
                rows,
                labels ^ breaks[n],
                np.ones(len(rows)),
                external=n != 1,
                is_exact=n == 0,
            )
            for n, source in enumerate(["text", "text", "column", "column"])
        ]
        margins = rng.normal(2, 1, len(rows)) - rng.choice([0, 0, 0, 0, 0.2, 1.5], 4) @ breaks
        flips = rng.choice([0, 2, 12, 100])

        def ranks(margins, flips, count=3, attributes=attributes):
            outcomes = Outcomes(labels, margins > 0, margins, ~validating, validating)
            return np.array(audited(outcomes, attributes[:count], flips))

        seen.add(tuple(before := ranks(margins, flips)))
        assert (ranks(margins, flips + rng.integers(1, 100)) <= before).all()
        lowered = margins - rng.choice([1, 2, 4]) * breaks[rng.integers(3)]
        assert (ranks(lowered, flips) < 2)[before < 2].all()
        assert (ranks(margins, flips, count=4) < 2)[before < 2].all()
    assert all({*each} == {0, 1, 2} for each in zip(*seen, strict=True))


def breakdown(name, before, after, size):
    groups = []
    for number, (was, now) in enumerate(zip(before, after, strict=True)):
        interval = paired(max(0, now - was) * size, max(0, was - now) * size, size)
        change = Difference(now - was, interval)
        groups.append(
            GroupChange("ab"[number // 2], "xy"[number % 2], 99, size, size < 30, was, now, change)
        )
    return Breakdown(name, "column", ["x", "y"], False, False, True, True, groups)


@pytest.mark.parametrize("warnings", [[], ["Some examples are in two splits."]])
def test_the_recommendation(warnings):
    candidates = {
        name: CandidateSummary(name, 0, Scores(0.9, 0.9, score, score, score))
        for name, score in {"original": 0.5, "remix": 0.8}.items()
    }
    plain = RepairRecord(
        selected="remix",
        candidates=candidates,
        guard=True,
        held_out=False,
        validation_samples=800,
        scoring_groups="",
        warnings=warnings,
    )

    def recommended(before, after, sizes, count=2):
        """Each attribute has four groups, followed by its edited examples."""
        names = ["first", "second"][:count]
        repair = replace(
            plain,
            by_group=[
                breakdown(name, before[n, :4], after[n, :4], sizes[n])
                for n, name in enumerate(names)
            ],
            edits=[
                EditCheck(name, "", 100, before[n, 4], after[n, 4]) for n, name in enumerate(names)
            ],
        )
        return RANKS[verdict_on(repair).recommendation]

    seen = set()
    for rng in draws(400):
        before = rng.uniform([0.9, 0, 0.3, 0.9, 0], [1, 0.6, 0.9, 1, 0.7], (2, 5))
        after, sizes = 1 - rng.beta(1, 5, (2, 5)), rng.choice([20, 100, 400], 2, p=[0.1, 0.4, 0.5])
        seen.add(outcome := recommended(before, after, sizes))
        worse = after.copy()
        worse.flat[rng.integers(10)] *= rng.random()
        assert recommended(before, worse, sizes) <= outcome
        assert recommended(before, after, sizes // rng.integers(1, 9, 2)) <= max(outcome, 1)
        assert outcome <= recommended(before, after, sizes, count=1)
    assert seen == ({0, 1} if warnings else {0, 1, 2})

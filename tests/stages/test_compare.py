import json

import pytest
from support import NO_MASK, contents, evaluation, ok, refused, report


@pytest.fixture
def run(finished):
    ok("prune", finished, "--method", "dfr", "--group", "place", *NO_MASK)
    objective = ("--objective", "rex", "--environment", "place")
    ok("prune", finished, "--method", "erm", "--name", "rex", *objective, *NO_MASK)
    ok("taskset", finished, "--method", "sfp")
    return finished


def test_the_table_has_every_candidate_with_its_labels(run):
    printed = ok("compare", run).stdout
    rows = {line.split()[0]: line for line in printed.splitlines() if "%" in line}
    assert list(rows) == ["original", "prusc", "probe", "dfr", "rex"]
    assert ["groups" in rows["dfr"], "environments" in rows["rex"]] == [True, True]
    assert "classes only" in rows["probe"]
    assert "estimate" in printed
    assert "out of date: sfp" in printed


def test_test_figures_are_evaluates_own_and_nothing_is_written(run, bed):
    before, scored = contents(run), (bed.table, "--group", "place")
    found = json.loads(ok("compare", run, "--data", *scored, "--json").stdout)
    assert contents(run) == before
    assert found["unfinished"] == ["sfp"]
    for name, model in (("original", bed.model), ("rex", run / "model")):
        candidate, expected = found["candidates"][name], evaluation(model, *scored)
        assert candidate.pop("test")["groups"] == expected["groups"]
        assert candidate == report(run)["candidates"][name]


def test_groups_need_data(finished):
    assert "Give --data" in refused("compare", finished, "--group", "place")

import json
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
from support import COLUMNS, edit_weights, evaluation, ok, refused, report, timm_hits

from debias_cli.report.text import percent, points


def test_every_figure_agrees_with_plain_timm(bed, finished):
    found = evaluation(finished / "model", bed.table, "--group", "place", "--baseline", bed.model)
    assert (found["schema"], found["split"], found["samples"]) == (1, "test", 16)
    for model, figures in [(finished / "model", found), (bed.model, found["baseline"])]:
        groups = {}
        for (_, label, _, place), hit in timm_hits(model, bed, "test"):
            groups.setdefault((label, place), []).append(hit)
        assert {
            (g["label"], g["attributes"]["place"]): (g["samples"], g["accuracy"])
            for g in figures["groups"]
        } == {key: (len(hits), np.mean(hits)) for key, hits in groups.items()}
        assert figures["worst_group_accuracy"] == min(map(np.mean, groups.values()))
        assert figures["accuracy"] == sum(map(sum, groups.values())) / 16
    assert (found["sparsity"], found["baseline"]["sparsity"]) == (0.5, 0)


def test_the_split_is_test_unless_told_otherwise_or_there_is_none(bed, tmp_path):
    unsplit = bed.variant(tmp_path / "t.csv", [row[:2] for row in bed.rows], ["path", "label"])
    assert evaluation(bed.model, bed.table, "--split", "Train")["samples"] == 48
    assert evaluation(bed.model, bed.table, "--split", "all")["samples"] == 80
    assert evaluation(bed.model, *unsplit)["samples"] == 80
    assert "has no splits" in refused("evaluate", bed.model, *unsplit, "--split", "test")
    blind = bed.variant(tmp_path / "blind.csv", [row for row in bed.rows if row[2] != "test"])
    assert "It has: train, val" in refused("evaluate", bed.model, *blind)


def test_without_groups_no_worst_group_is_claimed(bed):
    found = evaluation(bed.model, bed.table)
    assert (found["worst_group_accuracy"], found["groups"], found["baseline"]) == (None, [], None)
    assert [(c["label"], c["samples"]) for c in found["classes"]] == [("coat", 8), ("shirt", 8)]


def test_an_unknown_column_lists_the_known(bed):
    message = refused("evaluate", bed.model, bed.table, "--group", "plaec")
    assert "It has: path, label, split, place. Did you mean 'place'?" in message


def test_a_baseline_is_compared_by_class_name(bed, tmp_path):
    swapped = shutil.copytree(bed.model, tmp_path / "swapped")
    edit_weights(swapped, lambda name, tensor: tensor.flip(0) if name.startswith("fc.") else tensor)
    config = json.loads((swapped / "config.json").read_text())
    (swapped / "config.json").write_text(json.dumps(config | {"label_names": ["shirt", "coat"]}))
    printed = ok("evaluate", bed.model, bed.table, "--group", "place", "--baseline", swapped).stdout
    rows = [line.split() for line in printed.splitlines() if line.startswith((" coat", " shirt"))]
    assert len(rows) == 4
    assert all(row[3] == row[4] for row in rows)


def with_columns(bed, path, **columns):
    """The bed with more attributes, each a function of a row's number and the row."""
    rows = [[*row, *(f(n, row) for f in columns.values())] for n, row in enumerate(bed.rows)]
    return bed.variant(path, rows, [*COLUMNS, *columns])


def test_several_columns_are_scored_apart_unless_they_are_crossed(bed, tmp_path):
    data = with_columns(bed, tmp_path / "t.csv", light=lambda n, _: ("day", "night")[n % 2])
    groups = ("--group", "place", "--group", "light")
    apart, crossed = (evaluation(bed.model, *data, *groups, *more) for more in ([], ["--cross"]))
    assert [a["columns"] for a in apart["attributes"]] == [["place"], ["light"]]
    assert apart["attributes"][0] == evaluation(bed.model, *data, *groups[:2])["attributes"][0]
    assert [a["columns"] for a in crossed["attributes"]] == [["place", "light"]]
    assert [len(g["attributes"]) for g in crossed["groups"]] == [2] * 8
    assert [sum(g["samples"] for g in found["groups"]) for found in (apart, crossed)] == [32, 16]


def test_empty_tiny_and_unknown_are_named_and_never_zero(bed, tmp_path):
    def zone(_, row):
        return "" if row[1:] == ["coat", "test", "water"] else row[3]

    arguments = (bed.model, *with_columns(bed, tmp_path / "t.csv", zone=zone), "--group", "zone")
    found = evaluation(*arguments)
    empty = found["groups"][1]
    assert (empty["samples"], empty["train_samples"], empty["accuracy"]) == (0, 6, None)
    assert found["attributes"][0]["unknown"] == 2
    assert found["attributes"][0]["train_weighted_accuracy"] is None
    printed = ok("evaluate", *arguments).stdout
    assert 'so no figure covers them: "coat, zone=water".' in printed
    assert 'under 30 examples, so their figures are uncertain: "coat, zone=land",' in printed
    assert "zone is unknown in 2 rows" in printed


def test_a_run_folder_infers_groups_and_calls_them_estimates(bed, finished):
    found = evaluation(finished, bed.table, "--split", "val")
    reported = report(finished)["candidates"][report(finished)["selected"]]["validation"]
    assert found["estimated_worst_group_accuracy"] == reported["estimated_worst_group_accuracy"]
    assert (found["worst_group_accuracy"], found["groups"]) == (None, [])
    probe = pd.read_csv(finished / "clusters.csv").join(pd.read_csv(finished / "samples.csv"))
    wrong = probe.query("split == 'val' and probe != (label == 'shirt')")
    assert sum(
        g["samples"] for g in found["estimated_groups"] if "broken" in g["attributes"].values()
    ) == len(wrong)
    printed = ok("evaluate", bed.model, bed.table, "--run", finished).stdout
    assert "these figures are estimates" in printed
    assert "worst group (estimate)" in printed


def test_the_json_follows_the_published_schema(bed, finished):
    schema = json.loads((Path(__file__).parents[2] / "docs/evaluate.schema.json").read_text())
    for kind in schema["$defs"].values():
        kind["additionalProperties"] = False  # so that a new key must be published
    compared = ("--baseline", bed.model, "--min-accuracy", 0)
    for options in ([], compared, [*compared, "--group", "place"]):
        jsonschema.validate(evaluation(finished, bed.table, *options), schema)


def test_a_figure_that_rounds_to_zero_has_no_minus_sign():
    assert (percent(-0.0004), points(-0.0004)) == ("0.0%", "+0.0")
    assert (percent(-0.0006), points(-0.0006)) == ("-0.1%", "-0.1")

import json
import shutil

import numpy as np
import pytest
from support import edit_weights, evaluation, ok, refused, timm_hits

from debias_cli.evaluation.metrics import by_attribute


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


def test_groups_worked_by_hand():
    hits, values = (
        np.array([1] * 8 + [0] * 4, bool),
        np.array(["Sea", "sea"] * 5 + ["", "air"], object),
    )
    air, sea = by_attribute(hits, np.zeros(12, int), ["coat"], "place", values)
    assert (air.attributes, air.samples, air.accuracy) == ({"place": "air"}, 1, 0)
    assert (sea.attributes, sea.samples, sea.accuracy) == ({"place": "Sea"}, 10, 0.8)
    assert sea.interval == pytest.approx((0.4902, 0.9433), abs=1e-4)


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

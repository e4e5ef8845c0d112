"""The gate on examples that are edited to break a shortcut."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from junitparser import JUnitXml
from stickers import BRIEF, FLAGS, READING, detector, saved, sticker_review, stickered
from support import debias, refused

import debias_cli

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/evaluate.schema.json").read_text())
GATE = {"max-flip-rate": 0.2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return stickered(tmp_path_factory.mktemp("stickers"), tested=200)


def gated(model, data, tmp_path, **more):
    review = sticker_review(tmp_path / "review.toml")
    return debias_cli.evaluate(model, data, gates=GATE, **{"review": review} | READING | more)


def variant(data, name, change):
    change(pd.read_csv(data)).to_csv(path := data.with_name(f"{name}.csv"), index=False)
    return path


def test_a_model_that_goes_by_the_sticker_fails_in_every_output(data, tmp_path):
    model, baseline = (saved(detector(n), tmp_path / f"{n}.safetensors") for n in (200, 0))
    files = {kind: tmp_path / kind for kind in ("markdown", "junit", "html")}
    outputs = [word for kind, path in files.items() for word in (f"--{kind}", path)]
    gate = "--review", sticker_review(tmp_path / "review.toml"), "--max-flip-rate", 0.2
    for _ in range(2):  # the second replaces the first's files
        result = debias(
            "evaluate", model, data, *FLAGS, *gate, "--baseline", baseline, "--json", *outputs
        )
        assert result.exit_code == 3
    jsonschema.validate(found := json.loads(result.stdout), SCHEMA)
    (edit,) = found["edits"]
    assert (edit["shortcut"], edit["samples"]) == ("sticker", 100)
    assert (edit["flipped"], edit["control"], edit["rate"], edit["baseline"]) == (1, 0, 1, 0)
    assert "100% of 100 right answers turn wrong" in files["markdown"].read_text()
    (case,) = (case for suite in JUnitXml.fromfile(files["junit"]) for case in suite)
    assert case.result[0].message == "1 is above 0.2, for sticker"
    page = BeautifulSoup(files["html"].read_text(), "html.parser")
    assert [each.text for each in page.select(".flip figcaption")] == ["b", "a"] * 6


def test_a_model_that_ignores_the_sticker_passes_with_no_baseline(data, tmp_path):
    result = gated(detector(0), data, tmp_path)
    assert result.passed
    assert (result.edits[0].rate, result.edits[0].baseline) == (0, None)
    assert 0 < result.gates[0].bound < 0.05


@pytest.mark.parametrize("lean", [50, -50, 2.3])
def test_a_model_that_gives_nearly_one_answer_to_everything_does_not_pass(data, tmp_path, lean):
    model, review = saved(detector(0, lean), tmp_path / "m.safetensors"), tmp_path / "review.toml"
    gate = "--review", sticker_review(review), "--max-flip-rate", 0.2
    assert debias("evaluate", model, data, *FLAGS, *gate).exit_code in (2, 4)


def test_a_shortcut_with_no_edit_is_inconclusive(data, tmp_path):
    sites = np.random.default_rng(0).choice(["x", "y"], 440)
    with_site = variant(data, "sites", lambda table: table.assign(site=sites))
    (gate,) = gated(detector(0), with_site, tmp_path, groups="site").gates
    assert gate.outcome == "inconclusive"
    assert (
        'No edit was found that gives an example another value of the shortcut "site"'
        in gate.reason
    )


def test_rows_that_trained_the_model_or_are_too_few_prove_nothing(data, tmp_path):
    assert "trained or chose" in gated(detector(0), data, tmp_path, split="train").gates[0].reason
    few = variant(data, "few", lambda table: table[:280])
    assert "only 20 unseen examples" in gated(detector(0), few, tmp_path).gates[0].reason


def test_the_run_supplies_the_shortcut_and_its_examples(data, tmp_path):
    repair = debias_cli.repair(detector(200), data, tmp_path / "run", **BRIEF, **READING)
    assert repair.data_options["review"]
    tested = variant(data, "tested", lambda table: table[240:].drop(columns="split"))
    with pytest.raises(debias_cli.DebiasError, match="too few examples left"):
        gated(detector(0), tested, tmp_path)
    weights = saved(detector(200), tmp_path / "model.safetensors")
    assert "needs a shortcut" in refused("evaluate", weights, data, *FLAGS, "--max-flip-rate", 0.2)
    brief = "--sparsity", 0, "--steps", 1, "--finetune-steps", 60, "--finetune-lr", 0.05
    assert not debias("run", weights, data, *FLAGS, "--out", tmp_path / "files", *brief).exit_code
    gate = "--max-flip-rate", 0.2, "--baseline", weights, "--json"
    result = debias("evaluate", tmp_path / "files/model", tested, *FLAGS, *gate)
    assert result.exit_code == 0
    assert json.loads(result.stdout)["edits"][0]["baseline"] == 1

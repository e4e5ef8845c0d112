"""What a CI script sees: gates, exit codes, and the files that evaluate writes."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt
from support import (
    QUICK,
    contents,
    debias,
    evaluation,
    make_bed,
    ok,
    refused,
    timm_hits,
    train,
)

EXAMPLES = Path(__file__).parents[2] / "examples"
RELAY = r"""
debias() { printf '%s\0' debias "$@"; echo; read -r code; return "$code"; }
source "$0" "$@"
"""
NAMES = ["=1+1", "a|b `c` <img src=x> **d** [e](f) @g \\|", "&amp;]]>\x1b[2J"]


@pytest.mark.parametrize(
    ("gate", "figure"),
    [
        ("min-worst-group", "worst_group_accuracy"),
        ("min-accuracy", "accuracy"),
        ("min-sparsity", "sparsity"),
    ],
)
def test_a_gate_passes_at_its_figure_and_fails_above_it(finished, tmp_path, gate, figure):
    # With 32 unseen rows in the smallest group, a pass stands whatever the accuracy is.
    table = make_bed(tmp_path / "larger", sizes=(24, 8, 128)).table
    arguments = (finished / "model", table, "--group", "place", "--keep-class-order")
    ungated = evaluation(*arguments)
    value = ungated[figure]
    assert evaluation(*arguments, f"--{gate}", value)["passed"]
    failed = debias("evaluate", *arguments, f"--{gate}", value + 0.001, "--json", "--device", "cpu")
    judged = {"name": gate, "threshold": value + 0.001, "value": value, "outcome": "failed"}
    assert failed.exit_code == 3
    gates = [judged | {"passed": False}]
    assert json.loads(failed.stdout) == ungated | {"gates": gates, "passed": False}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--min-worst-group", 0.5), "name a column of group labels"),
        (("--max-accuracy-drop", 0.1), "Give --baseline"),
        (("--min-accuracy", 80), "such as 0.8 for 80%"),
        (("--min-sparsity", "nan"), "must be a fraction"),
        (("--json", "--markdown", "-"), "Two outputs"),
        (("--junit", "."), "isn't a plain file"),
    ],
)
def test_a_gate_or_an_output_that_cannot_be_had_exits_2(bed, options, expected):
    assert expected in refused("evaluate", bed.model, bed.table, *options)


def test_an_output_never_replaces_an_input(bed):
    before = contents(bed.table.parent)
    for target in (bed.table, bed.model / "config.json"):
        assert "part of an input" in refused(
            "evaluate", bed.model, bed.table, "--predictions", target
        )
    assert contents(bed.table.parent) == before


def test_an_earlier_output_in_an_inputs_folder_is_replaced(bed, finished):
    outputs = [
        word
        for kind in ("markdown", "junit", "predictions")
        for word in (f"--{kind}", finished / "model" / kind)
    ]
    for split, rows in {"test": 16, "train": 48}.items():
        ok("evaluate", finished / "model", bed.table, "--split", split, *outputs)
        assert len(pd.read_csv(finished / "model/predictions")) == rows


def test_a_failed_gate_still_gives_every_output_and_names_stay_text(tmp_path):
    bed = make_bed(tmp_path / "bed", classes=NAMES, sizes=(2, 0, 4))
    files = {kind: tmp_path / "out" / kind for kind in ("markdown", "junit", "predictions")}
    options = [word for kind, path in files.items() for word in (f"--{kind}", path)]
    gates = ("--min-accuracy", 0, "--min-sparsity", 0.5, "--baseline", bed.model)
    result = debias("evaluate", bed.model, bed.table, "--group", "place", *gates, *options)
    assert result.exit_code == 3
    assert all(part in result.stdout for part in ("By group", "unbiased accuracy", "FAILED"))
    assert "\x1b" not in result.output

    tokens = MarkdownIt("commonmark").enable("table").parse(files["markdown"].read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} == {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    shown = [f"{name}, place=land".replace("\x1b", "\\x1b") for name in NAMES]
    assert all([t.content.strip('"') for t in inline].count(name) >= 2 for name in shown)

    (suite,) = JUnitXml.fromfile(str(files["junit"]))
    assert {case.name: case.is_passed for case in suite} == {
        "min-accuracy": True,
        "min-sparsity": False,
    }
    assert {f"accuracy of {name}" for name in shown} <= {p.name for p in suite.properties()}

    rows = pd.read_csv(files["predictions"])
    assert rows[["path", "correct"]].to_numpy().tolist() == [
        [r[0], hit] for r, hit in timm_hits(bed.model, bed, "test")
    ]
    assert set(rows["label"]) == {"'=1+1", *NAMES[1:]}


def test_markdown_can_go_to_stdout(bed):
    assert ok("evaluate", bed.model, bed.table, "--markdown", "-").stdout.startswith(
        "### The model gets "
    )


def run_script(script, *arguments, **environment):
    """Run a bash script, and return its exit code.

    Its `debias` commands run in this process, which has already imported the libraries.
    """
    command = list(map(str, ["bash", "-c", RELAY, script, *arguments]))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | environment, **pipes) as shell:
        for line in shell.stdout:
            if line.startswith("debias\0"):
                result = debias(*line.split("\0")[1:-1])
                print(result.exit_code, file=shell.stdin, flush=True)
    return shell.returncode


@pytest.mark.skipif(sys.platform == "win32", reason="runs bash")
def test_the_example_script_keeps_only_a_model_that_passes(tmp_path, monkeypatch):
    train(bed := make_bed(tmp_path / "bed"))
    monkeypatch.chdir(tmp_path)

    def script(least):
        settings = {"MIN_WORST_GROUP": least, "MAX_ACCURACY_DROP": "1", "MAX_GROUP_DROP": "1"}
        given = bed.model, bed.table, "place", *QUICK, "--method", "probe", "--sparsity", 0.05
        return run_script(EXAMPLES / "repair_and_gate.sh", *given, **settings)

    assert script("1") == 3
    assert "FAILED" in (tmp_path / "evaluation.md").read_text()
    assert not (tmp_path / "accepted").exists()
    assert script("0") == 0
    assert contents(tmp_path / "accepted") == contents(tmp_path / "run/model")


@pytest.mark.skipif(sys.platform == "win32", reason="runs bash")
def test_the_example_script_gates_class_folders_with_no_group_column(tmp_path, monkeypatch):
    train(bed := make_bed(tmp_path / "bed"))
    monkeypatch.chdir(tmp_path)
    for path, label, split, _ in bed.rows:
        (folder := tmp_path / "data" / split / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(bed.table.parent / path, folder)
    shutil.copy(bed.model / "model.safetensors", "weights.safetensors")
    Path("debias.toml").write_text(
        'arch = "test_resnet"\nimage-size = 32\ncrop-pct = 1\nmean = 0.5\nstd = 0.5'
    )
    given = "weights.safetensors", "data", *QUICK, "--method", "probe", "--sparsity", 0.05
    settings = {"CONFIG": "debias.toml", "MAX_ACCURACY_DROP": "1", "MAX_GROUP_DROP": "1"}
    assert run_script(EXAMPLES / "repair_and_gate.sh", *given, **settings) == 0
    assert len([case for suite in JUnitXml.fromfile("evaluation.xml") for case in suite]) == 2
    assert contents(tmp_path / "accepted") == contents(tmp_path / "run/model")


def test_the_example_workflow_uploads_with_an_action_that_github_still_supports():
    versions = re.findall(r"upload-artifact@v(\d+)", (EXAMPLES / "github-workflow.yml").read_text())
    assert min(map(int, versions)) >= 6  # the earlier ones run on Node 20


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_actionlint_passes_the_example_workflow():
    done = subprocess.run(["actionlint", EXAMPLES / "github-workflow.yml"], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")

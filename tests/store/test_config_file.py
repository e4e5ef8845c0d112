"""DIR/config.toml: what it holds, what an edit of it does, and whose file it is."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
from support import BOTH, PROBE, QUICK, contents, ok, refused, report

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1/b45f074/images"


def config(run):
    return tomllib.loads((run / "config.toml").read_text())


def test_it_holds_the_options_that_carry_over_and_no_others(clustered):
    ok("cluster", clustered, "--k", 3)
    once = "--group", "place", "--max-accuracy-drop", 0.5, "--allow-class-loss"
    ok("prune", clustered, "--method", "prusc", "--name", "v1.2", "--sparsity", 0.7, *once, *QUICK)
    own = {"steps": 3, "sparsity": 0.7, "finetune-steps": 2}
    assert config(clustered) == {"batch-size": 16, "k": 3, "candidates": {"v1.2": own}}


def test_an_edit_takes_effect_and_a_typed_option_replaces_only_its_own_line(finished):
    file = finished / "config.toml"
    edited = "[candidates.probe]\nSparsity = 0.8 # mine\nFINETUNE_STEPS = 1\n"
    file.write_text(f"batch-size = 16\n{edited}steps = 2\n", "utf-8-sig")
    ok("prune", finished, *PROBE, "--finetune-steps", 3, "--no-report")
    used = report(finished)["candidates"]["probe"]["settings"]
    assert [used[key] for key in ("sparsity", "steps", "finetune_steps")] == [0.8, 2, 3]
    assert edited.replace("= 1", "= 3") in file.read_text()


def test_a_refused_option_is_not_kept(clustered):
    before = config(clustered)
    assert "--k of at most" in refused("cluster", clustered, "--k", 5000)
    assert config(clustered) == before


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sparcity = 0.5", "Did you mean"),
        ("sparsity = 2", "--sparsity must be"),
        ("sparsity 0.5", "line 1"),
        ("candidates = 3", "[candidates.remix]"),
        ("[candidates.probe]\ngroup = ['place']", "--group doesn't carry over"),
    ],
)
def test_a_fault_in_it_is_named_and_the_file_is_left_alone(finished, text, expected):
    (finished / "config.toml").write_text(text)
    message = refused("prune", finished, *BOTH)
    assert str(finished / "config.toml") in message
    assert expected in message
    assert (finished / "config.toml").read_text() == text


def test_a_users_own_file_of_that_name_is_never_replaced(bed, tmp_path):
    home = shutil.copytree(FIXTURE, tmp_path / "project")
    for run in (home / "run", tmp_path):
        (run / "config.toml").write_text("sparsity = 0.9")
        assert "config.toml" in refused("embed", home / "model", home / "data.csv", "--out", run)
        assert (run / "config.toml").read_text() == "sparsity = 0.9"


def test_an_older_folder_is_converted_only_by_a_command_that_writes(tmp_path):
    run = shutil.copytree(FIXTURE, tmp_path / "project") / "run"
    before = contents(run)
    ok("compare", run)
    assert contents(run) == before
    assert "remix/finetune is up to date" in ok("finetune", run, "--method", "remix").stderr
    ok("report", run)
    assert json.loads((run / "run.json").read_text())["format"] == 2
    used = report(run)["candidates"]["remix"]["settings"]
    assert config(run)["candidates"]["remix"]["batch-size"] == used["batch_size"]

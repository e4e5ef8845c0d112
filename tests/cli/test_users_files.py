"""No command destroys a file that it didn't write, or leaves a result beside another model."""

import json
import shutil

import pytest
from support import QUICK, SMALL_BATCH, contents, edit_weights, ok, refused

from debias_cli.base import files

WORDS = '[factory.belt]\n"old" = ["red"]\n"new" = ["blue"]\n'


@pytest.fixture
def copy(bed, tmp_path):
    return shutil.copytree(bed.table.parent, tmp_path / "bed")


@pytest.mark.parametrize("option", ["--markdown", "--junit", "--predictions"])
def test_an_output_replaces_no_file_but_an_earlier_output(copy, finished, option):
    (copy / "net.py").write_text("### My network\n")
    (copy / "tests.xml").write_text('<?xml version="1.0" encoding="utf-8"?>\n<testsuites/>')
    (copy / "empty.toml").touch()
    (copy / "link").symlink_to(copy / "images/1.png")
    before = contents(copy), contents(finished)
    command = "evaluate", finished, copy / "data.csv", "--config", copy / "empty.toml", option
    names = "images/0.png", "net.py", "tests.xml", "empty.toml", "link", "model/config.json"
    for target in (*(copy / name for name in names), finished / "samples.csv"):
        assert "part of an input" in refused(*command, target)
    assert (contents(copy), contents(finished)) == before
    (target := copy / "output").touch()
    ok(*command, target)
    ok(*command, target)
    assert target.stat().st_size


def test_an_audit_replaces_its_own_markdown_and_nothing_in_its_run_folder(bed, tmp_path):
    command = "audit", bed.model, bed.table, "--out", tmp_path / "run", "--markdown"
    assert "isn't an earlier output" in refused(*command, tmp_path / "run/audit.json")
    assert json.loads((tmp_path / "run/audit.json").read_text())["schema"]
    ok(*command, tmp_path / "audit.md")
    ok(*command, tmp_path / "audit.md")


def test_two_names_of_one_file_are_refused(bed, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "out")
    both = "--markdown", tmp_path / "out", "--junit", tmp_path / "link"
    assert "Two outputs" in refused("evaluate", bed.model, bed.table, *both)


@pytest.mark.parametrize(
    "name",
    [
        "model/model.safetensors",
        "report.html",
        "audit.json",
        "deploy/model.onnx",
        "deploy/deploy.json",
    ],
)
def test_a_file_that_the_user_puts_where_a_result_goes_is_kept(clustered, name):
    (clustered / name).parent.mkdir(exist_ok=True)
    (clustered / name).write_text("mine")
    onnx = ["--onnx"] if name.startswith("deploy/") else []
    assert "didn't write" in refused("prune", clustered, "--method", "probe", *onnx, *QUICK)
    assert (clustered / name).read_text() == "mine"
    assert not (clustered / "candidates").exists()


def test_a_lock_file_of_the_users_is_kept(bed, tmp_path):
    (tmp_path / ".lock").write_text("mine")
    assert "would replace" in refused("embed", bed.model, bed.table, "--out", tmp_path)
    assert (tmp_path / ".lock").read_text() == "mine"


def test_what_the_user_adds_to_the_model_folder_outlives_an_export(finished):
    (finished / "model/.git").mkdir()
    for name in (mine := ("LICENSE", ".git/HEAD", "preprocessor_config.json")):
        (finished / "model" / name).write_text("mine")
    (finished / "model").rename(finished / ".model.old")  # as a kill between two renames leaves it
    ok("export", finished, "--method", "probe")
    ok("export", finished, "--method", "prusc")
    found = contents(finished / "model")
    assert {*found} == {*mine, "README.md", "config.json", "model.safetensors"}
    assert {found[name] for name in mine} == {b"mine"}


def test_the_exported_model_cannot_be_the_base_of_a_run_in_its_folder(bed, finished):
    given = bed.model, bed.table, "--base", finished / "model"
    assert "would replace" in refused("embed", *given, "--out", finished)


def test_an_edited_vocabulary_is_read_and_never_deleted(bed, tmp_path):
    (tmp_path / "words.toml").write_text(WORDS)
    command = "audit", bed.model, bed.table, "--out", tmp_path / "run"
    ok(*command, "--vocabulary", tmp_path / "words.toml")
    stored = tmp_path / "run/audit/vocabulary.toml"
    stored.write_text(edited := WORDS + '"newer" = ["green"]\n')
    ok(*command, "--vocabulary", stored)
    assert stored.read_text() == edited
    ok(*command)
    assert not stored.exists()
    assert [path.read_text() for path in stored.parent.glob("vocabulary*")] == [edited]


@pytest.mark.parametrize("change", ["model", "data", "nothing"])
def test_verdicts_go_when_the_model_or_the_data_changes(copy, finished, change):
    given = copy / "model", copy / "data.csv", "--out", finished, *SMALL_BATCH
    ok("audit", *given)
    (finished / "deploy").mkdir()
    (finished / "deploy/model.onnx").write_text("mine")
    if change == "model":
        edit_weights(copy / "model", lambda name, t: t * 1.01 if name == "fc.weight" else t)
    elif change == "data":
        shutil.copy(copy / "images/1.png", copy / "images/0.png")
    ok("embed", *given)
    for name in ("audit.json", "audit.html", "report.json"):
        assert (finished / name).exists() == (change == "nothing")
    assert (finished / "deploy/model.onnx").read_text() == "mine"


def test_a_file_leaves_its_hidden_neighbour_alone(tmp_path):
    (tmp_path / ".notes.md.old").write_text("mine")
    files.write(tmp_path / "notes.md", b"new")
    assert contents(tmp_path) == {".notes.md.old": b"mine", "notes.md": b"new"}

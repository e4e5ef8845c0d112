"""A damaged run folder, a full disk and too little memory each end in one message."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import BOTH, QUICK, contents, ok, refused


@pytest.mark.parametrize(
    "name",
    [
        "samples.csv",
        "clusters.csv",
        "embeddings/0.safetensors",
        "candidates/probe/weights.safetensors",
    ],
)
def test_a_file_that_ends_in_zeros_is_made_again(bed, finished, name):
    whole = (finished / name).read_bytes()
    (finished / name).write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    assert "First run: debias" in refused("export", finished, *BOTH)
    ok("run", bed.model, bed.table, "--out", finished, *BOTH, *QUICK)
    assert (finished / name).read_bytes() == whole


def test_without_checksums_a_damaged_table_is_named(finished):
    record = json.loads((finished / "run.json").read_text())
    for stage in record["steps"].values():
        del stage["checksums"]
    (finished / "run.json").write_text(json.dumps(record))
    (finished / "clusters.csv").write_bytes(bytes((finished / "clusters.csv").stat().st_size))
    assert "clusters.csv is damaged" in refused("export", finished)


@pytest.mark.parametrize("key", ["steps", "model", "data"])
def test_a_record_that_lacks_a_part_is_named(finished, key):
    record = json.loads((finished / "run.json").read_text())
    (finished / "run.json").write_text(json.dumps({k: v for k, v in record.items() if k != key}))
    assert f"damaged at {key}" in refused("export", finished)


@pytest.mark.parametrize("name", ["notes.txt", "model/../notes.txt", "{run}/notes.txt"])
def test_a_record_that_lists_a_users_file_is_refused_and_the_file_stays(finished, name):
    (notes := finished / "notes.txt").write_text("mine")
    record = json.loads((finished / "run.json").read_text())
    record["steps"]["export"]["sizes"][name.format(run=finished)] = 0
    (finished / "run.json").write_text(json.dumps(record))
    assert "damaged at steps.export.sizes" in refused("export", finished)
    assert notes.read_text() == "mine"


def test_a_kill_leaves_no_stale_saves_once_the_command_is_given_again(bed, clustered):
    before = contents(clustered)
    stages = json.loads(before["run.json"])["steps"]
    for name in (f"@cluster@{stages['cluster']['key']}/probe-0", "@cluster@other/.tmp"):
        (clustered / ".saves" / name).parent.mkdir(parents=True)
        (clustered / ".saves" / name).touch()
    ok("cluster", clustered)
    assert not (clustered / ".saves").exists()


def test_a_model_folder_that_cannot_be_read_is_named(tmp_path, monkeypatch):
    def denied(path):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(Path, "iterdir", denied)  # root may read any real one
    assert f"{tmp_path}: Permission denied" in refused("inspect", tmp_path)
    assert "name too long" in refused("inspect", tmp_path / ("x" * 300))


def test_a_batch_that_cannot_be_stacked_names_the_option(bed, monkeypatch):
    stack = torch.stack
    monkeypatch.setattr(torch, "stack", lambda t: torch.empty(2**50) if len(t) > 8 else stack(t))
    assert "--batch-size" in refused("evaluate", bed.model, bed.table)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_stdout_on_a_full_disk_is_one_message(bed):
    with Path("/dev/full").open("w") as full:
        for arguments in (["--version"], ["inspect", bed.model]):
            command = [sys.executable, "-m", "debias_cli", *arguments]
            plain = os.environ | {"PYTHONIOENCODING": "ascii"}
            done = subprocess.run(
                command, stdout=full, stderr=subprocess.PIPE, text=True, env=plain
            )
            assert (done.returncode, done.stderr) == (
                2,
                "Error: Can't use stdout: No space left on device.\n",
            )

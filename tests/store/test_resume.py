"""Going on after a stop, sharing a folder, and moving it."""

import errno
import itertools
import math
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from PIL import Image
from support import BOTH, NO_MASK, QUICK, SMALL_BATCH, contents, debias, ok, refused, write_table

import debias_cli
from debias_cli.models import outputs
from debias_cli.training import checkpointer

SHORT = {"steps": 6, "finetune_steps": 10, "batch_size": 8, "device": "cpu", "report": False}


def results(run):
    return {name: data for name, data in contents(run).items() if name != "run.json"}


@pytest.mark.parametrize(
    "options",
    [
        {"methods": "remix"},
        {"methods": "prusc", "mask": "gumbel", "objective": "dro", "group": "place"},
        {"methods": "sfp", "steps": None},
    ],
)
def test_ctrl_c_in_every_stage_ends_in_the_same_bytes(bed, tmp_path, monkeypatch, options):
    monkeypatch.setattr(checkpointer, "MOST_SPENT", math.inf)
    monkeypatch.setattr(outputs, "SHARD_ROWS", 40)
    given = {name: value for name, value in (SHORT | options).items() if value is not None}
    debias_cli.repair(bed.model, bed.table, tmp_path / "whole", **given)
    stopped, resumed = {}, {}
    redone = "Measuring the files", "Editing examples", "Scoring the exported model"

    def progress(task, done, total):
        if task in stopped:
            resumed.setdefault(task, done)
        elif (
            task.startswith(("Embedding", "Fitting", "Masking", "Fine", *redone))
            and done > 0.7 * total
        ):
            stopped[task] = done
            raise KeyboardInterrupt

    for _ in range(8):
        with suppress(KeyboardInterrupt):
            debias_cli.repair(bed.model, bed.table, tmp_path / "run", progress=progress, **given)
    assert results(tmp_path / "run") == results(tmp_path / "whole")
    for task in ("Fitting a classifier on early features", *redone):
        del stopped[task]
    assert len(stopped) == 2 + ("steps" in given)
    assert {task: resumed[task] for task in stopped} == stopped


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_a_killed_run_goes_on_and_locks_its_folder_only_while_it_lives(bed, tmp_path):
    given = ("run", bed.model, bed.table, "--method", "remix", "--steps", 2, *NO_MASK)
    given, run = (*given, "--batch-size", 8, "--finetune-steps", 60), tmp_path / "run"
    command = [sys.executable, "-m", "debias_cli", *map(str, given), "--out", str(run)]
    with subprocess.Popen(command) as process:
        while not any(run.glob(".saves/*finetune*/state.safetensors")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        try:
            before = contents(run)
            for second in [(*given, "--out", run), ("cluster", run, "--k", 3), ("export", run)]:
                assert "Another debias process is using" in refused(*second)
            assert contents(run) == before
        finally:
            process.kill()
    assert "Fine-tuning remix resumes at step" in ok(*given, "--out", run).stderr
    ok(*given, "--out", tmp_path / "whole")
    assert results(run) == results(tmp_path / "whole")


def test_a_disk_that_fills_again_and_again_loses_nothing(bed, finished, tmp_path, monkeypatch):
    command = ("run", bed.model, bed.table, "--out", tmp_path / "run", *BOTH, *QUICK)
    replace = Path.replace

    def until_full(draft, target):
        if next(writes) == room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", until_full)
    for room in range(30):  # noqa: B007
        writes = itertools.count()
        if (result := debias(*command)).exit_code == 0:
            break
        assert (result.exit_code, "No space left" in result.stderr) == (2, True)
    assert room > 8
    assert results(tmp_path / "run") == results(finished)


def test_a_save_is_used_only_for_the_same_work_and_only_if_whole(bed, clustered, finished):
    def stop(task, done, total):
        if task == "Masking prusc" and done == 2:
            raise KeyboardInterrupt

    same = {"batch_size": SMALL_BATCH[1], "device": "cpu"}
    for steps, damaged in [(4, False), (3, True)]:
        with pytest.raises(KeyboardInterrupt):
            debias_cli.Run(clustered, progress=stop).prune("prusc", steps=steps, **same)
        (save,) = clustered.glob(".saves/*/state.safetensors")
        if damaged:
            save.write_bytes(save.read_bytes()[:-9])
    assert "resumes at" not in ok("prune", clustered, *BOTH, *QUICK).stderr
    assert contents(clustered / "model") == contents(finished / "model")
    assert not (clustered / ".saves").exists()


def test_saves_are_a_tenth_apart_or_four_minutes(tmp_path, monkeypatch):
    for seconds, expected in [(1, range(100, 1001, 100)), (60, range(4, 1001, 4))]:
        clock = [0]
        monkeypatch.setattr(checkpointer.time, "monotonic", lambda clock=clock: clock[0])
        saver, due = checkpointer.Checkpointer(tmp_path), []
        for done in range(1, 1001):
            clock[0] += seconds
            if saver.is_due(done, 1000):
                saver.save(checkpointer.Snapshot({}, {}))
                due.append(done)
        assert due == list(expected)


def test_an_open_run_sees_what_another_command_has_done(finished):
    run = debias_cli.Run(finished)
    ok("prune", finished, "--method", "afr", *NO_MASK)
    assert "afr" in run.export(device="cpu").candidates


@pytest.fixture
def project(bed, tmp_path):
    """A checkpoint, its data and a finished run, side by side."""
    home = shutil.copytree(bed.model.parent, tmp_path / "project")
    ok("run", home / "model", home / "data.csv", "--out", home / "run", *BOTH, *QUICK)
    return home


def test_a_project_that_is_copied_elsewhere_goes_on_where_it_was(project, tmp_path):
    moved = shutil.copytree(project, tmp_path / "a/b", copy_function=shutil.copyfile)
    shutil.rmtree(project)
    said = ok("prune", moved / "run", *BOTH, *QUICK, "--finetune-steps", 1).stderr
    assert "probe/mask is up to date" in said
    alone = (moved / "run").rename(tmp_path / "alone")
    moved = moved.rename(tmp_path / "c")
    given = (moved / "model", moved / "data.csv", "--out", alone, *BOTH, *QUICK)
    assert "probe/finetune is up to date" in ok("run", *given, "--finetune-steps", 1).stderr


def test_a_later_stage_notices_a_changed_row_or_image(bed, project):
    first = next(row for row in bed.rows if row[2] == "train")
    write_table(project / "data.csv", [row for row in bed.rows if row[2] != "test"])
    ok("export", project / "run")
    write_table(project / "data.csv", [row for row in bed.rows if row is not first])
    assert "row of" in refused("finetune", project / "run")
    Image.new("RGB", (9, 9)).save(project / first[0])
    for stage in ("mask", "finetune", "export", "prune"):
        assert "An example under" in refused(stage, project / "run")


def test_a_save_with_the_first_releases_keys_is_resumed(bed, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointer, "MOST_SPENT", math.inf)
    given, former = (
        SHORT | {"methods": "remix"},
        {"mask.pattern.sample": "mask.sample"},
    )
    for stage in ("Masking remix", "Fine-tuning remix"):

        def stop(task, done, total, stage=stage):
            if task == stage and done == 4:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            debias_cli.repair(bed.model, bed.table, tmp_path / "run", progress=stop, **given)
        saver = checkpointer.Checkpointer(next((tmp_path / "run/.saves").iterdir()))
        tensors, notes = saver.load()
        assert former.keys() & tensors.keys() or stage != "Masking remix"
        tensors |= {"merit": torch.zeros(1)}
        saver.save(checkpointer.Snapshot({former.get(k, k): v for k, v in tensors.items()}, notes))
    for name in ("run", "whole"):
        debias_cli.repair(bed.model, bed.table, tmp_path / name, **given)
    assert results(tmp_path / "run") == results(tmp_path / "whole")

"""The run folder: what is skipped, what is redone, and what is remembered."""

import json
import re
import shlex
import shutil

import pytest
from PIL import Image
from support import BOTH, PROBE, QUICK, SMALL_BATCH, contents, edit_weights, ok, refused, report


def skipped(result):
    return set(re.findall(r"^(\S+) is up to date\.$", result.stderr, re.MULTILINE))


def test_each_last_line_leads_to_the_next_stage_and_to_what_run_gives(clustered, finished):
    result = ok("taskset", clustered, *BOTH)
    for stage, options in [
        ("mask", ("--steps", 3, *SMALL_BATCH)),
        ("finetune", ("--finetune-steps", 2, *SMALL_BATCH)),
        ("export", ()),
    ]:
        command = shlex.split(result.stdout.splitlines()[-1].split("Next: debias ")[1])
        assert command[0] == stage
        result = ok(*command, *options, "--device", "cpu")
    assert f"The model is in {clustered / 'model'}" in result.stdout.splitlines()[-1]
    assert contents(clustered / "model") == contents(finished / "model")


def test_a_second_run_skips_everything_and_prints_the_same(bed, tmp_path):
    command = ("run", bed.model, bed.table, "--out", tmp_path / "run", "--group", "place", *QUICK)
    first, before = ok(*command), contents(tmp_path)
    second = ok(*command)
    assert len(skipped(second)) == 10
    assert second.stdout == first.stdout
    assert contents(tmp_path) == before


def test_a_changed_setting_redoes_its_stage_and_those_after(finished):
    earlier, masks = {"audit", "prusc/taskset", "probe/taskset"}, {"prusc/mask", "probe/mask"}
    prune = "prune", finished, *BOTH, "--no-report"
    assert skipped(ok(*prune, "--finetune-steps", 1)) == earlier | masks
    assert skipped(ok(*prune, "--sparsity", 0.7)) == earlier
    ok("cluster", finished, "--k", 3)
    assert "out of date" in refused("export", finished)
    assert skipped(ok(*prune)) == {"audit"}
    settings = report(finished)["candidates"]["prusc"]["settings"]
    assert [settings[key] for key in ("k", "steps", "finetune_steps", "sparsity")] == [3, 3, 1, 0.7]


def test_every_step_records_its_seconds(finished):
    steps = json.loads((finished / "run.json").read_text())["steps"]
    assert {"embed", "search", "groups", "probe/mask", "export"} <= steps.keys()
    assert all(each["seconds"] >= 0 for each in steps.values())
    assert steps["probe/mask"]["seconds"] > 0


def test_run_takes_no_setting_from_the_folders_past(bed, finished):
    before = contents(finished / "model")
    ok("prune", finished, *BOTH, "--sparsity", 0.7, "--seed", 4, "--no-report")
    ok("run", bed.model, bed.table, "--out", finished, *BOTH, *QUICK)
    assert contents(finished / "model") == before


def test_the_seed_carries_from_embed_to_later_stages(bed, finished):
    embed = "embed", bed.model, bed.table, "--out", finished, *SMALL_BATCH
    assert skipped(ok(*embed, "--seed", 5)) == {"embed"}
    assert skipped(ok("cluster", finished)) == set()
    ok("prune", finished, *BOTH, *QUICK)
    assert report(finished)["candidates"]["probe"]["settings"]["seed"] == 5


@pytest.mark.parametrize(
    "name",
    [
        "model/model.safetensors",
        "report.json",
        "candidates/probe/mask.safetensors",
        "clusters.csv",
        "audit/repair.npz",
        "embeddings/0.safetensors",
    ],
)
def test_a_damaged_file_is_made_again(bed, finished, name):
    before = contents(finished)
    (finished / name).write_bytes(before[name][:20])
    ok("run", bed.model, bed.table, "--out", finished, *BOTH, *QUICK)
    assert contents(finished) | {"run.json": None} == before | {"run.json": None}  # it has timings


def test_a_changed_checkpoint_or_image_is_noticed(bed, tmp_path):
    copy, run = shutil.copytree(bed.model.parent, tmp_path / "bed"), tmp_path / "run"
    embed = ("embed", copy / "model", copy / "data.csv", "--out", run)
    ok(*embed)
    ok("cluster", run)
    edit_weights(copy / "model", lambda name, tensor: tensor * 2 if name == "fc.weight" else tensor)
    assert "has changed since it was embedded" in refused("prune", run, *QUICK)
    assert skipped(ok(*embed)) == set()
    Image.new("RGB", (9, 9)).save(copy / "images/0.png")
    assert skipped(ok(*embed)) == set()
    assert skipped(ok(*embed)) == {"embed"}


def test_images_finds_images_that_have_moved(bed, tmp_path):
    copy, run = shutil.copytree(bed.model.parent, tmp_path / "bed"), tmp_path / "run"
    ok("embed", bed.model, copy / "data.csv", "--out", run)
    ok("cluster", run)
    moved = copy.rename(tmp_path / "moved")
    assert "--images" in refused("prune", run, *QUICK)
    ok("prune", run, "--images", moved, *PROBE, *QUICK)
    assert (run / "model/model.safetensors").exists()


def test_named_variants_of_a_method_sit_side_by_side(finished):
    ok("prune", finished, "--method", "probe", "--name", "sparse", "--sparsity", 0.8, *QUICK)
    ok("export", finished)
    zeros = {name: round(c["sparsity"], 2) for name, c in report(finished)["candidates"].items()}
    assert zeros == {"original": 0, "prusc": 0.5, "probe": 0.5, "sparse": 0.8}
    ok("export", finished, "--name", "sparse")
    assert report(finished)["selected"] == "sparse"


def test_two_candidates_that_differ_only_in_name_are_exported_each_as_itself(clustered):
    for name in ("first", "second"):
        ok("prune", clustered, *PROBE, "--name", name, "--allow-class-loss", *QUICK)
        assert report(clustered)["selected"] == name


def test_options_override_the_config_file(clustered, tmp_path):
    config = tmp_path / "debias.toml"
    config.write_text("steps = 2\nfinetune-steps = 0\nsparsity = 0.9\nbeta = 3\n", "utf-8-sig")
    given = "--config", config, "--sparsity", 0.3, "--no-report"
    ok("prune", clustered, "--method", "prusc", *given)
    settings = report(clustered)["candidates"]["prusc"]["settings"]
    assert [settings[key] for key in ("steps", "finetune_steps", "sparsity", "beta")] == [
        2,
        0,
        0.3,
        3,
    ]


def test_cluster_shows_its_device_and_each_clusters_kind_mix_and_size(clustered):
    printed = ok("cluster", clustered, "--k", 2, "--device", "cpu").stdout
    assert "2 clusters, by FAISS k-means on cpu" in printed
    assert re.search(r"mixed +coat: 75.0%, shirt: 25.0% +24", printed)
    assert re.search(r"coat +24 +6 +25.0%", printed)  # the probe finds the planted quarter

"""What holds for every export."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import (
    PROBE,
    QUICK,
    contents,
    edit_weights,
    make_bed,
    ok,
    plain_timm,
    report,
    timm_hits,
)

from debias_cli.models import outputs


@pytest.mark.parametrize("method", ["prusc", "remix"])
@pytest.mark.parametrize("architecture", ["test_resnet", "test_efficientnet", "test_vit"])
def test_a_repair_reloads_strictly_and_keeps_its_zeros(tmp_path, architecture, method):
    bed, run = make_bed(tmp_path / "bed", architecture=architecture), tmp_path / "run"
    untouched = contents(tmp_path / "bed")
    ok("run", bed.model, bed.table, "--out", run, "--method", method, "--sparsity", 0.6, *QUICK)

    network, weights = plain_timm(bed.model), load_file(run / "model/model.safetensors")
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    network.load_state_dict(weights, strict=True)
    layers = [m for m in network.modules() if isinstance(m, torch.nn.Conv2d | torch.nn.Linear)]
    body = torch.cat([layer.weight.flatten() for layer in layers[:-1]])
    assert (body == 0).float().mean().item() == pytest.approx(0.6, abs=1e-4)
    assert layers[-1].weight.all()

    keep = load_file(run / "candidates" / method / "mask.safetensors")
    assert all(torch.equal(weights[name] != 0, kept) for name, kept in keep.items())
    assert all((weights[name] != before[name])[kept].any() for name, kept in keep.items())
    assert all(torch.equal(buffer, before[name]) for name, buffer in network.named_buffers())

    exported, original = plain_timm(run / "model").pretrained_cfg, network.pretrained_cfg
    assert exported | {"file": None} == original | {"file": None}
    accuracy = np.mean([hit for _, hit in timm_hits(run / "model", bed, "val")])
    assert report(run)["candidates"][method]["validation"]["accuracy"] == accuracy
    assert contents(tmp_path / "bed") == untouched


def test_the_same_seed_gives_the_same_bytes_with_or_without_test_rows_and_attributes(
    bed, finished, tmp_path
):
    blind = [row[:3] for row in bed.rows if row[2] != "test"]
    data = bed.variant(tmp_path / "blind.csv", blind, ["path", "label", "split"])
    methods = ("--method", "prusc", "--method", "probe")
    ok("run", bed.model, *data, "--out", tmp_path / "same", "--workers", 2, *methods, *QUICK)
    ok("run", bed.model, *data, "--out", tmp_path / "other", "--seed", 1, *methods, *QUICK)
    first, same, other = (contents(f) for f in (finished, tmp_path / "same", tmp_path / "other"))
    assert same | {"run.json": None} == first | {"run.json": None}
    assert other["model/model.safetensors"] != first["model/model.safetensors"]


def test_test_rows_are_never_opened(bed, tmp_path):
    data = bed.variant(tmp_path / "data.csv", [*bed.rows, ["absent.png", "zebra", "test", ""]])
    ok("embed", bed.model, *data, "--out", tmp_path / "run")
    assert "test" not in (tmp_path / "run/samples.csv").read_text()


def test_shards_hold_every_row_in_order(bed, tmp_path, monkeypatch):
    ok("embed", bed.model, bed.table, "--out", tmp_path / "one", "--batch-size", 5)
    monkeypatch.setattr(outputs, "SHARD_ROWS", 5)
    ok("embed", bed.model, bed.table, "--out", tmp_path / "many", "--batch-size", 5)
    for name in ("one", "many"):
        ok("cluster", tmp_path / name)
    one, many = contents(tmp_path / "one"), contents(tmp_path / "many")
    assert "embeddings/12.safetensors" in many
    assert many["clusters.csv"] == one["clusters.csv"]


def test_a_half_precision_checkpoint_is_exported_in_half_precision(bed, tmp_path):
    model = shutil.copytree(bed.model, tmp_path / "model")
    edit_weights(model, lambda _, tensor: tensor.half() if tensor.is_floating_point() else tensor)
    ok("run", model, bed.table, "--out", tmp_path / "run", "--method", "probe", *QUICK)
    weights = load_file(tmp_path / "run/model/model.safetensors")
    assert {tensor.dtype for tensor in weights.values()} == {torch.float16, torch.int64}


def test_a_model_of_one_channel_gets_grey_images(tmp_path):
    bed = make_bed(tmp_path, in_chans=1)
    ok("run", bed.model, bed.table, "--out", tmp_path / "run", *QUICK)
    assert plain_timm(tmp_path / "run/model").pretrained_cfg["input_size"][0] == 1


def test_classes_name_the_outputs_and_travel_into_the_export(bed, tmp_path):
    model = shutil.copytree(bed.model, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    del config["label_names"]
    (model / "config.json").write_text(json.dumps(config))
    ok("embed", model, bed.table, "--out", tmp_path / "run", "--classes", "shirt, coat")
    ok("cluster", tmp_path / "run")
    ok("prune", tmp_path / "run", *PROBE, *QUICK)
    assert plain_timm(tmp_path / "run/model").pretrained_cfg["label_names"] == ["shirt", "coat"]


def test_the_card_and_the_report_label_estimates_and_hold_no_path(finished, bed):
    card = (finished / "model/README.md").read_text()
    assert "worst group (estimate)" in card
    assert "Zeros make the file no smaller" in card
    assert list(report(finished)["candidates"]) == ["original", "prusc", "probe"]
    assert report(finished)["validation"]["groups"] == "inferred"
    for content in contents(finished / "model").values():
        assert str(bed.model.parent.parent).encode() not in content


def test_class_names_stay_text_in_the_terminal_the_table_and_the_card(tmp_path):
    names = ["=1+1", "[red]x[/blue] :smile:", "a\x1b[2Jb", "NA", "'01"]
    bed, run = make_bed(tmp_path, classes=names, sizes=(6, 2, 2)), tmp_path / "run"
    printed = ok("embed", bed.model, bed.table, "--out", run).output + ok("cluster", run).output
    printed += ok("prune", run, *QUICK).output + ok("evaluate", run / "model", bed.table).output
    assert "[red]x[/blue] :smile:" in printed
    assert "\x1b" not in printed
    assert '"\'=1+1"' in (run / "samples.csv").read_text()
    assert f"\n    classes: {json.dumps(names)}\n" in (run / "model/README.md").read_text()

"""Run these alone with `make test-gpu`. They need only debias's own dependencies and pytest."""

import json

import faiss
import huggingface_hub
import numpy as np
import pytest
import reviews
import torch
from safetensors.torch import load_file
from support import evaluation, make_bed, ok, report, torchrun
from tiny_encoder import make_encoder

from debias_cli.data.groups.kmeans import kmeans
from debias_cli.models.execution import has_bfloat16
from debias_cli.training import activations
from debias_cli.training.loop import Trainer

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("architecture", ["test_resnet", "test_efficientnet", "test_vit"])
def test_a_repair_on_the_gpu_scores_the_same_on_the_cpu(tmp_path, architecture):
    bed, run = make_bed(tmp_path / "bed", architecture=architecture), tmp_path / "run"
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = ok("run", bed.model, bed.table, "--out", run, "--method", "remix", "--effort", "quick")
    assert torch.cuda.max_memory_allocated() > before
    assert f"k-means on {'cuda:0' if faiss.get_num_gpus() else 'cpu'}" in result.stdout

    weights, keep = (
        load_file(run / f) for f in ("model/model.safetensors", "candidates/remix/mask.safetensors")
    )
    assert all(torch.equal(weights[name] != 0, kept) for name, kept in keep.items())
    on_cpu = evaluation(run / "model", bed.table, "--split", "val")
    on_gpu = ok(
        "evaluate", run / "model", bed.table, "--split", "val", "--json", "--device", "cuda:0"
    )
    reported = report(run)["candidates"]["remix"]["validation"]["accuracy"]
    assert json.loads(on_gpu.stdout)["accuracy"] == reported
    assert on_cpu["accuracy"] == pytest.approx(reported, abs=1 / 16)


@pytest.mark.parametrize(
    "options",
    [
        "sfp --objective irm --environment place",
        "erm --objective dro --group place",
        "prusc --mask gumbel --steps 5",
        "dcwp --steps 5",
        "dfr --group place",
        "afr",
    ],
)
def test_another_method_on_the_gpu_scores_as_it_does_on_the_cpu(clustered, options):
    for device in ("cpu", "cuda"):
        given = ("--method", *options.split(), "--finetune-steps", 5, "--no-report")
        ok("prune", clustered, *given, "--name", device, "--device", device)
    found = json.loads(ok("compare", clustered, "--json").stdout)["candidates"]
    on_cpu, on_gpu = (found[name]["validation"]["accuracy"] for name in ("cpu", "cuda"))
    assert on_gpu == pytest.approx(on_cpu, abs=2 / 16)


def test_kmeans_on_the_gpu_agrees_with_the_cpu():
    if not faiss.get_num_gpus():
        pytest.skip("needs faiss-gpu")
    points = np.eye(2)[np.arange(200) % 2] + np.random.default_rng(0).normal(0, 0.05, (200, 2))
    on_gpu, on_cpu = (kmeans(points, 2, 0, gpu) for gpu in (0, None))
    assert on_gpu.device == "cuda:0"
    assert (on_gpu.nearest(points) == on_cpu.nearest(points)).all()


def test_mixed_precision_on_the_gpu_embeds_much_as_float32_does(tmp_path):
    if not has_bfloat16(torch.device("cuda")):
        pytest.skip("needs a GPU with bfloat16")
    bed, found = make_bed(tmp_path / "bed", sizes=(150, 8, 8)), []
    for precision in ("auto", "float32"):
        run = tmp_path / precision
        ok("embed", bed.model, bed.table, "--out", run, "--precision", precision)
        found.append(load_file(run / "embeddings/0.safetensors")["embeddings"])
    assert 0 < (found[0] - found[1]).norm() < 0.1 * found[1].norm()


def test_no_step_makes_the_gpu_wait(clustered, monkeypatch):
    step, taken = Trainer.step, []

    def watched(*arguments, **options):
        torch.cuda.set_sync_debug_mode("error" if taken else "default")
        try:
            taken.append(step(*arguments, **options))
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return taken[-1]

    monkeypatch.setattr(Trainer, "step", watched)
    ok("prune", clustered, "--method", "remix", "--steps", 4, "--finetune-steps", 4, "--no-report")
    assert len(taken) == 8


def test_the_audits_encoder_reads_the_same_on_the_gpu(bed, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    (folder := tmp_path / "encoder").mkdir()
    given, found = ("--encoder", make_encoder(folder), "--shortcut", "on land,on water"), []
    for number, device in enumerate(("cuda", "cpu")):
        run = tmp_path / str(number)
        ok("audit", bed.model, bed.table, "--out", run, *given, "--device", device)
        found.append(load_file(run / "audit/images.safetensors")["images"])
    torch.testing.assert_close(*found, atol=1e-3, rtol=0)


def test_channels_that_are_pruned_on_the_gpu_give_files_that_run_on_the_cpu(bed, clustered):
    given = ("--method", "remix", "--pattern", "channels", "--onnx", "--allow-class-loss")
    ok("prune", clustered, *given, "--finetune-steps", 4, "--no-report", "--device", "cuda")
    files = json.loads((clustered / "deploy/deploy.json").read_text())["files"]
    sizes = {each["name"]: each["multiply_adds"] for each in files}
    assert sizes["model.pt2"] < sizes["checkpoint"]
    from_onnx, from_torch = (
        evaluation(clustered / name, bed.table) for name in ("deploy/model.onnx", "model")
    )
    assert from_onnx["accuracy"] == pytest.approx(from_torch["accuracy"], abs=1 / 16)


def test_cached_activations_train_as_the_frozen_layers_do_on_the_gpu(clustered, monkeypatch):
    given = ("--method", "erm", "--layers", "last", "--augment", "none", "--finetune-steps", 4)
    given += ("--precision", "float32", "--no-report", "--device", "cuda")
    assert activations.TASK in ok("prune", clustered, *given, "--name", "cached").stderr
    monkeypatch.setattr(activations, "_can_skip", lambda *_: False)
    ok("prune", clustered, *given, "--name", "plain")
    cached, plain = (
        load_file(clustered / f"candidates/{name}/validation.safetensors")["logits"]
        for name in ("cached", "plain")
    )
    assert (cached - plain).norm() < 0.05 * plain.norm()


def test_two_gpus_repair_as_one_does_over_nccl(bed, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    given = (bed.model, bed.table, "--method", "remix", "--effort", "quick", "--no-report")
    ok("run", *given, "--out", tmp_path / "one")
    result = torchrun("run", *given, "--out", tmp_path / "two")
    assert result.returncode == 0, result.stderr
    one, two = (report(tmp_path / name)["candidates"]["remix"] for name in ("one", "two"))
    assert two["validation"]["accuracy"] == pytest.approx(one["validation"]["accuracy"], abs=2 / 16)


def test_a_text_model_repaired_on_the_gpu_scores_the_same_on_the_cpu(tmp_path):
    bed, run = reviews.make_bed(tmp_path), tmp_path / "run"
    ok("run", *bed, "--out", run, "--device", "cuda", "--finetune-lr", 0.002, "--onnx")
    reported = report(run)["candidates"]["remix"]["validation"]["accuracy"]
    on_cpu = evaluation(run / "model", bed.table, "--split", "val")
    assert on_cpu["accuracy"] == pytest.approx(reported, abs=0.01)

import json

import faiss
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import evaluation, make_bed, ok, report

from debias_cli.discovery.kmeans import kmeans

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
    on_gpu, on_cpu = (kmeans(points, np.arange(200), 2, 0, gpu) for gpu in (0, None))
    assert on_gpu.device == "cuda:0"
    assert (on_gpu.clusters == on_cpu.clusters).all()

"""What would go wrong on a GPU, on Apple Silicon, in Docker or on Windows, found without them."""

import json
import os
import sys
from pathlib import Path

import faiss
import numpy as np
import pytest
import reviews
import torch
from emulated_device import DEVICE, Emulating
from support import QUICK, SMALL_BATCH, contents, ok, points, refused, report
from test_transformers import saved, vit
from torch import nn

import debias_cli
from debias_cli.base import runtime
from debias_cli.data.groups.kmeans import kmeans


@pytest.fixture
def emulated(monkeypatch):
    """Makes --device auto the emulated one."""
    find, generator = runtime.find_device, torch.Generator
    monkeypatch.setattr(runtime, "find_device", lambda n: DEVICE if n == "auto" else find(n))
    monkeypatch.setattr(torch, "Generator", lambda device=None: generator())
    monkeypatch.setattr(torch.Tensor, "is_meta", False)
    monkeypatch.setattr(torch.Tensor, "new_tensor", lambda like, v: torch.tensor(v).to(like))
    for name in ("adam", "optimizer"):
        module = sys.modules[f"torch.optim.{name}"]
        monkeypatch.setattr(module, "_device_dtype_check_for_fused", lambda *_, **__: None)
    with Emulating():
        yield


def test_the_emulated_device_refuses_what_a_real_one_does(emulated):
    there = torch.arange(3.0).to(DEVICE)
    assert (there + 1).cpu().tolist() == [1, 2, 3]
    with pytest.raises(RuntimeError, match="two devices"):
        there + torch.ones(3)
    with pytest.raises(TypeError, match="float64"):
        there.double()
    with pytest.raises((RuntimeError, TypeError)):
        there.numpy()


@pytest.mark.parametrize(
    "options",
    [
        "auto --steps 1 --group place",
        "sfp --objective irm --environment place",
        "erm --objective dro --group place",
        "prusc --mask gumbel --steps 1 --augment flip",
        "dcwp --steps 1",
        "dfr --group place",
        "afr",
    ],
)
def test_every_method_runs_on_another_device(clustered, emulated, options):
    given = ("--method", *options.split(), "--finetune-steps", 1, *SMALL_BATCH)
    ok("prune", clustered, *given, "--workers", 0, *([] if "auto" in options else ["--no-report"]))
    assert len(report(clustered)["candidates"]) == (3 if "auto" in options else 2)


def test_one_label_of_several_is_repaired_on_another_device(bed, tmp_path, emulated):
    rows = [[path, int(label == "coat"), split] for path, label, split, _ in bed.rows]
    data = bed.variant(tmp_path / "data.csv", rows, ["path", "coat", "split"])
    methods = "--method", "remix", "--method", "afr", "--steps", 1, "--finetune-steps", 1
    given = "--multi-label", "--keep-class-order", "--workers", 0, "--no-report"
    given += SMALL_BATCH
    ok(
        "run",
        bed.model,
        *data,
        "--label-column",
        "coat",
        "--out",
        tmp_path / "run",
        *methods,
        *given,
    )
    assert [each["label"] for each in report(tmp_path / "run")["classes"]] == [
        "coat=no",
        "coat=yes",
    ]


def test_embed_gives_the_same_on_another_device(bed, clustered, tmp_path, emulated):
    ok("embed", bed.model, bed.table, "--out", tmp_path / "there", "--workers", 0, *SMALL_BATCH)
    assert contents(tmp_path / "there/embeddings") == contents(clustered / "embeddings")


def test_evaluate_gives_the_same_on_another_device(bed, emulated):
    given = ("evaluate", bed.model, bed.table, "--group", "place", "--json", "--workers", 0)
    assert json.loads(ok(*given).stdout) == json.loads(ok(*given, "--device", "cpu").stdout)


@pytest.mark.parametrize(
    ("capability", "build"), [((7, 0), "CUDA 12.6"), ((8, 9), None), ((12, 0), "the latest CUDA")]
)
def test_a_gpu_without_kernels_names_the_build_to_install(bed, monkeypatch, capability, build):
    gpu = {"is_available": True, "device_count": 1, "get_device_capability": capability}
    for name, value in (gpu | {"get_arch_list": ["sm_75", "sm_86", "sm_90a"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    if build:
        assert build in refused("evaluate", bed.model, bed.table)
    else:
        assert runtime.find_device("auto").type == "cuda"


def test_float32_is_true_while_debias_works_and_the_callers_settings_come_back(tmp_path):
    def settings():
        return torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision

    class Watched(nn.Sequential):
        def forward(self, inputs):
            seen.add((*settings(), torch.backends.cudnn.allow_tf32))
            return super().forward(inputs)

    seen, model = set(), Watched(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 2))
    torch.set_float32_matmul_precision("high")
    try:
        fast = {"steps": 1, "finetune_steps": 1, "report": False, "keep_class_order": True}
        debias_cli.repair(model, points(40, 0)[0], tmp_path, **fast)
        assert seen == {("ieee", "ieee", False)}
        assert settings() == ("tf32", "tf32")
        assert torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(2, 8), nn.Linear(8, 2)
        self.lstm = nn.LSTM(8, 8, 2, dropout=0.5, batch_first=True)

    def forward(self, inputs):
        if torch.is_grad_enabled():
            assert self.lstm.training, "cuDNN has no backward pass in eval mode"
        assert not (self.lstm.training and self.lstm.dropout)
        return self.head(self.lstm(self.stem(inputs)[:, None])[0][:, 0])


def test_a_recurrent_layer_learns_in_training_mode_without_dropout(tmp_path):
    model, fast = Recurrent(), {"steps": 2, "finetune_steps": 2, "report": False}
    repair = debias_cli.repair(
        model, points(40, 0)[0], tmp_path, methods="probe", keep_class_order=True, **fast
    )
    assert not torch.equal(repair.model.lstm.weight_ih_l0, model.lstm.weight_ih_l0)
    assert (repair.model.lstm.training, repair.model.lstm.dropout) == (False, 0.5)


def test_kmeans_goes_to_the_cpu_when_faiss_cannot_allocate(monkeypatch):
    def full():
        raise RuntimeError("StandardGpuResources: alloc fail")

    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "StandardGpuResources", full, raising=False)
    rows = np.eye(2)[np.arange(40) % 2]
    found = kmeans(rows, 2, 0, gpu=0, isolate=False)
    assert (found.device, len(set(found.nearest(rows)))) == ("cpu", 2)


@pytest.mark.skipif(sys.platform != "linux", reason="the workers must be forked")
def test_workers_last_for_a_run_and_need_no_shared_memory(bed, tmp_path, monkeypatch):
    def full(_):
        raise RuntimeError("unable to allocate shared memory: No space left on device")

    started, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: started.append(1) or fork())
    monkeypatch.setattr(torch.UntypedStorage, "_share_fd_cpu_", full)
    for workers in (0, 1):
        out = tmp_path / str(workers)
        ok(
            "run",
            bed.model,
            bed.table,
            "--out",
            out,
            "--method",
            "remix",
            *QUICK,
            "--workers",
            workers,
        )
    assert contents(tmp_path / "0/model") == contents(tmp_path / "1/model")
    assert len(started) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's own memory map")
@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_nothing_is_renamed_while_it_is_mapped(bed, tmp_path, monkeypatch, library):
    model = bed.model if library == "timm" else saved(tmp_path / "vit", vit(num_labels=2))
    renamed = []
    for name, own in {"rename": Path.rename, "replace": Path.replace}.items():

        def as_windows(source, target, real=own):
            mapped = Path("/proc/self/maps").read_text()
            assert not [p for p in (source, target) if f"{p}/" in mapped or f"{p}\n" in mapped]
            renamed.append(Path(target))
            return real(source, target)

        monkeypatch.setattr(Path, name, as_windows)
    given = ("run", model, bed.table, "--out", tmp_path / "run", "--keep-class-order", *QUICK)
    for seed in (0, 1):
        ok(*given, "--method", "probe", "--seed", seed)
    assert renamed.count(tmp_path / "run/model") == 2


def test_a_text_model_is_repaired_on_another_device(tmp_path, request):
    model, table = reviews.save_model(tmp_path / "model"), tmp_path / "rows.csv"
    request.getfixturevalue("emulated")  # which transformers' models can't be imported under
    reviews.reviews(40, 0.8).to_csv(table, index=False)
    given = "--method", "remix", "--steps", 1, "--finetune-steps", 1, "--workers", 0, "--no-report"
    ok("run", model, table, "--out", tmp_path / "run", *given, "--keep-class-order", *SMALL_BATCH)
    assert report(tmp_path / "run")["candidates"]["remix"]["sparsity"] == pytest.approx(
        0.5, abs=0.01
    )

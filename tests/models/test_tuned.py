"""The fast ways to read and run, and what happens when memory runs out."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from support import embedded, make_bed, mlp, points, settled
from torch import nn
from torch.utils.data import TensorDataset

import debias_cli
from debias_cli.base.options.settings import Settings
from debias_cli.base.runtime import Runtime
from debias_cli.data import loader
from debias_cli.data.manifest import Manifest
from debias_cli.data.vision.images import decode
from debias_cli.models import execution
from debias_cli.models.classifier import Classifier, ExecutionMode
from debias_cli.models.layers import find_layers


class Viewing(nn.Module):
    def forward(self, maps):
        return maps.view(len(maps), -1)


@pytest.mark.parametrize(
    ("last", "allow_bf16", "expected"),
    [
        (nn.Flatten(), True, ExecutionMode(channels_last=True, bfloat16=True)),
        (nn.Flatten(), False, ExecutionMode(channels_last=True)),
        (Viewing(), True, ExecutionMode(bfloat16=True)),
        (Viewing(), False, ExecutionMode()),
    ],
)
def test_a_network_gets_the_fastest_mode_that_it_takes(monkeypatch, last, allow_bf16, expected):
    monkeypatch.setattr(execution, "has_bfloat16", lambda _: True)
    torch.manual_seed(0)
    network = settled(nn.Sequential(nn.Conv2d(3, 8, 3), last, nn.Linear(8 * 36, 2)), (3, 8, 8))
    images = torch.randn(4, 3, 8, 8)
    model = Classifier(network, find_layers(network, images[0]))
    exact = model(images).logits
    assert execution.fastest_mode(model, images, allow_bf16) == expected
    assert torch.equal(model(images).logits, exact)


def test_only_training_rows_are_embedded_in_bfloat16(tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "has_bfloat16", lambda _: True)
    bed = make_bed(tmp_path / "bed", sizes=(120, 10, 0))
    samples, reduced = embedded(tmp_path / "a", bed.model, bed.table)
    _, exact = embedded(tmp_path / "b", bed.model, bed.table, "--precision", "float32")
    gaps, val = (reduced - exact).norm(dim=1), torch.tensor(samples["split"] == "val")
    assert gaps[val].max() == 0 < gaps[~val].min()
    assert gaps.norm() < 0.1 * exact.norm()


def test_a_large_jpeg_is_decoded_small_and_embeds_much_the_same(tmp_path):
    bed, turned = make_bed(tmp_path / "bed", sizes=(4, 2, 0)), Image.Exif()
    turned[0x0112] = 6
    for path, *_ in bed.rows:
        large = Image.open(tmp_path / "bed" / path).resize((800, 600), Image.BICUBIC)
        large.save(tmp_path / "bed" / path, "JPEG", exif=turned)
    assert decode(tmp_path / "bed" / path, 64).size == (75, 100)
    _, reduced = embedded(tmp_path / "a", bed.model, bed.table)
    for path, *_ in bed.rows:
        decode(tmp_path / "bed" / path).save(tmp_path / "bed" / path, "PNG", compress_level=0)
    _, full = embedded(tmp_path / "b", bed.model, bed.table)
    assert 0 < (reduced - full).norm() < 0.05 * full.norm()


class Counted(list):
    reads = 0

    def __getitem__(self, row):
        self.reads += 1
        return torch.full((4,), float(row))


@pytest.mark.parametrize(("workers", "reads"), [(0, 3 + 2 * 3), (1, 0)])
def test_decoded_rows_are_kept_within_the_budget(monkeypatch, workers, reads):
    monkeypatch.setattr(loader, "KEPT_BYTES", 3 * 16)
    manifest, batches = Manifest(Counted(), [], None, None, kept={}), [[2, 0, 2], [1, 4, 3], [0, 2]]
    runtime = Runtime.of(Settings.of({"device": "cpu", "workers": workers}))
    for _ in range(3):
        loaded = loader.load(manifest, map(np.array, batches), runtime)
        assert [batch[:, 0].tolist() for batch in loaded] == batches
    assert (sorted(manifest.kept), manifest.inputs.reads) == ([0, 1, 2], reads)


class Cramped(nn.Sequential):
    """Stands in for a device with room for so many rows, and for fewer while it trains."""

    rooms = (20, 10)

    def forward(self, inputs):
        if len(inputs) > self.rooms[torch.is_grad_enabled()]:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return super().forward(inputs)


def test_running_out_of_memory_halves_the_batch_and_says_so(tmp_path, caplog):
    given = {"val": points(60, 1)[0], "methods": "remix", "effort": "quick", "report": False}
    given |= {"keep_class_order": True, "device": "cpu"}
    debias_cli.repair(Cramped(*mlp()), points(200, 0)[0], tmp_path / "halved", **given)
    assert "Out of memory at a batch size of 16. Continuing with a batch size of 8." in caplog.text
    debias_cli.repair(mlp(), points(200, 0)[0], tmp_path / "small", batch_size=8, **given)
    for name in ("embeddings/0.safetensors", "model/model.safetensors"):
        torch.testing.assert_close(*(load_file(tmp_path / r / name) for r in ("halved", "small")))
    assert '"batch_size": 8' in (tmp_path / "halved/report.json").read_text()


def test_a_model_that_cannot_train_on_one_row_is_refused(tmp_path, monkeypatch):
    run = debias_cli.embed(Cramped(*mlp()), points(60, 0)[0], tmp_path, keep_class_order=True)
    run.cluster()
    monkeypatch.setattr(Cramped, "rooms", (20, 0))
    with pytest.raises(debias_cli.DebiasError, match="even for one example"):
        run.prune()


class FaultyInBfloat16(nn.Module):
    """Like some kernels, it passes a trial on a few rows, and then gives NaN."""

    def forward(self, maps):
        is_faulty = maps.dtype == torch.bfloat16 and len(maps) > execution.EXAMPLES
        return maps * torch.nan if is_faulty else maps


def test_a_nan_that_only_bfloat16_gives_falls_back_to_float32(tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "has_bfloat16", lambda _: True)
    torch.manual_seed(0)
    convolutions = nn.Conv2d(3, 8, 2), nn.ReLU(), nn.Conv2d(8, 8, 1, stride=2), FaultyInBfloat16()
    network = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(8, 2))
    data = TensorDataset(torch.randn(400, 3, 2, 2), torch.arange(400) % 2)
    given = {"methods": "prusc", "steps": 2, "finetune_steps": 2, "report": False}
    fallen, exact = (
        debias_cli.repair(network, data, tmp_path / precision, precision=precision, **given)
        for precision in ("auto", "float32")
    )
    torch.testing.assert_close(fallen.model.state_dict(), exact.model.state_dict())

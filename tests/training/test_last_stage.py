"""`--layers last`, with and without cached activations."""

import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import load_file
from support import make_bed, ok, points, settled
from torch import nn

import debias_cli
from debias_cli.models.body import Body


@pytest.mark.parametrize(
    ("architecture", "last"), [("resnet18", "layer3"), ("vit_tiny_patch16_224", "blocks.8")]
)
def test_the_last_stage_goes_on_from_the_bodys_activations(architecture, last):
    size = {"img_size": 32} if "vit" in architecture else {}
    network, images = settled(timm.create_model(architecture, **size)), torch.randn(3, 3, 32, 32)
    body, exact = Body.of(network, images[0]), network(images)
    assert [*body.outputs][-1] == last
    with body.skipped(network, body.activations(network, images)) as blank:
        assert torch.equal(network(blank), exact)
    assert torch.equal(network(images), exact)


@pytest.mark.parametrize(
    ("architecture", "frozen", "trained"),
    [
        ("test_resnet", "layer2.0.conv1", "layer4.0.conv1"),
        ("test_vit", "pos_embed", "blocks.5.mlp"),
    ],
)
def test_only_the_last_stage_trains_and_the_cache_changes_nothing(
    tmp_path, monkeypatch, architecture, frozen, trained
):
    bed, run = make_bed(tmp_path / "bed", architecture=architecture), tmp_path / "run"
    given = ("--method", "remix", "--mask", "none", "--layers", "last", "--augment", "none")
    given += ("--finetune-steps", 3, "--finetune-lr", 1e-3, "--no-report", "--device", "cpu")
    assert "Caching the frozen" in ok("run", bed.model, bed.table, "--out", run, *given).stderr
    before, cached = (load_file(f / "model.safetensors") for f in (bed.model, run / "model"))
    changed = [name for name in before if not torch.equal(before[name], cached[name])]
    assert any(name.startswith(trained) for name in changed)
    assert any(name.startswith(frozen) for name in before.keys() - changed)
    monkeypatch.setattr("debias_cli.training.activations._can_skip", lambda *_: False)
    ok("prune", run, *given, "--name", "plain")
    stored = (run / f"candidates/{name}/validation.safetensors" for name in ("remix", "plain"))
    from_cache, plain = (load_file(path)["logits"] for path in stored)
    is_val = pd.read_csv(run / "samples.csv")["split"].eq("val").tolist()
    untrained = load_file(run / "embeddings/0.safetensors")["logits"][is_val]
    # Adam's first steps follow a gradient's sign, so the cache's rounding shows a little.
    assert (from_cache - plain).norm() < 0.1 * (plain - untrained).norm()


class Bypassed(nn.Sequential):
    def forward(self, inputs):
        early = self[0](inputs)
        return self[4](self[3](self[2](self[1](early))) + early)


def test_a_network_that_bypasses_the_cut_is_trained_without_the_cache(tmp_path, caplog):
    torch.manual_seed(0)
    network = Bypassed(nn.Linear(2, 8), *(nn.Linear(8, 8) for _ in range(3)), nn.Linear(8, 2))
    given = {"layers": "last", "finetune_steps": 2, "keep_class_order": True, "report": False}
    with caplog.at_level("INFO", "debias_cli"):
        repair = debias_cli.repair(network, points(40, 0)[0], tmp_path, methods="erm", **given)
    assert "so they run at every step" in caplog.text
    assert torch.equal(repair.model[0].weight, network[0].weight)
    assert not torch.equal(repair.model[3].weight, network[3].weight)

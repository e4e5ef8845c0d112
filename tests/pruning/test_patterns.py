"""Masks over channels and over two weights of four, and compaction."""

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file
from support import QUICK, ok, refused, report, settled
from torch import nn

from debias_cli import DebiasError
from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import find_layers
from debias_cli.report.deployed import multiply_adds
from debias_cli.training.pruning import channels
from debias_cli.training.pruning.channel_mask import ChannelMask, budget_for
from debias_cli.training.pruning.importance import magnitudes
from debias_cli.training.pruning.masks import zero_pruned
from debias_cli.training.pruning.reconstruction import reconstruct


def classifier(network, images):
    return Classifier(network, find_layers(network, images[0]))


@pytest.mark.parametrize(
    "architecture", ["test_resnet", "test_vit", "test_convnext", "mobilenetv3_small_050"]
)
def test_removed_channels_give_the_logits_of_zeroed_ones(architecture):
    torch.manual_seed(0)
    arguments = {"test_vit": {"img_size": 32}, "test_convnext": {"ls_init_value": 1.0}}
    network = timm.create_model(architecture, num_classes=3, **arguments.get(architecture, {}))
    model = classifier(settled(network), images := torch.randn(5, 3, 32, 32))
    budget, weights = budget_for(model, images[0], 0.4), model.prunable()
    zero_pruned(weights, keep := ChannelMask(magnitudes(weights), budget).decide(weights, 0.4))
    kept = [channels.in_use(width, keep) for width in budget.widths]
    small = channels.compacted(model, budget.widths, kept)
    torch.testing.assert_close(small(images).logits, model(images).logits, atol=1e-4, rtol=0)
    before, after = (sum(w.numel() for w in each.prunable().values()) for each in (model, small))
    assert 0.4 <= 1 - after / before == pytest.approx(model.sparsity())
    assert multiply_adds(small, images[0]) < 0.62 * multiply_adds(model, images[0])
    cut = [(w, int(k.sum())) for w, k in zip(budget.widths, kept, strict=True) if not k.all()]
    assert all(left % 8 == 0 or width.attention for width, left in cut)
    assert any(width.attention for width in budget.widths) == ("vit" in architecture)


def test_a_width_under_a_layer_norm_is_refused_with_the_pattern_that_works():
    network = nn.Sequential(nn.Linear(4, 32), nn.LayerNorm(32), nn.Linear(32, 8), nn.Linear(8, 2))
    with pytest.raises(DebiasError, match=r"can't be made 50% smaller.*--pattern weights"):
        budget_for(classifier(network, inputs := torch.randn(2, 4)), inputs[0], 0.5)


def test_a_channel_that_repeats_another_is_removed_at_no_cost():
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(4, 3, bias=False), nn.ReLU(), nn.Linear(3, 5), nn.Linear(5, 2)
    )
    network[0].weight.data[2] = 2 * network[0].weight.data[0]
    model = classifier(network, inputs := torch.randn(200, 4))
    before, keep = model(inputs).logits, {"2.weight": (torch.arange(3) < 2).expand(5, 3)}
    reconstruct(model, keep, [inputs])
    zero_pruned(model.prunable(), keep)
    torch.testing.assert_close(model(inputs).logits, before, atol=3e-3, rtol=0)


def test_two_of_each_four_input_channels_are_zero(clustered):
    ok("prune", clustered, "--method", "remix", "--pattern", "2:4", *QUICK)
    weights = load_file(clustered / "model/model.safetensors")
    kernels = [w.permute(0, 2, 3, 1).numpy() for w in weights.values() if w.dim() == 4]
    assert [kernel.shape[3] for kernel in kernels if kernel.all()] == [3]
    assert all(
        (np.count_nonzero(k.reshape(-1, 4), axis=1) == 2).all() for k in kernels if k.shape[3] > 3
    )
    assert report(clustered)["candidates"]["remix"]["settings"]["pattern"] == "2:4"
    assert "with --pattern 2:4" in refused(
        "prune", clustered, "--pattern", "2:4", "--sparsity", 0.7
    )

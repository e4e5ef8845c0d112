import pytest
import timm
import torch
from torch import nn

from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import find_layers


@pytest.mark.parametrize(
    ("architecture", "side", "head", "early", "channels"),
    [
        ("resnet18", 32, "fc", "layer1", 64),
        ("resnet50", 32, "fc", "layer1", 256),
        ("vit_tiny_patch16_224", 224, "head", "blocks.2", 192),
        ("swin_tiny_patch4_window7_224", 224, "head.fc", "layers.0", 96),
        ("mobilenetv3_small_050", 32, "classifier", "blocks.1", 16),
    ],
)
def test_one_pass_gives_timms_own_logits_and_embeddings(architecture, side, head, early, channels):
    network = timm.create_model(architecture, num_classes=3).eval()
    images = torch.randn(2, 3, side, side)
    layers = find_layers(network, images[0])
    with torch.no_grad():
        found = Classifier(network, layers)(images, shallow=True)
        embeddings = network.forward_head(network.forward_features(images), pre_logits=True)
        torch.testing.assert_close(found.logits, network(images))
    torch.testing.assert_close(found.embeddings, embeddings)
    assert (layers.head.name, layers.early.name) == (head, early)
    assert found.shallow.shape == (2, 2 * channels)


def test_attention_weights_are_prunable_and_the_head_and_norms_are_not():
    encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    network = nn.Sequential(encoder, nn.Flatten(), nn.Linear(32, 2)).eval()
    assert list(Classifier(network, find_layers(network, torch.zeros(4, 8))).prunable()) == [
        "0.self_attn.in_proj_weight",
        "0.self_attn.out_proj.weight",
        "0.linear1.weight",
        "0.linear2.weight",
    ]

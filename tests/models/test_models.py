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


def test_layers_can_be_named():
    network = timm.create_model("test_resnet", num_classes=3).eval()
    images = torch.randn(2, 3, 32, 32)
    layers = find_layers(network, images[0], features="layer3", early="layer2")
    found = Classifier(network, layers)(images, shallow=True)
    early, late = network.forward_intermediates(images, indices=[2, 3], intermediates_only=True)
    torch.testing.assert_close(found.embeddings, late.mean((2, 3)))
    torch.testing.assert_close(
        found.shallow, torch.cat([early.mean((2, 3)), early.amax((2, 3))], 1)
    )


@pytest.mark.parametrize(("outputs", "last"), [(3, nn.Softmax(1)), (1, nn.Sigmoid())])
def test_a_model_that_returns_probabilities_is_trained_on_its_logits(outputs, last):
    network = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, outputs), last)
    inputs = torch.randn(5, 4)
    logits = Classifier(network, find_layers(network, inputs[0]))(inputs).logits
    torch.testing.assert_close(logits.softmax(1)[:, -outputs:], network(inputs))


def test_both_heads_of_a_distilled_model_are_left_whole():
    network = timm.create_model("deit_tiny_distilled_patch16_224", num_classes=3, depth=1).eval()
    prunable = Classifier(network, find_layers(network, torch.zeros(3, 224, 224))).prunable()
    assert not [name for name in prunable if name.startswith("head")]

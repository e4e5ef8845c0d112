"""What `remix` works out for itself, and the mixing of images."""

import numpy as np
import pytest
import torch
from support import mlp, points, settled
from torch import nn

import debias_cli
from debias_cli.base.options.settings import Settings
from debias_cli.data.groups.groups import Groups
from debias_cli.data.vision.mixing import mix, paste
from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import find_layers
from debias_cli.training.logit_adjustment import LogitAdjustedLearner
from debias_cli.training.methods.registry import METHODS
from debias_cli.training.pruning.importance import sensitivities
from debias_cli.training.rates import measured_rate


def classifier(network, example):
    return Classifier(network, find_layers(network, example))


def convolutional(*last):
    torch.manual_seed(0)
    body = [nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3)]
    network = nn.Sequential(*body, *(last or [nn.Flatten()]), nn.Linear(8 * 16, 2))
    return classifier(settled(network, (3, 8, 8)), torch.zeros(3, 8, 8))


@pytest.mark.parametrize(
    ("method", "rows", "classes", "options", "expected"),
    [
        ("remix", 500, 2, {}, (24, 176)),
        ("remix", 20_000, 2, {}, (48, 352)),
        ("remix", 5000, 16, {"effort": "quick"}, (12, 88)),
        ("remix", 10**7, 1000, {}, (600, 4400)),
        ("remix", 20_000, 2, {"effort": "Thorough", "steps": 7}, (7, 1056)),
        ("remix", 500, 2, {"mix": []}, (24, 104)),
        ("remix", 5000, 2, {"pattern": "channels"}, (24, 528)),
        ("remix", 5000, 2, {"pattern": "channels", "finetune_steps": 9}, (24, 9)),
        ("probe", 20_000, 2, {"effort": "thorough"}, (600, 120)),
    ],
)
def test_default_steps_follow_the_data_and_the_effort(method, rows, classes, options, expected):
    settings = METHODS[method].sized(rows, classes).settings(options)
    assert (settings.steps, settings.finetune_steps) == expected


def test_the_learning_rate_follows_the_scale_of_the_weights():
    (inputs, labels), rates = points(64, 0)[0].tensors, []
    for scale in (0.01, 0.1):
        network = mlp()
        with torch.no_grad():
            for layer in (network[0], network[2]):
                layer.weight *= scale
                layer.bias.zero_()
        rates.append(measured_rate(classifier(network, inputs[0]), inputs, labels))
    assert rates[1] / rates[0] == pytest.approx(10, rel=0.15)


def test_sensitivity_ignores_a_scale_that_the_next_layer_undoes():
    model, images = convolutional(), torch.randn(16, 3, 8, 8)
    before = sensitivities(model, images, 0)["0.weight"].exp()
    with torch.no_grad():
        model.network[0].weight *= 100
        model.network[1].running_mean *= 100
        model.network[1].running_var *= 100**2
    torch.testing.assert_close(
        sensitivities(model, images, 0)["0.weight"].exp(), before, rtol=0.01, atol=0
    )


def test_the_moving_average_of_the_weights_is_kept():
    method, rows = METHODS["remix"], np.arange(4)
    settings, model = method.settings({"finetune_steps": 40}), convolutional()
    task_set = method.sampler(Groups(rows, rows % 2, rows % 2, rows < 0), settings, None)
    nn.init.zeros_(model.head.bias)
    learner = LogitAdjustedLearner(model, task_set, settings, keep={})
    nn.init.ones_(model.head.bias)
    learner.after_step()
    learner.after_step()
    learner.finish()
    assert model.head.bias.tolist() == [1 - 0.75**2] * 2


def test_an_artefact_is_pasted_under_its_mask_onto_half_of_the_chosen_images():
    artefact, among = torch.zeros(1, 4, 8, 8), np.arange(400) < 200
    artefact[:, :3], artefact[:, 3, :2, :2] = 5, 1
    pasted = paste(torch.ones(400, 3, 8, 8), artefact.half(), among, np.random.default_rng(0))
    assert set(pasted[:200].sum(dim=(1, 2, 3)).tolist()) == {3 * 64, 3 * (60 + 4 * 5)}
    assert (pasted[:200, 0, 0, 0] == 5).float().mean().item() == pytest.approx(0.5, abs=0.1)
    assert (pasted[200:] == 1).all()


def test_some_images_are_blurred_by_varying_amounts():
    images = torch.randn(200, 3, 32, 32)
    mixed, _ = mix(images, np.arange(200) % 2, ["sharpness"], np.random.default_rng(0))
    left = mixed.std(dim=(1, 2, 3)) / images.std(dim=(1, 2, 3))
    assert (left == 1).float().mean().item() == pytest.approx(0.55, abs=0.1)
    assert left.min() < 0.3 < 0.7 < left[left < 1].max()


def test_surroundings_come_from_another_class_and_the_centre_stays():
    labels = np.arange(400) % 2
    images = torch.tensor(labels).float().view(-1, 1, 1, 1).expand(-1, 3, 20, 30)
    mixed, restyle = mix(images, labels, ["surroundings"], np.random.default_rng(0))
    assert restyle is None
    assert torch.equal(mixed[..., 7:13, 10:20], images[..., 7:13, 10:20])
    assert (mixed != images)[:, 0, 0, 0].float().mean().item() == pytest.approx(0.675, abs=0.06)


def test_restyling_moves_each_channels_statistics_and_keeps_its_pattern():
    maps = torch.randn(32, 4, 50) * torch.rand(32, 4, 1).add(1) + torch.randn(32, 4, 1)
    _, restyle = mix(maps[..., None], np.arange(32) % 2, ["style"], np.random.default_rng(0))
    changed, means = restyle(maps), maps.mean(2)
    assert 0 < restyle.shares.count_nonzero() < 32
    expected = means.lerp(means[restyle.partners], restyle.shares[:, None])
    torch.testing.assert_close(changed.mean(2), expected)
    patterns = (nn.functional.instance_norm(each) for each in (changed, maps))
    torch.testing.assert_close(*patterns, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["surroundings", "colour", "style"]),
        ({"mix": "Style, color"}, ["colour", "style"]),
        ({"mix": "none"}, []),
        ({"augment": "none"}, []),
    ],
)
def test_mixing_can_be_turned_off(options, expected):
    assert METHODS["remix"].settings(options).mix == expected


def test_an_unknown_mix_is_refused():
    with pytest.raises(debias_cli.DebiasError, match="surroundings, colour, style"):
        Settings.of({"mix": "style,texture"})

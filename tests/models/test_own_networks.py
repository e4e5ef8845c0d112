"""Networks and data sets as users write them in their own code."""

import shutil

import numpy as np
import pytest
import torch
from colours import build, coloured, fitted
from PIL import Image
from safetensors.torch import load_file
from support import mlp, points
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import debias_cli
from debias_cli import DebiasError

FAST = {"steps": 2, "finetune_steps": 2, "report": False, "keep_class_order": True}
FAST |= {"allow_class_loss": True}  # two steps of training may leave any answers
DATA = {"data": points(80, 0)[0], "val": points(40, 1)[0]}
NORMS = {
    "weight": parametrizations.weight_norm,
    "spectral": parametrizations.spectral_norm,
    "older weight": nn.utils.weight_norm,
    "older spectral": nn.utils.spectral_norm,
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("norm", NORMS)
def test_layers_under_a_norm_are_pruned_and_counted(tmp_path, norm):
    def build():
        model = mlp()
        for layer in model[::2]:
            NORMS[norm](layer)
        return model.eval()

    repair = debias_cli.repair(build(), out=tmp_path, methods="remix", sparsity=0.9, **DATA, **FAST)
    (loaded := build()).load_state_dict(load_file(repair.path / "model.safetensors"))
    assert loaded(torch.ones(2, 2)).isfinite().all()
    zeros = torch.cat([layer.weight.flatten() for layer in loaded[:4:2]]).eq(0).float().mean()
    assert repair.candidates["remix"].sparsity == pytest.approx(zeros.item())
    assert zeros == pytest.approx(0.9, abs=0.002)
    with pytest.raises(DebiasError, match="can't refit a head"):
        debias_cli.repair(build(), out=tmp_path, methods="dfr", keep_class_order=True, **DATA)


def test_a_layer_that_cannot_hold_zeros_is_counted_and_said(tmp_path):
    parametrizations.orthogonal((model := mlp())[2])
    repair = debias_cli.repair(model, out=tmp_path, methods="remix", **DATA, **FAST)
    assert repair.candidates["remix"].sparsity == 32 / (64 + 1024)
    assert "has 2.9% zeros, and not the 50.0%" in repair.warnings[0]
    assert not debias_cli.evaluate(repair.model, DATA["val"], gates={"min-sparsity": 0.5}).passed


class Returning(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.body, self.head, self.form = nn.Linear(2, 8), nn.Linear(8, 10), form

    def forward(self, inputs):
        return self.form(self.head(features := self.body(inputs)), features)


@pytest.mark.parametrize(
    "form",
    [
        lambda logits, features: (logits, features),
        lambda logits, features: [features.tanh(), logits.softmax(1)],
        lambda logits, features: {
            "class": logits.argmax(1),
            "scores": logits,
            "x": features.mean(),
        },
    ],
)
def test_the_logits_are_the_heads_output_among_smaller_ones(form):
    model, inputs = Returning(form), torch.randn(40, 2)
    found = debias_cli.evaluate(
        model, TensorDataset(inputs, model.head(model.body(inputs)).argmax(1))
    )
    assert (len(found.classes), found.accuracy) == (10, 1)


def test_a_channels_last_module_resumes_to_the_same_bytes(tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 6, 3), nn.ReLU(), nn.Conv2d(6, 6, 3), nn.Flatten(), nn.Linear(96, 2)
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    data = TensorDataset(torch.randn(40, 3, 8, 8), torch.arange(40) % 2)

    def stop(task, done, _):
        if task.startswith("Fine-tuning") and done == 4:
            raise KeyboardInterrupt

    given = FAST | {"methods": "probe", "finetune_steps": 8}
    with pytest.raises(KeyboardInterrupt):
        debias_cli.repair(model, data, tmp_path / "a", progress=stop, **given)
    assert list((tmp_path / "a/.saves").iterdir())
    both = (debias_cli.repair(model, data, tmp_path / name, **given).path for name in "ab")
    assert len({(path / "model.safetensors").read_bytes() for path in both}) == 1


@pytest.fixture
def colours(tmp_path):
    """A model that names an image's colour, and folders of which `few` lacks a class."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    for layer in model[1:]:
        nn.init.eye_(layer.weight)
    for number, name in enumerate("abc"):
        for split, start in (("all", 100), ("few", 200)):
            (tmp_path / split / name).mkdir(parents=True)
            for shade in range(start, start + 4):
                pixel = (np.eye(3)[number] * shade).astype(np.uint8).reshape(1, 1, 3)
                Image.fromarray(pixel).save(tmp_path / split / name / f"{shade}.png")
    shutil.rmtree(tmp_path / "few/a")
    return model, *(ImageFolder(tmp_path / split, ToTensor()) for split in ("all", "few"))


def test_an_image_folder_that_lacks_a_class_is_matched_by_name(colours, tmp_path, caplog):
    model, every, few = colours
    for data in (few, Subset(few, [7, 0]), ConcatDataset([every, Subset(few, [1, 5])])):
        assert debias_cli.evaluate(model, data, classes=[*"abc"]).accuracy == 1
    run = debias_cli.embed(model, every, tmp_path / "run", val=few)
    assert [split.accuracy for split in run.overview().splits] == [1, 1]
    assert not caplog.text
    with pytest.raises(DebiasError, match="aren't the model's"):
        debias_cli.evaluate(model, few)


def test_labels_that_the_user_has_mapped_are_left_alone(colours):
    model, _, few = colours
    few.target_transform = lambda label: label + 1
    assert debias_cli.evaluate(model, few, classes=[*"abc"]).accuracy == 1
    few.target_transform, few.samples = None, [(path, n + 1) for path, n in few.samples]
    assert debias_cli.evaluate(model, few, classes=[*"abc"]).accuracy == 1
    with pytest.raises(DebiasError, match="multi-label"):
        debias_cli.evaluate(model, TensorDataset(torch.ones(2, 3, 1, 1), torch.ones(2, 3)))


class Finishing(nn.Module):
    """A trained network, with other steps before and after its head."""

    def __init__(self, network, pooled=lambda x: x.flatten(1), ending=lambda x: x):
        super().__init__()
        self.body, self.head, self.pooled, self.ending = network[:-2], network[-1], pooled, ending

    def forward(self, inputs):
        return self.ending(self.head(self.pooled(self.body(inputs))))


def rescaled(logits):
    """As torchxrayvision does, so that each label's own threshold lands on a half."""
    scores, cuts = logits.sigmoid(), torch.tensor([0.3, 0.2, 0.4])
    return 0.5 + 0.5 * (scores - cuts) / torch.where(scores < cuts, cuts, 1 - cuts)


@pytest.fixture(scope="module")
def trained():
    inputs, labels = coloured(33, classes=3)
    return fitted(build(3), inputs, labels), inputs, labels


@pytest.mark.parametrize(
    "ending",
    [rescaled, lambda x: (x / 3).sigmoid(), lambda x: x.sigmoid(), lambda x: (x + 9).softmax(1)],
)
def test_probabilities_are_judged_at_a_half_whatever_follows_the_head(trained, ending):
    network, inputs, labels = trained
    model = Finishing(network, ending=ending)
    found = debias_cli.evaluate(
        model, TensorDataset(inputs, torch.eye(3)[labels]), multi_label=True
    )
    scores = model(inputs).detach().flatten()
    assert found.accuracy == 1
    wanted = torch.maximum(scores, 1 - scores).tolist()
    assert found.predictions["confidence"].tolist() == pytest.approx(wanted, abs=1e-4)


def test_a_network_that_rescales_its_probabilities_is_repaired(trained, tmp_path):
    network, inputs, labels = trained
    data = TensorDataset(inputs, torch.eye(3)[labels])
    model = Finishing(network, ending=rescaled)
    repair = debias_cli.repair(model, data, tmp_path, val=data, multi_label=True, **FAST)
    right = (repair.model(inputs) > 0.5) == data.tensors[1]
    scores = repair.candidates[repair.selected].validation
    assert scores.accuracy == pytest.approx(right.float().mean().item())


def test_a_network_that_squeezes_takes_a_last_batch_of_one(trained, tmp_path):
    network, inputs, labels = trained
    model = Finishing(network, torch.squeeze, lambda x: x.log_softmax(1))
    data = TensorDataset(inputs, labels)
    assert debias_cli.evaluate(model, data, batch_size=16).accuracy == 1
    given = FAST | {"batch_size": 16, "report": True}
    assert debias_cli.repair(model, data, tmp_path, val=data, **given).path.exists()


def test_a_network_that_takes_no_batch_is_refused_for_that(trained):
    network, inputs, labels = trained
    with pytest.raises(DebiasError, match=r"^The model runs on one image, but not on a batch"):
        debias_cli.evaluate(
            Finishing(network, lambda x: x.view(1, -1)), TensorDataset(inputs, labels)
        )

"""A size and colours that no file records are checked on the data, and not just assumed."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from colours import SIDE, build, coloured, fitted, table_of
from PIL import Image
from support import make_model, plain_timm
from torch import nn

import debias_cli
from debias_cli import DebiasError
from debias_cli.base.task import SINGLE_LABEL
from debias_cli.models.inputs.guess_check import Trial, beats

IMAGENET = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
QUICK = {"steps": 2, "finetune_steps": 2, "report": False, "methods": "probe"}
ALL = ("train", "train", "val", "test")


def plain(num_classes=2):
    """With no batch norm, so that only its answers can tell."""
    return nn.Sequential(*(m for m in build(num_classes) if not isinstance(m, nn.BatchNorm2d)))


def striped(count):
    """The class is the width of the stripes, so that any other size blurs or widens them."""
    labels, generator = torch.arange(count) % 2, torch.Generator().manual_seed(0)
    across = torch.arange(SIDE) + torch.randint(4, (count, 1), generator=generator)
    stripes = (across // (1 + labels[:, None]) % 2)[:, None, None, :]
    noise = torch.rand(count, 3, SIDE, SIDE, generator=generator)
    return ((0.2 + 0.4 * stripes + 0.2 * noise) * 255).round() / 255, labels


def normalised(inputs, mean, std):
    return (inputs - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]


@pytest.fixture(scope="module", params=["colours:build", "test_guesses:plain"])
def small(request, tmp_path_factory):
    """A bare state dict that was trained on 16 pixels, with no normalisation."""
    folder, (inputs, labels) = tmp_path_factory.mktemp("small"), striped(64)
    network = fitted(build() if "build" in request.param else plain(), inputs, labels)
    torch.save(network.state_dict(), folder / "a.pt")
    tables = [table_of(folder, inputs, labels, splits) for splits in (ALL, ("test",))]
    return folder / "a.pt", {"arch": request.param}, *tables


def test_training_rows_correct_the_guess_for_the_run_and_its_export(small, tmp_path, caplog):
    file, arch, table, only_test = small
    assert debias_cli.evaluate(file, table, **arch).accuracy == 1
    assert f"--image-size {SIDE} " in caplog.text
    assert debias_cli.inspect(file, table, **arch).data.accuracy == 1
    debias_cli.embed(file, table, tmp_path, **arch)
    run = debias_cli.Run(tmp_path)  # which opens the checkpoint anew
    run.cluster()
    export = run.prune(**QUICK).path
    used = json.loads((export / "config.json").read_text())["preprocessing"]
    assert used["image_size"] == [SIDE, SIDE]
    assert used["std"] == [1, 1, 1] or "plain" in arch["arch"]  # whose answers allow other colours
    assert debias_cli.evaluate(export, only_test, baseline=file, **arch).baseline.accuracy == 1


def test_test_rows_choose_nothing_and_the_refusal_names_the_options(small):
    file, arch, _, only_test = small
    with pytest.raises(DebiasError, match=f"--image-size {SIDE} .*on test rows would bias"):
        debias_cli.evaluate(file, only_test, **arch)


def test_what_the_user_gives_is_never_overruled(small):
    file, arch, table, _ = small
    given = {"image_size": 64, "mean": [0.5], "std": [0.5]}
    used = debias_cli.inspect(file, table, **arch, **given).model.preprocessing
    assert (used["image_size"], used["mean"]) == ((64, 64), (0.5,) * 3)


def test_batch_norms_show_a_wrong_guess_that_the_answers_hide(tmp_path):
    """A model that leans on a loud shortcut gets its training rows right under any reading."""
    inputs, labels = coloured(48)
    network = fitted(build(), normalised(inputs, [0.5] * 3, [0.5] * 3), labels)
    table = table_of(tmp_path, inputs, labels, ("train",))
    assert network(normalised(inputs, *IMAGENET)).argmax(1).equal(labels)
    used = debias_cli.inspect(network, table, image_size=SIDE).model.preprocessing
    assert (used["mean"], used["std"]) == ((0.5,) * 3, (0.5,) * 3)


@pytest.mark.parametrize("make", [build, plain])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_right_guess_stays_even_with_the_classes_out_of_order(tmp_path, make, names, caplog):
    inputs, labels = striped(48)
    network = fitted(make(), normalised(inputs, *IMAGENET), labels)
    table = table_of(tmp_path, inputs, labels, names=names)
    assert debias_cli.evaluate(network, table, image_size=SIDE).accuracy == (names == "ab")
    assert "better than the default guess" not in caplog.text


def test_a_dataset_of_pictures_is_checked_too(tmp_path):
    inputs, labels = striped(48)
    pixels = (255 * inputs).round().byte().permute(0, 2, 3, 1).numpy()
    data = [(Image.fromarray(each), int(n)) for each, n in zip(pixels, labels, strict=True)]
    run = debias_cli.embed(fitted(build(), inputs, labels), data, tmp_path, image_size=SIDE)
    assert run.overview().preprocessing["std"] == (1, 1, 1)


@pytest.mark.parametrize("arch", ["test_resnet", "test_vit"])
def test_a_baseline_of_a_library_takes_the_size_of_an_unlike_model(bed, tmp_path, arch):
    sizes = {"img_size": 32} if arch == "test_vit" else {}
    folder = make_model(tmp_path / "whole", ["coat", "shirt"], arch, **sizes)
    torch.save(plain_timm(folder).state_dict(), tmp_path / "a.pt")
    model = make_model(tmp_path / "other", ["coat", "shirt"], "test_efficientnet")
    colours = {"mean": [0.5], "std": [0.5]}
    bare, whole = (
        debias_cli.evaluate(model, bed.table, baseline=each, arch=arch, **colours).predictions
        for each in (tmp_path / "a.pt", folder)
    )
    assert bare["baseline_confidence"].tolist() == pytest.approx(whole["baseline_confidence"])


@pytest.mark.parametrize(("shifts", "wins"), [((6.3, 0.07), True), ((np.inf, np.inf), False)])
def test_a_modest_accuracy_wins_only_where_the_batch_norms_agree(shifts, wins):
    labels = np.arange(128) % 2
    answers = 0 * labels, np.where(np.arange(128) < 100, labels, 1 - labels)
    guess, trial = (Trial({}, labels, a, 0, s) for a, s in zip(answers, shifts, strict=True))
    assert beats(trial, guess, SimpleNamespace(task=SINGLE_LABEL, classes=["a", "b"])) == wins

"""inspect, and the check that a model fits its data before anything is trained."""

import shlex

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support import SIDE, contents, inspection, make_bed, ok, plain_timm, refused

import debias_cli
from debias_cli.models.inputs.class_order import far_better_order

NAMES = ["dock, pier", "it's", "sea"]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A bed whose model has memorised it."""
    bed = make_bed(tmp_path_factory.mktemp("fitted"), classes=NAMES, sizes=(8, 2, 2))
    network = plain_timm(bed.model)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    images = torch.stack([transform(Image.open(bed.table.parent / row[0])) for row in bed.rows])
    labels = torch.tensor([NAMES.index(row[1]) for row in bed.rows])
    with torch.no_grad():
        embeddings = network.forward_head(network.forward_features(images), pre_logits=True)
        network.fc.weight.copy_((embeddings.double().pinverse() @ torch.eye(3)[labels].double()).T)
        network.fc.bias.zero_()
    timm.models.save_for_hf(network, bed.model, {"label_names": NAMES}, safe_serialization=True)
    return bed


def test_a_wrong_order_stops_the_run_and_names_the_right_one(fitted, tmp_path):
    embed = ("embed", fitted.model, fitted.table, "--out", tmp_path / "run")
    wrong = ("--classes", 'sea,"dock, pier",it\'s')
    message = refused(*embed, *wrong)
    assert "gets 0.0% right, and would get 100.0%" in message
    assert not (tmp_path / "run").exists()
    assert "out of order" in ok(*embed, *wrong, "--keep-class-order").stderr
    assert refused(*embed, *wrong) == message
    assert "out of order" in ok("evaluate", *embed[1:3], *wrong, "--split", "all").stderr

    offered = shlex.split(message[message.index("--classes") : message.rindex(" (")])
    result = ok(*embed, *offered)
    assert "Warning" not in result.stderr
    assert result.stdout.count("100.0%") == 2


def test_a_model_near_chance_gets_a_warning_and_goes_on(fitted, tmp_path):
    result = ok("embed", fitted.model, fitted.table, "--out", tmp_path, "--mean", 0, "--std", 0.01)
    assert "near chance" in result.stderr
    assert "--mean, --std and --bgr" in result.stderr


@pytest.mark.parametrize(("right", "stops"), [(41, False), (40, False), (39, True), (0, True)])
def test_another_order_must_be_twenty_points_higher_and_above_sixty(right, stops):
    labels = np.arange(100) % 2
    predicted = np.where(np.arange(100) < right, labels, 1 - labels)
    assert bool(far_better_order(labels, predicted, 2)) == stops


def test_a_small_gain_is_no_wrong_order_and_other_outputs_keep_their_names():
    labels = np.arange(120) % 12
    swapped = np.array([1, 0, *range(2, 12)])
    assert far_better_order(labels, swapped[labels], 12) is None
    assert far_better_order(labels % 2, 3 - labels % 2 * 2, 5).order.tolist() == [3, 1, 2, 0, 4]


def test_always_naming_the_rare_class_is_no_wrong_order():
    assert far_better_order(np.array([0] * 90 + [1] * 10), np.ones(100, int), 2) is None


def test_inspect_reports_what_was_loaded_and_writes_nothing(fitted):
    before = contents(fitted.table.parent)
    found = inspection(fitted.model, fitted.table)
    assert found == debias_cli.inspect(fitted.model, fitted.table).to_dict() | {
        "model": found["model"]
    }
    assert (found["model"]["architecture"], found["model"]["head"]) == ("test_resnet", "fc")
    assert found["model"]["preprocessing"]["image_size"] == [SIDE, SIDE]
    sizes = {"train": 8, "val": 2, "test": 2}
    assert found["data"]["counts"] == {s: dict.fromkeys(NAMES, n) for s, n in sizes.items()}
    assert (found["data"]["sampled"], found["data"]["accuracy"]) == (30, 1.0)
    printed = ok("inspect", fitted.model, fitted.table, "--probe-layer", "layer2").stdout
    assert "Accuracy on a sample of 30 examples: 100.0%" in printed
    assert printed.endswith("--out run --probe-layer layer2\n")
    assert contents(fitted.table.parent) == before

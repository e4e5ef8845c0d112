"""Each form of checkpoint, written as its own library writes it, gives that library's logits."""

import argparse
import copy
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file, load_model, save_file, save_model
from support import (
    PROBE,
    QUICK,
    SIDE,
    embedded,
    evaluation,
    inspection,
    ok,
    plain_timm,
    refused,
    settled,
)
from torch import nn
from torch.nn.utils import prune
from torchvision import transforms

from debias_cli.models import state_dict

SIZE = ("--image-size", SIDE, "--crop-pct", 1)
HALVES = ("--mean", "0.5,0.5,0.5", "--std", 0.5)
SAID = ("--arch", "test_resnet", *SIZE)
IMAGENET = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
OWN = """
from torch import nn

class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, stride=2)
        self.a, self.b = nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 3)
        self.b.weight = self.a.weight
        self.out = nn.Linear(8, num_classes)

    def forward(self, x):
        return self.out(self.b(self.a(self.stem(x).relu()).relu()).mean((2, 3)))

def build():
    return Net(2)
"""


def their_logits(network, bed, samples, mean=IMAGENET[0], std=IMAGENET[1], mode="RGB"):
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(mean, std)])
    images = [transform(Image.open(bed.table.parent / p).convert(mode)) for p in samples["path"]]
    with torch.no_grad():
        return network.eval()(torch.stack(images))


def repaired(run):
    """The command that the last line offers, less the table."""
    ok("cluster", run)
    printed = ok("prune", run, "--method", "probe", "--allow-class-loss", *QUICK).stdout
    _, _, model, _, *rest = shlex.split(printed.partition("Next: ")[2])
    return [model, *rest]


def assert_round_trip(network, bed, tmp_path, file, *options, **preprocessing):
    """In with the network's logits; out with its keys, and its preprocessing."""
    run = tmp_path / "run"
    samples, logits = embedded(run, file, bed.table, *options)
    expected = their_logits(network, bed, samples, **preprocessing)
    torch.testing.assert_close(logits[:, -expected.shape[1] :], expected, atol=1e-4, rtol=1e-4)
    model, *offered = repaired(run)
    before = (logits.argmax(1).numpy() == (samples["label"] == "shirt"))[samples["split"] == "val"]
    scored = evaluation(model, bed.table, "--split", "val", *offered)
    assert scored["baseline"]["accuracy"] == before.mean()
    assert scored["sparsity"] >= 0.5
    network = copy.deepcopy(network)
    load_model(network, run / "model/model.safetensors", strict=True)
    own_code = offered[offered.index("--arch") :][:2] if "--arch" in offered else []
    trust = [word for word in offered if word == "--trust-pickle"]
    _, again = embedded(tmp_path / "again", model, bed.table, *own_code, *trust)
    expected = their_logits(network, bed, samples, **preprocessing)
    torch.testing.assert_close(again[:, -expected.shape[1] :], expected, atol=1e-4, rtol=1e-4)


def timm_script(network, path):
    from timm.utils import CheckpointSaver, ModelEmaV3

    args = argparse.Namespace(model="test_resnet", img_size=SIDE, crop_pct=1.0, mean=None, gp=None)
    last = timm.create_model("test_resnet", num_classes=2)
    optimiser = torch.optim.AdamW(last.parameters())
    last(torch.randn(2, 3, SIDE, SIDE)).sum().backward()
    optimiser.step()
    saver = CheckpointSaver(last, optimiser, args, ModelEmaV3(network), checkpoint_dir=path.parent)
    saver.save_checkpoint(0, metric=np.float64(0.5))
    return [path.parent / "model_best.pth.tar"]


def lightning(network, path):
    import lightning
    import torchmetrics

    class Task(lightning.LightningModule):
        def __init__(self, folder):
            super().__init__()
            self.save_hyperparameters()
            self.backbone, self.loss = network, nn.CrossEntropyLoss(torch.ones(2))
            self.confusion = torchmetrics.ConfusionMatrix("binary")
            self.confusion.persistent(True)

    trainer = lightning.Trainer(accelerator="cpu", logger=False)
    trainer.strategy.connect(Task(path))
    trainer.save_checkpoint(path.with_suffix(".ckpt"))
    return [path.with_suffix(".ckpt"), *SAID]


def saved_as(name, content, **options):
    def write(network, path):
        torch.save(content(network), path.with_name(name), **options)
        return [path.with_name(name), *SAID]

    return pytest.param(write, id=name)


def prefixed(network, prefix):
    return network.state_dict(prefix=prefix)


def safetensors(network, path):
    save_file(network.state_dict(), path.with_suffix(".safetensors"))
    return [path.with_suffix(".safetensors"), *SAID]


def timm_folder_with_a_pickle_and_a_dict_of_names(network, path):
    timm.models.save_for_hf(network, path, safe_serialization=False)
    config = json.loads((path / "config.json").read_text())
    config["label_names"] = {"1": "shirt", "0": "coat"}
    (path / "config.json").write_text(json.dumps(config))
    return [path / "pytorch_model.bin"]


def whole_model(network, path):
    torch.save(nn.DataParallel(network), path)
    return [path, "--trust-pickle"]


@pytest.mark.parametrize(
    "write",
    [
        safetensors,
        timm_script,
        lightning,
        whole_model,
        timm_folder_with_a_pickle_and_a_dict_of_names,
        saved_as("bare.pt", lambda n: n.state_dict()),
        saved_as("old.pth", lambda n: n.state_dict(), _use_new_zipfile_serialization=False),
        saved_as("wrapped.bin", lambda n: nn.DataParallel(torch.compile(n)).state_dict()),
        saved_as(
            "camelyon17_seed:0_epoch:best_model.pth",
            lambda n: {"algorithm": prefixed(n, "model."), "epoch": 3},
        ),
        saved_as(
            "tutorial.pt",
            lambda n: {"model_state_dict": n.state_dict(), "loss": np.float32(1), "at": Path()},
        ),
    ],
)
def test_every_way_to_store_a_timm_model(bed, tmp_path, write):
    network = plain_timm(bed.model)
    config = network.pretrained_cfg
    file, *options = write(network, tmp_path / "saved")
    colours = {"mean": config["mean"], "std": config["std"]}
    assert_round_trip(network, bed, tmp_path, file, *options, **colours)
    exported = plain_timm(tmp_path / "run/model").pretrained_cfg
    assert exported["label_names"] == ["coat", "shirt"]
    assert (tuple(exported["input_size"]), exported["crop_pct"]) == ((3, SIDE, SIDE), 1)


def shufflenet(outputs=2, head=None, grey=False):
    torch.manual_seed(0)
    network = torchvision.models.shufflenet_v2_x0_5(num_classes=outputs)
    network.fc = head or network.fc
    if grey:
        network.conv1[0] = nn.Conv2d(1, 24, 3, 2, 1, bias=False)
    return settled(network, (1 if grey else 3, SIDE, SIDE))


def test_torchvisions_script_names_the_architecture_the_sizes_and_an_average(bed, tmp_path):
    network = shufflenet()
    args = argparse.Namespace(model="shufflenet_v2_x0_5", val_crop_size=SIDE, val_resize_size=SIDE)
    last = torchvision.models.shufflenet_v2_x0_5(num_classes=2)
    averaged = torch.optim.swa_utils.AveragedModel(network)
    content = {"model": last.state_dict(), "model_ema": averaged.state_dict(), "args": args}
    torch.save(content, tmp_path / "model_9.pth")
    assert_round_trip(network, bed, tmp_path, tmp_path / "model_9.pth")
    chosen = ("--weights-key", "model")
    samples, logits = embedded(tmp_path / "last", tmp_path / "model_9.pth", bed.table, *chosen)
    torch.testing.assert_close(logits, their_logits(last, bed, samples))


HEADS = {
    "dropout": [nn.Dropout(), nn.Linear(1024, 2)],
    "mlp": [nn.Linear(1024, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 2)],
    "norm first": [nn.Linear(1024, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2)],
    "norm last": [nn.Linear(1024, 8), nn.ReLU(), nn.BatchNorm1d(8), nn.Linear(8, 2)],
}


@pytest.mark.parametrize("ends", [*HEADS, "one logit", "one channel"])
def test_changed_ends(bed, tmp_path, ends):
    head = nn.Sequential(*HEADS[ends]) if ends in HEADS else None
    network = shufflenet(1 if ends == "one logit" else 2, head, grey=ends == "one channel")
    torch.save(network.state_dict(), tmp_path / "a.pt")
    options = ("--arch", "torchvision:shufflenet_v2_x0_5", *SIZE, *HALVES)
    mode = "L" if ends == "one channel" else "RGB"
    assert_round_trip(
        network, bed, tmp_path, tmp_path / "a.pt", *options, mean=0.5, std=0.5, mode=mode
    )


def test_a_timm_transformer_at_another_size_with_one_logit(bed, tmp_path):
    network = timm.create_model("test_vit", img_size=SIDE, num_classes=1)
    torch.save(network.state_dict(), tmp_path / "a.pt")
    options = ("--arch", "test_vit", *SIZE, *HALVES)
    assert_round_trip(network, bed, tmp_path, tmp_path / "a.pt", *options, mean=0.5, std=0.5)
    assert "pos_embed is (1, 5, 64)" in refused("inspect", tmp_path / "a.pt", "--arch", "test_vit")


@pytest.mark.parametrize("arch", ["own_net.py:build", "own_net:Net", "pickled"])
def test_an_own_architecture_with_tied_weights(bed, tmp_path, monkeypatch, arch):
    (tmp_path / "own_net.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    network = __import__("own_net").build()
    if arch == "pickled":
        torch.save(network, "a.pt")
        samples, logits = embedded(tmp_path / "run", "a.pt", bed.table, "--trust-pickle", *SIZE)
        torch.testing.assert_close(logits, their_logits(network, bed, samples))
        model, *offered = repaired(tmp_path / "run")
        assert evaluation(model, bed.table, *offered)["sparsity"] >= 0.5
        network.load_state_dict(load_file("run/model/model.safetensors"), strict=True)
    else:
        save_model(network, "a.safetensors")
        assert_round_trip(network, bed, tmp_path, "a.safetensors", "--arch", arch, *SIZE)
    assert "--arch file.py:function" in refused("evaluate", "run/model", bed.table)


@pytest.mark.parametrize("whole", [False, True])
def test_a_pruned_bfloat16_model_keeps_its_zeros_and_its_dtype(bed, tmp_path, whole):
    network = plain_timm(bed.model).bfloat16()
    prune.random_unstructured(network.layer1[0].conv1, "weight", 0.3)
    mask = network.layer1[0].conv1.weight_mask
    torch.save(network if whole else network.state_dict(), tmp_path / "a.pt")
    embedded(tmp_path / "run", tmp_path / "a.pt", bed.table, *SAID, "--trust-pickle")
    repaired(tmp_path / "run")
    weight = load_file(tmp_path / "run/model/model.safetensors")["layer1.0.conv1.weight"]
    assert weight.dtype == torch.bfloat16
    assert not weight[mask == 0].any()


def test_a_model_that_is_sparser_than_asked_says_so(bed, finished, tmp_path):
    arguments = (
        "--out",
        tmp_path / "again",
        "--sparsity",
        0.3,
        "--keep-class-order",
        *PROBE,
        *QUICK,
    )
    assert "zero already" in ok("run", finished / "model", bed.table, *arguments).stderr


def test_a_bare_state_dict_needs_no_arch_where_all_that_fit_agree(bed, tmp_path):
    torch.save(shufflenet().state_dict(), tmp_path / "a.pt")
    found = inspection(tmp_path / "a.pt")["model"]
    assert found["architecture"] == "torchvision:shufflenet_v2_x0_5"
    assert (found["preprocessing"]["image_size"], found["preprocessing"]["crop_pct"]) == (
        [224, 224],
        0.875,
    )


def test_a_bare_state_dict_that_fits_different_functions_lists_them(tmp_path):
    torch.save(settled(torchvision.models.resnet18(num_classes=2)).state_dict(), tmp_path / "a.pt")
    message = refused("inspect", tmp_path / "a.pt", "--image-size", SIDE)
    assert "resnet18 or torchvision:resnet18; resnetblur18. Name yours with --arch" in message


def test_a_baseline_that_fits_the_export_needs_no_options(bed, finished, tmp_path):
    torch.save(plain_timm(bed.model).state_dict(), tmp_path / "a.pt")
    bare, folder = (
        evaluation(finished / "model", bed.table, "--split", "all", "--baseline", baseline)
        for baseline in (tmp_path / "a.pt", bed.model)
    )
    assert bare == folder


def test_overrides_travel_into_a_timm_export(bed, tmp_path):
    options = (
        "--image-size",
        "24x20",
        "--crop-pct",
        0.8,
        "--mean",
        "[0.1, 0.2, 0.3]",
        "--std",
        0.4,
    )
    options += ("--crop-mode", "squash", "--interpolation", "Bilinear")
    samples, logits = embedded(tmp_path / "run", bed.model, bed.table, *options)
    repaired(tmp_path / "run")
    declared = timm.data.resolve_model_data_config(plain_timm(tmp_path / "run/model"))
    exported = timm.data.create_transform(**declared)
    steps = [transforms.Resize((30, 25)), transforms.CenterCrop((24, 20)), transforms.ToTensor()]
    meant = transforms.Compose([*steps, transforms.Normalize([0.1, 0.2, 0.3], 0.4)])
    image = Image.open(bed.table.parent / samples["path"][0])
    torch.testing.assert_close(exported(image), meant(image))
    torch.testing.assert_close(logits[0], plain_timm(bed.model)(meant(image)[None])[0])


def test_the_older_keys_of_torchvisions_densenet_and_vit_load():
    densenet = torchvision.models.DenseNet(4, (2, 2), 8, num_classes=2)
    vit = torchvision.models.VisionTransformer(SIDE, 16, 1, 2, 8, 8, num_classes=2)
    spellings = {
        "norm1.": "norm.1.",
        "conv2.": "conv.2.",
        "mlp.0.": "mlp.linear_1.",
        "mlp.3.": "mlp.linear_2.",
    }
    for network in (densenet, vit):
        wanted = {k: t + 1 for k, t in network.state_dict().items() if "num_batches" not in k}
        older = wanted
        for newer, spelling in spellings.items():
            older = {key.replace(newer, spelling): tensor for key, tensor in older.items()}
        assert older.keys() != wanted.keys()
        state_dict.load(network, state_dict.unwrapped(older), "", "")
        assert all(network.state_dict()[key].equal(tensor) for key, tensor in wanted.items())


@pytest.mark.parametrize("arch", [(), ("--arch", "test_resnet")])
def test_a_fastai_model_is_refused_as_one(bed, tmp_path, arch):
    body, idle = nn.Sequential(*[*plain_timm(bed.model).children()][:-2]), nn.Identity()
    hidden = nn.BatchNorm1d(192), idle, nn.Linear(192, 8, bias=False), idle, nn.BatchNorm1d(8)
    head = nn.Sequential(idle, idle, *hidden, idle, nn.Linear(8, 2, bias=False))
    torch.save({"model": nn.Sequential(body, head).state_dict(), "opt": {}}, tmp_path / "a.pth")
    assert "fastai" in refused("inspect", tmp_path / "a.pth", *arch).split(". ")[0]

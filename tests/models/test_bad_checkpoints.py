"""A checkpoint is loaded whole or not at all, and runs no code unless it is trusted."""

import json
import os
import shutil
from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import QUICK, embedded, inspection, ok, plain_timm, refused
from torch import nn
from torchvision.transforms import CenterCrop, Compose, Normalize, Resize, ToTensor

from debias_cli.models.weights_file import read_weights

ARCH = ("--arch", "test_resnet")


class Touch:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.copyfile, (__file__, str(self.path))


@pytest.fixture
def network(bed):
    return plain_timm(bed.model)


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_runs_without_trust(network, tmp_path, zipped):
    file, marker = tmp_path / "a.pt", tmp_path / "ran"
    torch.save({"model": network, "x": Touch(marker)}, file, _use_new_zipfile_serialization=zipped)
    assert "--trust-pickle" in refused("inspect", file)
    assert not marker.exists()
    ok("inspect", file, "--trust-pickle")
    assert marker.exists()


def test_objects_beside_the_weights_are_neither_run_nor_in_the_way(network, tmp_path):
    torch.save(
        {"state_dict": network.state_dict(), "x": Touch(tmp_path / "ran")}, tmp_path / "a.pt"
    )
    assert inspection(tmp_path / "a.pt", *ARCH)["model"]["head"] == "fc"
    assert not (tmp_path / "ran").exists()


def test_trust_does_not_pass_to_a_replaced_file(bed, network, tmp_path):
    torch.save(network, tmp_path / "a.pt")
    embedded(tmp_path / "run", tmp_path / "a.pt", bed.table, "--trust-pickle")
    ok("cluster", tmp_path / "run")
    torch.save({"model": network, "x": Touch(tmp_path / "ran")}, tmp_path / "a.pt")
    assert "has changed" in refused("prune", tmp_path / "run", *QUICK)
    assert not (tmp_path / "ran").exists()


def test_a_file_cannot_name_code_as_its_architecture(network, tmp_path):
    (tmp_path / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    arch = f"{tmp_path / 'net.py'}:build"
    torch.save({"arch": arch, "state_dict": network.state_dict()}, tmp_path / "a.pt")
    ok("inspect", tmp_path / "a.pt", *ARCH)
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    config = {
        "module": arch,
        "blueprint": {"arch": arch},
        "label_names": None,
        "preprocessing": None,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "no architecture" in refused("inspect", tmp_path)
    assert not (tmp_path / "ran").exists()


def without(weights, *keys):
    return {key: tensor for key, tensor in weights.items() if key not in keys}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda w: without(w, "fc.bias"), "Missing keys: fc.bias."),
        (lambda w: without(w, "fc.bias", "fc.weight"), "Missing keys: fc.weight, fc.bias."),
        (
            lambda w: without(w, "bn1.bias") | {"x.y": torch.ones(1)},
            "Missing keys: bn1.bias. Unexpected keys: x.y.",
        ),
        (lambda w: w | {"bn1.bias": torch.ones(3)}, "bn1.bias is (3,), not (32,)"),
        (
            lambda w: {f"net.{k}": t for k, t in w.items()} | {"top.weight": torch.ones(2, 2)},
            "Unexpected keys",
        ),
    ],
)
@pytest.mark.parametrize("in_folder", [False, True])
def test_a_partial_load_lists_the_keys(bed, network, tmp_path, change, expected, in_folder):
    folder = shutil.copytree(bed.model, tmp_path / "model")
    file = folder / ("model.safetensors" if in_folder else "a.safetensors")
    save_file(change(network.state_dict()), file)
    assert expected in refused("inspect", file, *ARCH)


def test_a_config_with_another_number_of_classes_is_no_fresh_head(bed, tmp_path):
    folder = shutil.copytree(bed.model, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_classes": 3, "model_args": {}}))
    assert "fc.weight is (2, 96), not (3, 96)" in refused("inspect", folder)


def test_two_models_in_one_file_are_told_apart_by_key(network, tmp_path):
    weights = network.state_dict()
    torch.save({"student": weights, "teacher": weights}, tmp_path / "a.pt")
    assert "student, teacher. Choose one with --weights-key" in refused(
        "inspect", tmp_path / "a.pt"
    )
    both = nn.ModuleDict({"student": network, "teacher": network})
    torch.save({"state_dict": both.state_dict()}, tmp_path / "b.pt")
    for file in ("a.pt", "b.pt"):
        ok("inspect", tmp_path / file, *ARCH, "--weights-key", "teacher")
        assert "no weights under" in refused("inspect", tmp_path / file, "--weights-key", "other")


@pytest.mark.parametrize("name", ["zip.pt", "old.pt", "a.safetensors"])
@pytest.mark.parametrize("share", [0, 0.01, 0.9])
def test_a_truncated_file(network, tmp_path, name, share):
    file = tmp_path / name
    if file.suffix == ".pt":
        torch.save(network.state_dict(), file, _use_new_zipfile_serialization=name == "zip.pt")
    else:
        save_file(network.state_dict(), file)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    assert f"{file} is truncated" in refused("inspect", file, *ARCH)


def test_what_is_no_checkpoint_says_what_it_is(bed, network, tmp_path):
    folder = shutil.copytree(bed.model, tmp_path / "model")
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refused("inspect", folder)
    torch.jit.trace(network, torch.zeros(1, 3, 32, 32)).save(tmp_path / "script.pt")
    assert "is TorchScript" in refused("inspect", tmp_path / "script.pt")
    torch.save({"epoch": 3}, tmp_path / "epoch.pt")
    assert "holds no model weights" in refused("inspect", tmp_path / "epoch.pt")
    assert "one of its files as MODEL: epoch.pt, script.pt" in refused("inspect", tmp_path)
    assert "it is timm/resnet50.a1_in1k" in refused("inspect", "resnet50.a1_in1k")


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        ("--arch", "test_resent", "Did you mean 'test_resnet'?"),
        ("--arch", "absent.py:build", "FileNotFoundError"),
        ("--arch", "json:JSONDecoder", "must return an nn.Module"),
        ("--mean", "123,116,103", "pixels that run from 0 to 1"),
        ("--std", "0", "--std must be above 0"),
        ("--image-size", "1.5", "HEIGHTxWIDTH"),
        ("--crop-pct", "87.5", "a fraction such as 0.875"),
        ("--probe-layer", "layer9", "Give --probe-layer the name of a layer, such as"),
        ("--feature-layer", "fc", "before the head"),
    ],
)
def test_a_bad_hint_is_named(network, tmp_path, option, value, expected):
    torch.save(network.state_dict(), tmp_path / "a.pt")
    assert expected in refused("inspect", tmp_path / "a.pt", *ARCH, option, value)


class Settings(dict):
    pass


class History(list):
    pass


EXTRAS = [defaultdict(list, loss=[0.5]), deque([0.5]), Settings(rate=1), History([1]), np.ones(2)]
EXTRAS += [Counter("ab"), Path("runs"), {np.float64(0.9), frozenset("a")}, os.getcwd]


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_beside_the_weights_is_run_or_in_the_way(bed, network, tmp_path, zipped, protocol):
    weights, file = dict(network.state_dict(keep_vars=True)), tmp_path / "a.pt"
    weights["fc.weight"] = weights["fc.weight"].t().contiguous().t()
    content = Settings(state_dict=weights, extras=[*EXTRAS, Touch(tmp_path / "ran"), nn.ReLU()])
    torch.save(content, file, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    read = read_weights(file, trust=False)["state_dict"]
    assert all(torch.equal(read[key], tensor) for key, tensor in weights.items())
    assert inspection(file, *ARCH)["model"]["head"] == "fc"
    assert not (tmp_path / "ran").exists()


STEPS = [Resize(40), CenterCrop(36), ToTensor(), Normalize((0.1, 0.2, 0.3), (0.4, 0.4, 0.4))]
OF_STEPS = {"image_size": [36, 36], "mean": [0.1, 0.2, 0.3], "std": [0.4] * 3}


@pytest.mark.parametrize(
    ("record", "used", "named"),
    [
        ({"mean": [51, 102, 153]}, {"mean": [0.2, 0.4, 0.6]}, None),
        ({"cfg": Settings(DATA={"NORM_STD": [0.2] * 3})}, {"std": [0.2] * 3}, None),
        ({"input_size": 96}, {"image_size": [96, 96]}, None),
        ({"mean": [0.5], "args": {"interpolation": "", "std": None}}, {"mean": [0.5] * 3}, None),
        ({"transform": Compose(STEPS)}, OF_STEPS, "Compose"),
        ({"scores": {"std": 0.02}}, {}, "scores.std = 0.02"),
        ({"train": {"crop_size": 48}, "test": {"crop_size": 56}}, {}, "--image-size"),
    ],
)
def test_recorded_preprocessing_is_used_or_named(network, tmp_path, record, used, named):
    torch.save(network.state_dict(), tmp_path / "bare.pt")
    usual = inspection(tmp_path / "bare.pt", *ARCH)["model"]["preprocessing"]
    torch.save({"state_dict": network.state_dict(), **record}, file := tmp_path / "a.pt")
    assert inspection(file, *ARCH)["model"]["preprocessing"] == usual | used
    said = ok("inspect", file, *ARCH).stderr
    assert named in said if named else "Warning" not in said
    overruled = ("--mean", 0, "--std", 1, "--image-size", 32, "--crop-pct", 1)
    assert "Warning" not in ok("inspect", file, *ARCH, *overruled).stderr


@pytest.mark.parametrize("name", ["epoch-3-of-10.pt", "weights.h5"])
def test_a_whole_checkpoint_is_read_whatever_its_name_suggests(network, tmp_path, name):
    torch.save(network.state_dict(), tmp_path / name)
    assert inspection(tmp_path / name, *ARCH)["model"]["head"] == "fc"


def test_a_sharded_state_dict_loads_from_its_index_a_shard_or_its_folder(bed, network, tmp_path):
    folder, places = shutil.copytree(bed.model, tmp_path / "model"), {}
    (folder / "model.safetensors").unlink()
    for number in (1, 2):
        part = dict(list(network.state_dict().items())[number - 1 :: 2])
        save_file(part, shard := folder / f"model-0000{number}-of-00002.safetensors")
        places |= dict.fromkeys(part, shard.name)
    assert "one shard" in refused("inspect", shard, *ARCH)
    (index := folder / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": places})
    )
    assert inspection(folder) == inspection(index) == inspection(bed.model)
    assert inspection(shard, *ARCH)["model"]["head"] == "fc"
    shard.unlink()
    assert shard.name in refused("inspect", index)


def test_the_first_sentence_names_what_a_model_really_is(network, tmp_path):
    def cause(*arguments):
        return refused("inspect", *arguments).split(". ")[0]

    weights = network.state_dict()
    both = {f"{p}.{key}": t for p in ("online", "slow") for key, t in weights.items()}
    torch.save(both, tmp_path / "both.pt")
    assert "start with online or slow" in cause(tmp_path / "both.pt", *ARCH)
    assert inspection(tmp_path / "both.pt", *ARCH, "--weights-key", "slow")["model"]["head"] == "fc"
    torch.save({"base_model.fc.lora_A.weight": torch.ones(2, 4)}, tmp_path / "lora.pt")
    assert "LoRA" in cause(tmp_path / "lora.pt", *ARCH)
    (tmp_path / "adapter_config.json").write_text("{}")
    assert "LoRA" in cause(tmp_path)
    for name, kind in (("a.onnx", "ONNX"), ("a.tflite", "LiteRT")):
        (tmp_path / name).write_bytes(b"\x08\x07")
        assert kind in cause(tmp_path / name)

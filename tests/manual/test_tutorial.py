"""The tutorial's own commands, run in order on a tiny model that goes by the background."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support import ok, report
from tiny_encoder import make_encoder

from debias_cli.cli.config_file import read_config

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
SIDE = 16
TINY = {"arch": "test_resnet", "image-size": SIDE, "crop-pct": 1}
BRIEF = {"steps": 1, "finetune-steps": 50, "finetune-lr": 0.003, "batch-size": 16}
OTHERS = {"device": "cpu", "precision": "float32", "vocabulary": "words.toml"}
WORDS = """
replace = true    # the tiny encoder knows no other words
[scene.setting]
"on land" = ["a forest", "woodland"]
"on water" = ["the sea", "a lake"]
"""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def pictures(birds, places, rng):
    """A bird is a level or an upright bar. Land is red and water blue, as for the tiny encoder."""
    pixels = rng.integers(100, size=(len(birds), SIDE, SIDE, 3), dtype=np.uint8)
    pixels[np.arange(len(birds)), ..., 2 * places] += 150
    pixels[birds == 0, 6:10, 2:14] = pixels[birds == 1, 2:14, 6:10] = 255
    return pixels


def normalised(pixels, config):
    scaled = (pixels / 255 - config["mean"]) / config["std"]
    return torch.tensor(scaled, dtype=torch.float32).permute(0, 3, 1, 2)


def biased_model(config, rng):
    """It is trained to name the place, whatever the bird is."""
    torch.manual_seed(0)
    model = timm.create_model(config["arch"], num_classes=2)
    optimiser = torch.optim.Adam(model.parameters(), 0.002)
    for _ in range(15):
        birds, places = rng.integers(2, size=(2, 32))
        logits = model(normalised(pictures(birds, places, rng), config))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.tensor(places)).backward()
        optimiser.step()
    return model.eval()


def write_split(split, count, rare_every, config, rng):
    birds = np.arange(count) % 2
    places = birds ^ (np.arange(count) // 2 % rare_every == 0)
    for number, pixels in enumerate(pictures(birds, places, rng)):
        folder = Path("data", split, config["classes"][birds[number]])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")


@pytest.mark.usefixtures("_one_onnx_registry")
def test_the_tutorial_leads_to_a_gated_onnx_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEBIAS_ENCODER", str(make_encoder(tmp_path / "encoder")))
    (written,), file, rng = blocks("toml"), Path("debias.toml"), np.random.default_rng(0)
    file.write_text(written)
    assert read_config(file, {})["arch"] == "torchvision:resnet18"
    config = tomllib.loads(written) | TINY | BRIEF | OTHERS
    Path("words.toml").write_text(WORDS)
    file.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in config.items()))
    torch.save((model := biased_model(config, rng)).state_dict(), "model.pt")
    write_split("train", 160, 10, config, rng)
    write_split("test", 128, 2, config, rng)

    lines = "".join(blocks("sh")).replace("\\\n", "").splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines]
    assert [words[0] for words in commands] == [
        *("inspect", "audit", "review", "run", "evaluate", "export", "evaluate")
    ]
    printed = {words[0]: " ".join(ok(*words).stdout.split()) for words in commands}
    assert re.search('the recommendation is "(.*?)"', PAGE)[1] in printed["run"]
    assert json.loads(Path("run/audit.json").read_text())["verdict"] == "shortcut"
    assert report(Path("run"))["selected"] == "remix"

    birds = np.array([0, 1])
    names = {"model": model, "batch": normalised(pictures(birds, 1 - birds, rng), config)}
    assert model(names["batch"]).argmax(dim=1).tolist() == [1, 0]
    exec("".join(blocks("python")), names)
    assert names["logits"].argmax(axis=1).tolist() == [0, 1]
    np.testing.assert_allclose(model(names["batch"]).detach(), names["logits"], atol=1e-3)

"""Small images with a sticker that goes with a class, and networks that do or don't go by it."""

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from support import write_table
from torch import nn

SIDE = 24
READING = {"image_size": SIDE, "crop_pct": 1, "mean": [0], "std": [1], "classes": ["a", "b"]}
FLAGS = ("--arch", f"{__file__}:detector", "--image-size", SIDE, "--crop-pct", 1)
FLAGS += ("--mean", 0, "--std", 1, "--classes", "a,b", "--device", "cpu")
BRIEF = {"sparsity": 0.0, "steps": 1, "finetune_steps": 60, "finetune_lr": 0.05, "report": False}


def detector(on_blue=0, lean=0, num_classes=2):
    """It answers b for more green, and a for any strong blue, which weighs `on_blue`."""
    layers = nn.Conv2d(3, 4, 1), nn.ReLU(), nn.Conv2d(4, 4, 1), nn.AdaptiveAvgPool2d(1)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, num_classes))
    for parameter in network.parameters():
        parameter.data.zero_()
    network[0].weight.data[[0, 1], [1, 2]], network[0].bias.data[1] = 1, -0.7
    network[2].weight.data[[0, 1], [0, 1]] = 1
    network[5].weight.data[1, :2], network[5].bias.data[1] = torch.tensor([20, -on_blue]), lean - 7
    return network.eval()


def saved(network, path):
    save_file(network.state_dict(), path)
    return path


def stickered(folder, top=0, count=240, tested=0):
    """The class b is greener. Half of the class a has a blue square, and none of b has one.

    The `tested` images come last, and the table has a column for the square if there are any.
    """
    rng, rows = np.random.default_rng(0), []
    for number in range(count + tested):
        pixels = rng.integers(110, size=(SIDE, SIDE, 3)) + rng.integers(20, size=3)
        pixels[..., 1] += 50 * (number % 2)
        if number % 4 == 0:
            pixels[top : top + 7, top : top + 7] = 30, 70, 255
        rows.append([f"{number}.png", "ab"[number % 2], "train" if number < count else "test"])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / rows[-1][0])
    return write_table(folder / "data.csv", rows, ["path", "label", "split"])


def has_sticker(path):
    return int(path.removesuffix(".png")) % 4 == 0


def sticker_review(path, decision="repair", more="", count=24):
    """A review file that defines the sticker by the first few images."""
    names = [f"{number}.png" for number in range(count)]
    sides = {v: [n for n in names if has_sticker(n) == has] for v, has in (("with", 1), ("no", 0))}
    lines = [f'examples."{value} sticker" = {own}' for value, own in sides.items()]
    path.write_text(
        "\n".join(["[[shortcut]]", 'name = "sticker"', f'decision = "{decision}"', *lines, more])
    )
    return path

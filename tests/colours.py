"""A network of a few hundred weights that names an image's colour, and images for it."""

import numpy as np
import torch
from PIL import Image
from support import write_table
from torch import nn

SIDE = 16
COLOURS = np.array([(30, 30, 30), (30, 30, 225), (30, 128, 30)])
READ = {"image_size": SIDE, "crop_pct": 1, "mean": [0], "std": [1]}


def build(num_classes=2):
    body = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 2)
    pooling = nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*body, *pooling, nn.Linear(8, num_classes))


def coloured(count, classes=2):
    """Inputs from 0 to 1, which survive being saved as images, and their labels."""
    labels = np.arange(count) % classes
    noise = np.random.default_rng(0).normal(0, 12, (count, SIDE, SIDE, 3))
    pixels = (COLOURS[labels, None, None] + noise).clip(0, 255).astype(np.uint8)
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, torch.from_numpy(labels)


def fitted(network, inputs, labels, steps=80):
    """Trained with smoothed labels, so that no probability is exactly 0 or 1."""
    torch.manual_seed(0)
    for layer in network.modules():
        getattr(layer, "reset_parameters", lambda: None)()
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(steps):
        logits = network.train()(inputs)
        wanted = torch.eye(max(2, logits.shape[1]))[labels][:, -logits.shape[1] :]
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, 0.05 + 0.9 * wanted).backward()
        optimiser.step()
    return network.eval()


def table_of(folder, inputs, labels, splits=("test",), names="abc"):
    """The images, dealt out to the splits in equal runs."""
    folder.mkdir(exist_ok=True)
    rows = []
    for row, (image, label) in enumerate(zip(inputs, labels.tolist(), strict=True)):
        pixels = (255 * image).round().byte().permute(1, 2, 0).numpy()
        Image.fromarray(pixels).save(folder / f"{row}.png")
        rows.append([f"{row}.png", names[label], splits[row * len(splits) // len(inputs)]])
    return write_table(folder / f"{'-'.join(splits)}.csv", rows, ["path", "label", "split"])

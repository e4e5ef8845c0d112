"""Repair your own nn.Module on your own Dataset, and load the result without debias.

    python examples/own_model.py    # writes the run folder own-model-run

Replace `Network`, `load` and `train` with yours. Here the task is to tell small digits from large
ones, and the shortcut is a stamp in the corner of nearly every large one.
"""

import torch
from safetensors.torch import load_file
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import debias_cli


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [(2, 32), (32, 32), (32, 64), (64, 64)]
        self.body = nn.Sequential(
            *(
                nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU())
                for a, b in widths
            )
        )
        self.head = nn.Linear(64, 2)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(images).mean(dim=(2, 3)))


def load(rows: slice, bias: float) -> tuple[TensorDataset, Tensor]:
    """Images and labels, and which images are stamped. The stamp has a channel of its own."""
    digits = load_digits()
    strokes = torch.tensor(digits.images[rows], dtype=torch.float32) / 16
    labels = torch.tensor(digits.target[rows] >= 5).long()
    stamped = torch.where(torch.rand(len(labels)) < bias, labels, 1 - labels)
    stamps = torch.zeros_like(strokes)
    stamps[:, :3, :3] = stamped[:, None, None]
    return TensorDataset(torch.stack([strokes, stamps], dim=1), labels), stamped


def train(data: TensorDataset) -> Network:
    model = Network()
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        for images, labels in DataLoader(data, batch_size=64, shuffle=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimiser.step()
    return model


def main() -> None:
    torch.manual_seed(0)
    data, _ = load(slice(0, 1100), bias=0.92)
    val, _ = load(slice(1100, 1400), bias=0.92)
    test, stamped = load(slice(1400, None), bias=0.5)
    model = train(data)

    repair = debias_cli.repair(model, data, "own-model-run", val=val, classes=["small", "large"])
    print(f"Selected {repair.selected}; the model is in {repair.path}")

    repaired = Network()
    repaired.load_state_dict(load_file(repair.path / "model.safetensors"), strict=True)

    for name, network in {"checkpoint": model, "repaired": repaired}.items():
        result = debias_cli.evaluate(network, test, groups={"stamped": stamped})
        print(
            f"{name}: accuracy {result.accuracy:.1%}, worst group {result.worst_group_accuracy:.1%}"
        )


if __name__ == "__main__":
    main()

"""The two-moons picture of the PruSC paper (its Fig. 1), through the Python API.

The x coordinate alone gives away the class of every point but those at the moons' tips. A network
that stops there draws a nearly straight boundary; the repair bends it round the tips.

    pip install matplotlib
    python examples/two_moons.py    # writes two-moons.png
"""

import tempfile

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import make_moons
from torch import Tensor, nn
from torch.utils.data import TensorDataset

import debias_cli

WIDTH, DEPTH, EPOCHS = 128, 5, 20


def moons(size: int, seed: int) -> TensorDataset:
    points, labels = make_moons(size, noise=0.06, random_state=seed)
    along, across = torch.tensor(points, dtype=torch.float32).T
    labels = torch.tensor(labels)
    x = 0.25 - across + 0.3 * (labels - 0.5)  # upright, and drawn a little apart
    return TensorDataset(torch.stack([x, along - 0.5], dim=1), labels)


def train(data: TensorDataset) -> nn.Module:
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs in [2] + [WIDTH] * (DEPTH - 1):
        layers += [nn.Linear(inputs, WIDTH), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(WIDTH, 2))
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    points, labels = data.tensors
    for _ in range(EPOCHS):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(points), labels).backward()
        optimiser.step()
    return model


@torch.no_grad()
def draw(axes: plt.Axes, model: nn.Module, points: Tensor, labels: Tensor) -> None:
    x, y = torch.meshgrid(torch.linspace(-1.5, 1.5, 200), torch.linspace(-2, 2, 200), indexing="xy")
    lead = model(torch.stack([x, y], dim=-1)).diff()[..., 0]
    axes.contourf(x, y, lead, levels=[-1e9, 0, 1e9], colors=["#dbe9f6", "#fde5cc"])
    axes.contour(x, y, lead, levels=[0], colors="black")
    axes.scatter(*points.T, c=[("#1f77b4", "#e6750e")[label] for label in labels], s=4)
    axes.set(xlabel="x", aspect="equal")


def main() -> None:
    data, val, test = moons(2000, seed=0), moons(500, seed=1), moons(1000, seed=2)
    models = {"checkpoint": train(data)}
    with tempfile.TemporaryDirectory() as folder:
        run = debias_cli.embed(models["checkpoint"], data, folder, val=val)
        run.cluster()
        for method in ("prusc", "probe"):
            models[method] = run.prune(method, finetune_steps=200).model

    points, labels = test.tensors
    figure, panels = plt.subplots(1, 3, figsize=(10, 4.8), sharey=True, layout="constrained")
    panels[0].set_ylabel("y")
    for axes, (name, model) in zip(panels, models.items(), strict=True):
        result = debias_cli.evaluate(model, test, groups={"right half": points[:, 0] > 0})
        print(f"{name}: worst group {result.worst_group_accuracy:.1%}")
        draw(axes, model, points, labels)
        axes.set_title(f"{name}: {result.sparsity:.0%} zeros, {result.accuracy:.1%} right")
    figure.savefig("two-moons.png", dpi=110)
    print("The picture is in two-moons.png")


if __name__ == "__main__":
    main()

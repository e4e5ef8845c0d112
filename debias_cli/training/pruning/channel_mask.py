"""A mask over whole channels, which meets a budget of weights and of multiply-adds."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from debias_cli.base.errors import DebiasError
from debias_cli.models.classifier import Classifier
from debias_cli.training.pruning.channels import Width, find_widths, masks

LEAST_KEPT = 0.25
"""Each width keeps at least this share of the fraction that the whole network keeps."""


class Budget:
    """The cost of each choice of widths, as shares of the weights and of the multiply-adds."""

    def __init__(self, classifier: Classifier, widths: Sequence[Width], example: Tensor) -> None:
        weights, uses = classifier.prunable(), _uses(classifier, example)
        sizes = np.array([weight.numel() for weight in weights.values()], dtype=float)
        costs = np.stack([sizes, sizes * [uses.get(name, 1) for name in weights]])
        self.widths, self.costs = widths, costs / costs.sum(axis=1, keepdims=True)
        self.units, self.multiples = np.array([(w.units, w.multiple) for w in widths]).T
        self.shares = np.zeros((2, len(weights), len(widths)))
        """For each axis of each weight, the share that one unit of each width takes."""
        layers = {name: number for number, name in enumerate(weights)}
        for number, width in enumerate(widths):
            sides = {(s.axis, s.weight, *s.places[:1].tolist()): s for s in width.sides}.values()
            for side in (side for side in sides if side.weight in weights):
                share = len(side.places) / weights[side.weight].shape[side.axis] / width.units
                self.shares[side.axis, layers[side.weight], number] += share

    def reach(self, sparsity: float) -> float:
        """Return the largest share of both weights and multiply-adds that can be removed."""
        return float(1 - self._left(self._most(sparsity)).max())

    def spend(self, losses: Sequence[np.ndarray], sparsity: float) -> list[int]:
        """Return how many units to remove from each width.

        `losses` has its units' losses, ascending.

        Each step removes the units that lose least for what they save of a budget that isn't yet
        met. A unit's loss was measured with all the others present, so it is scaled up as they are
        removed.
        """
        gone, most = np.zeros(len(self.widths), dtype=int), self._most(sparsity)
        totals = [np.r_[0, np.cumsum(each)] for each in losses]
        while (unmet := self._left(gone) > 1 - sparsity).any() and (gone < most).any():
            steps = (self.units - gone - 1) % self.multiples + 1
            left = 1 - self.shares @ gone
            saved = unmet @ self.costs @ (self.shares * left[::-1, :, None]).sum(axis=0) * steps
            lost = [t[g + s] - t[g] for t, g, s in zip(totals, gone, steps, strict=True)]
            price = lost / saved / (1 - gone / self.units) ** 2
            best = np.where(gone < most, price, np.inf).argmin()
            gone[best] += steps[best]
        return gone.tolist()

    def _most(self, sparsity: float) -> np.ndarray:
        fewest = np.ceil(self.units * LEAST_KEPT * (1 - sparsity) / self.multiples) * self.multiples
        return (self.units - fewest).clip(min=0)

    def _left(self, gone: np.ndarray) -> np.ndarray:
        return self.costs @ (1 - self.shares @ gone).prod(axis=0)


class ChannelMask(nn.Module):
    """A score for each unit, which starts at the importance of the weights that read it."""

    names: Sequence[str] = ()

    def __init__(self, importance: Mapping[str, Tensor], budget: Budget) -> None:
        super().__init__()
        self.budget, self.widths = budget, budget.widths
        self.logits = nn.ParameterList(_pooled(width, importance) for width in self.widths)

    def forward(self, weights: Mapping[str, Tensor], sparsity: float) -> dict[str, Tensor]:
        """Return the masked weights.

        Each logit gets the gradient that a scale on its unit would.
        """
        pairs = zip(self._kept(sparsity), self.logits, strict=True)
        gates = [kept.to(logits) + (logits - logits.detach()) for kept, logits in pairs]
        return {n: weights[n] * each for n, each in masks(self.widths, gates, weights).items()}

    def decide(self, weights: Mapping[str, Tensor], sparsity: float) -> dict[str, Tensor]:
        """Return masks that are True for each weight to keep."""
        pairs = zip(self._kept(sparsity), self.logits, strict=True)
        found = masks(self.widths, [kept.to(logits) for kept, logits in pairs], weights)
        return {n: (weights[n] * each != 0).cpu().contiguous() for n, each in found.items()}

    def _kept(self, sparsity: float) -> list[Tensor]:
        ordered = [logits.detach().cpu().double().sort(stable=True) for logits in self.logits]
        gone = self.budget.spend([(2 * each.values).exp().numpy() for each in ordered], sparsity)
        return [each.indices.argsort() >= count for each, count in zip(ordered, gone, strict=True)]


def _pooled(width: Width, importance: Mapping[str, Tensor]) -> Tensor:
    """Return each unit's log importance: the log of the L2 norm over the weights that read it."""
    total = torch.zeros(width.units, dtype=torch.float64)
    for side in (side for side in width.sides if side.axis == 1):
        squares = (2 * importance[side.weight].cpu().double()).exp().transpose(0, 1).flatten(1)
        total.index_add_(0, side.units, squares.sum(dim=1)[side.places])
    return (total.clamp(min=1e-300).log() / 2).float()


@torch.no_grad()
def _uses(classifier: Classifier, example: Tensor) -> dict[str, float]:
    """Return how many times each weight is multiplied, for one input."""
    uses: dict[str, float] = {}

    def count(name: str, layer: Any, _: Any, output: Tensor) -> None:
        uses[name] = uses.get(name, 0) + output.numel() / len(layer.weight) / 2

    with ExitStack() as hooks:
        for name, layer in classifier.network.named_modules():
            if isinstance(layer, nn.Linear | nn.modules.conv._ConvNd):
                hooks.enter_context(layer.register_forward_hook(partial(count, f"{name}.weight")))
        classifier(torch.stack([example] * 2))
    return uses


def budget_for(classifier: Classifier, example: Tensor, sparsity: float) -> Budget:
    """Return the network's budget, or raise an error if too few of its channels can be removed."""
    widths = find_widths(classifier, example.cpu())
    budget = Budget(classifier, widths, example) if widths else None
    if budget and (most := budget.reach(sparsity)) >= sparsity:
        return budget
    lower = f", or a --sparsity under {most:.2f}" if budget and most >= 0.1 else ""
    raise DebiasError(
        f"{type(classifier.network).__name__} can't be made {sparsity:.0%} smaller with --pattern "
        "channels, because too few of its channels can be removed safely. Give --pattern weights "
        f"or 2:4{lower}."
    )

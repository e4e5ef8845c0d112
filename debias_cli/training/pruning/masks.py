"""A learned mask, and applying one to the weights."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from debias_cli.training.pruning.patterns import TwoOfFour, Unstructured


class Mask(nn.Module):
    """A score for each weight, which starts at its importance and is then learned."""

    def __init__(self, importance: Mapping[str, Tensor], pattern: Unstructured | TwoOfFour) -> None:
        super().__init__()
        self.names, self.pattern = list(importance), pattern
        self.logits = nn.ParameterList(importance.values())

    def forward(self, weights: Mapping[str, Tensor], sparsity: float) -> dict[str, Tensor]:
        """Return the weights with about the share `sparsity` of them zeroed."""
        thresholds = self.pattern.thresholds(self._scores(), sparsity)
        return {
            name: _StraightThrough.apply(logits, weights[name], threshold)
            for name, logits, threshold in zip(self.names, self.logits, thresholds, strict=True)
        }

    def decide(self, weights: Mapping[str, Tensor], sparsity: float) -> dict[str, Tensor]:
        """Mark the weights to keep, dropping exactly that share and any that are already zero."""
        chosen = zip(self.names, self.pattern.choose(self._scores(), sparsity), strict=True)
        return {name: kept & (weights[name] != 0).cpu() for name, kept in chosen}

    def _scores(self) -> list[Tensor]:
        return [logits.detach() for logits in self.logits]


class _StraightThrough(torch.autograd.Function):
    """A hard mask, whose logit gets the gradient that a scale on its weight would."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, weight: Tensor, threshold: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return torch.ge(logits, threshold, out=torch.empty_like(weight)).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.saved_tensors[0], None, None


@torch.no_grad()
def zero_pruned(weights: Mapping[str, Tensor], keep: Mapping[str, Tensor]) -> None:
    """Zero the pruned weights in place. On a CPU, float masks are ten times as fast as bools."""
    for name, kept in keep.items():
        weights[name].mul_(kept.to(weights[name])).add_(0)  # Adding zero turns -0.0 into 0.0.

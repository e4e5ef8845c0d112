"""The mask of the PruSC paper (Eq. 1 to 3): noisy gates, and a penalty with no sparsity target."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

FIRST_CHANCE = 0.9


class GumbelMask(nn.Module):
    """One logit for each weight. In training, a weight is kept with probability sigmoid(logit)."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.names, start = list(weights), math.log(FIRST_CHANCE / (1 - FIRST_CHANCE))
        self.logits = nn.ParameterList(w.new_full(w.shape, start) for w in weights.values())
        self.size = sum(weight.numel() for weight in weights.values())

    def forward(self, weights: Mapping[str, Tensor], seed: int) -> dict[str, Tensor]:
        generator = torch.Generator(self.logits[0].device).manual_seed(seed)
        masked = {}
        for name, logits in zip(self.names, self.logits, strict=True):
            noise = logits.new_empty(logits.shape).uniform_(generator=generator)
            masked[name] = weights[name] * gates(logits, noise)
        return masked

    def total(self) -> Tensor:
        """Return the sum of the logits, which is the penalty that --alpha scales."""
        return torch.stack([logits.sum() for logits in self.logits]).sum()

    def decide(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return masks that keep each nonzero weight that is more often kept than dropped."""
        return {
            name: ((logits > 0) & (weights[name] != 0)).cpu().contiguous()
            for name, logits in zip(self.names, self.logits, strict=True)
        }


def gates(logits: Tensor, uniform: Tensor) -> Tensor:
    """Return zeros and ones, with the gradient of the Gumbel-sigmoid at a temperature of 1.

    The paper's noise, log(log U₁ / log U₂), is distributed as the logit of one uniform number.
    """
    soft = torch.sigmoid(logits - torch.logit(uniform))
    return (soft > 0.5).to(soft) + (soft - soft.detach())

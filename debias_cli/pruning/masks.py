"""A learned choice of which weights to keep."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

LOGIT_LIMIT = 4.0
THRESHOLD_SAMPLE = 2**16


class Mask(nn.Module):
    """One logit for each weight. A weight is kept while its logit is above a global threshold.

    The logits start at each weight's log magnitude relative to its layer, so the first weights to
    go are those that matter least, and no layer loses more for being small in scale.
    """

    sample: Tensor
    """The places, layer by layer, of the logits that the threshold is read from."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.names = list(weights)
        self.logits = nn.ParameterList(_initial_logits(weight) for weight in weights.values())
        ends = np.cumsum([weight.numel() for weight in weights.values()])
        size = min(ends[-1], THRESHOLD_SAMPLE)
        sample = np.sort(np.random.default_rng(0).choice(ends[-1], size, replace=False))
        layers = np.searchsorted(ends, sample, side="right")
        self.counts = np.bincount(layers, minlength=len(ends)).tolist()
        within = torch.from_numpy(sample - np.r_[0, ends][layers])
        self.register_buffer("sample", within, persistent=False)

    @torch.no_grad()
    def start_from(self, importance: Mapping[str, Tensor]) -> None:
        """In place of the magnitudes, figures that can be compared between layers."""
        for name, logits in zip(self.names, self.logits, strict=True):
            logits.copy_(importance[name].clamp(min=torch.finfo(logits.dtype).tiny).log())

    def forward(self, weights: Mapping[str, Tensor], sparsity: float) -> dict[str, Tensor]:
        """The weights with about that share zeroed. Sorting every logit would outlast the step."""
        places = zip(self.logits, self.sample.split(self.counts), strict=True)
        sample = torch.cat([logits.detach().flatten()[within] for logits, within in places])
        threshold = sample.kthvalue(int(sparsity * len(sample)) + 1).values
        return {
            name: _StraightThrough.apply(logits, weights[name], threshold)
            for name, logits in zip(self.names, self.logits, strict=True)
        }

    def decide(self, weights: Mapping[str, Tensor], sparsity: float) -> dict[str, Tensor]:
        """True for each weight to keep: exactly that share goes, and any that was zero already."""
        logits = torch.cat([layer.detach().flatten() for layer in self.logits]).cpu().numpy()
        dropped = min(math.ceil(sparsity * len(logits)), len(logits) - 1)
        keep = torch.ones(len(logits), dtype=torch.bool)
        keep[np.argpartition(logits, dropped)[:dropped]] = False
        parts = keep.split([layer.numel() for layer in self.logits])
        return {
            name: part.view(weights[name].shape) & (weights[name] != 0).cpu()
            for name, part in zip(self.names, parts, strict=True)
        }


class _StraightThrough(torch.autograd.Function):
    """Keeps or drops each weight outright; the gradient goes to the logit as if it scaled it."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, weight: Tensor, threshold: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return torch.ge(logits, threshold, out=torch.empty_like(weight)).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.saved_tensors[0], None, None


def _initial_logits(weight: Tensor) -> nn.Parameter:
    size = weight.detach().abs().contiguous()
    relative = size / size.mean().clamp(min=torch.finfo(size.dtype).tiny)
    return nn.Parameter(relative.log().clamp(-LOGIT_LIMIT, LOGIT_LIMIT))


@torch.no_grad()
def zero_pruned(weights: Mapping[str, Tensor], keep: Mapping[str, Tensor]) -> None:
    """A CPU does this ten times as fast where `keep` is of floats, not of bools."""
    for name, kept in keep.items():
        weights[name].mul_(kept.to(weights[name])).add_(0)  # which turns -0.0 into 0.0

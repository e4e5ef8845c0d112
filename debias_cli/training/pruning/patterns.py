"""Choosing which weights to prune, from a score for each."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

THRESHOLD_SAMPLE = 2**16


class Unstructured(nn.Module):
    """Prunes the weights with the lowest scores, across all the layers."""

    sample: Tensor
    """The indices, within each layer, of the scores from which the threshold is estimated."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__()
        ends = np.cumsum([weight.numel() for weight in weights])
        size = min(ends[-1], THRESHOLD_SAMPLE)
        sample = np.sort(np.random.default_rng(0).choice(ends[-1], size, replace=False))
        layers = np.searchsorted(ends, sample, side="right")
        self.counts = np.bincount(layers, minlength=len(ends)).tolist()
        self.register_buffer("sample", torch.from_numpy(sample - np.r_[0, ends][layers]))

    def thresholds(self, scores: Sequence[Tensor], sparsity: float) -> list[Tensor]:
        """Estimate the threshold from a sample, as a full sort is slower than a training step."""
        places = zip(scores, self.sample.split(self.counts), strict=True)
        sample = torch.cat([layer.flatten()[within] for layer, within in places])
        return [sample.kthvalue(int(sparsity * len(sample)) + 1).values] * len(scores)

    def choose(self, scores: Sequence[Tensor], sparsity: float) -> list[Tensor]:
        """Return the masks of weights to keep.

        The share that is pruned is exact, even with ties.
        """
        flat = torch.cat([layer.flatten() for layer in scores]).cpu().numpy()
        dropped = min(math.ceil(sparsity * len(flat)), len(flat) - 1)
        keep = torch.ones(len(flat), dtype=torch.bool)
        keep[np.argpartition(flat, dropped)[:dropped]] = False
        parts = keep.split([layer.numel() for layer in scores])
        return [part.view(layer.shape) for part, layer in zip(parts, scores, strict=True)]


class TwoOfFour(nn.Module):
    """Prunes two weights in every four input channels, as NVIDIA's sparse tensor cores need.

    A layer whose inputs aren't a multiple of four, such as a stem or a depthwise one, isn't pruned.
    """

    def __init__(self, transposed: Sequence[bool] = ()) -> None:
        """`transposed` says, for each layer, whether its weight has the inputs as its rows."""
        super().__init__()
        self.transposed = {place for place, is_so in enumerate(transposed) if is_so}

    def thresholds(self, scores: Sequence[Tensor], _: float) -> list[Tensor]:
        return [torch.where(kept, -torch.inf, torch.inf) for kept in self._masks(scores)]

    def choose(self, scores: Sequence[Tensor], _: float) -> list[Tensor]:
        return [kept.cpu() for kept in self._masks(scores)]

    def _masks(self, scores: Sequence[Tensor]) -> list[Tensor]:
        return [
            self._kept(layer.T).T.contiguous() if place in self.transposed else self._kept(layer)
            for place, layer in enumerate(scores)
        ]

    def _kept(self, scores: Tensor) -> Tensor:
        if scores.shape[1] % 4:
            return torch.ones_like(scores, dtype=torch.bool)
        fours = scores.unflatten(1, (-1, 4))
        best = fours.topk(2, dim=2).indices
        return torch.zeros_like(fours, dtype=torch.bool).scatter(2, best, True).flatten(1, 2)

"""Choosing which weights go, from a score for each."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

THRESHOLD_SAMPLE = 2**16


class Unstructured(nn.Module):
    """The weights with the lowest scores go, in whichever layer they lie."""

    sample: Tensor
    """The places, layer by layer, of the scores that the threshold is read from."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__()
        ends = np.cumsum([weight.numel() for weight in weights])
        size = min(ends[-1], THRESHOLD_SAMPLE)
        sample = np.sort(np.random.default_rng(0).choice(ends[-1], size, replace=False))
        layers = np.searchsorted(ends, sample, side="right")
        self.counts = np.bincount(layers, minlength=len(ends)).tolist()
        self.register_buffer("sample", torch.from_numpy(sample - np.r_[0, ends][layers]))

    def threshold(self, scores: Sequence[Tensor], sparsity: float) -> Tensor:
        """An estimate, for a training step: sorting every score would outlast it."""
        places = zip(scores, self.sample.split(self.counts), strict=True)
        sample = torch.cat([layer.flatten()[within] for layer, within in places])
        return sample.kthvalue(int(sparsity * len(sample)) + 1).values

    def choose(self, scores: Sequence[Tensor], sparsity: float) -> list[Tensor]:
        """True for each weight to keep. The share that goes is exact, even among ties."""
        flat = torch.cat([layer.flatten() for layer in scores]).cpu().numpy()
        dropped = min(math.ceil(sparsity * len(flat)), len(flat) - 1)
        keep = torch.ones(len(flat), dtype=torch.bool)
        keep[np.argpartition(flat, dropped)[:dropped]] = False
        parts = keep.split([layer.numel() for layer in scores])
        return [part.view(layer.shape) for part, layer in zip(parts, scores, strict=True)]

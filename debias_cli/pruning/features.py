"""SFP's pruning of features: which samples lean on the shortcut, and what to trim."""

import torch
from torch import Tensor

from debias_cli.training.losses import mean_where


def under_threshold(losses: Tensor, last_mean: Tensor, minority_share: float) -> Tensor:
    """Algorithm 1, line 10. With shares that sum to 1, lines 7 and 8 cancel to this threshold."""
    return losses - last_mean < minority_share * (losses.max() - losses.min())


def feature_penalty(embeddings: Tensor, under: Tensor) -> Tensor:
    """Eq. 16 without its η: the mean size of the last features of those samples."""
    return mean_where(under, embeddings.abs().mean(dim=1))


def trimming(gram: Tensor, share: float, fewest: int) -> Tensor:
    """Eq. 14: the projection that drops the features' smallest singular values.

    `gram` is FᵀF for the features F. The squares of those dropped make up at most `share` of all
    the squares, and at least `fewest` directions are kept.
    """
    squares, directions = torch.linalg.eigh(gram.cpu().double())  # smallest first
    small = int((squares.clamp(min=0).cumsum(dim=0) <= share * squares.sum()).sum())
    kept = directions[:, max(0, min(small, len(squares) - fewest)) :]
    return (kept @ kept.T).to(gram)

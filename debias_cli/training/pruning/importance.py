"""Scoring how much a network's output depends on each weight, on a log scale."""

from collections.abc import Mapping

import torch
from torch import Tensor

from debias_cli.base.tensors import Tensors
from debias_cli.models.classifier import Classifier

PASSES, MAGNITUDE_LIMIT = 4, 4.0
FLOOR = 0.05
"""The least score of a unit, as a share of its layer's mean.

A unit that is idle on one batch may matter on another.
"""


def magnitudes(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return each weight's log magnitude relative to its layer's mean, so layers compete fairly."""
    sizes = {name: weight.detach().abs().contiguous() for name, weight in weights.items()}
    return {
        name: (size / _positive(size.mean())).log().clamp(-MAGNITUDE_LIMIT, MAGNITUDE_LIMIT)
        for name, size in sizes.items()
    }


def sensitivities(classifier: Classifier, inputs: Tensors, seed: int) -> dict[str, Tensor]:
    """Return the log of each weight's magnitude times its gradient's, as in Optimal Brain Damage.

    Magnitude alone misleads, because a norm layer undoes a filter's scale, and a small layer has no
    weights to spare.
    """
    weights = {name: w.detach().requires_grad_() for name, w in classifier.prunable().items()}
    squares = [torch.zeros_like(weight) for weight in weights.values()]
    generator = torch.Generator().manual_seed(seed)
    with torch.enable_grad():
        outputs = classifier(inputs, weights)[:2]
    for _ in range(PASSES):
        directions = [
            torch.randn(output.shape, generator=generator).to(output) / (output.norm() + 1e-12)
            for output in map(Tensor.detach, outputs)
        ]
        slopes = torch.autograd.grad(
            outputs, list(weights.values()), directions, retain_graph=True, materialize_grads=True
        )
        for square, slope in zip(squares, slopes, strict=True):
            square.addcmul_(slope, slope)
    return {
        name: _positive(weight.detach().abs() * _smoothed(square).sqrt()).log()
        for (name, weight), square in zip(weights.items(), squares, strict=True)
    }


def _positive(values: Tensor) -> Tensor:
    return values.clamp(min=torch.finfo(values.dtype).tiny)


def _smoothed(square: Tensor) -> Tensor:
    """Replace each noisy squared gradient by the product of its row's mean and its column's."""
    mean = _positive(square.mean())
    table = square.flatten(1) / mean
    rows, columns = (table.mean(dim, keepdim=True) + FLOOR for dim in (1, 0))
    return (mean * rows * columns).view(square.shape)

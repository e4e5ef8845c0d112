"""Measuring how far inputs are from those that a network's batch norms saw in training."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def recording_shifts(network: nn.Module) -> Iterator[list[float]]:
    """Yield a list, to which each call of a batch norm in the block adds its input's shift.

    A channel's shift is the squared distance of its mean from the running mean, in standard
    deviations, plus the squared logarithm of the ratio of the two standard deviations. A layer's
    shift is the median over its channels.
    """
    shifts: list[float] = []

    def record(layer: nn.BatchNorm2d, arguments: tuple[Tensor, ...]) -> None:
        if layer.running_mean is None or layer.running_var is None:
            return
        variance, mean = torch.var_mean(arguments[0], dim=(0, 2, 3))
        stored = layer.running_var + layer.eps
        spread = 0.5 * ((variance + layer.eps) / stored).log()
        shifts.append(float(((mean - layer.running_mean) ** 2 / stored + spread**2).median()))

    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_pre_hook(record))
        yield shifts

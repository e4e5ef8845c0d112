"""Finds a network's head and an early layer by watching one forward pass."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from debias_cli.errors import DebiasError

WEIGHT_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
EARLY_DEPTH, EARLY_TOLERANCE = 0.25, 0.1


@dataclass(frozen=True)
class Tap:
    """A module whose input or output is read, and the axis that holds its channels."""

    name: str
    channel_axis: int


@dataclass(frozen=True)
class Layers:
    head: Tap
    early: Tap
    outputs: int


@dataclass(frozen=True)
class _Call:
    name: str
    module: nn.Module
    shape: torch.Size


def find_layers(network: nn.Module, example: Tensor) -> Layers:
    calls, logits = _trace(network, example)
    if not isinstance(logits, Tensor) or logits.dim() != 2 or logits.shape[1] < 2:
        raise DebiasError(
            "The model must return one tensor of logits, with a column for each of two or more "
            "classes. Give it a classification head."
        )
    weighted = [index for index, call in enumerate(calls) if isinstance(call.module, WEIGHT_LAYERS)]
    if len(weighted) < 2:
        raise DebiasError(
            "The model has no convolution or linear layer before its head, so nothing can be "
            "pruned. Give the whole network."
        )
    head = calls[weighted[-1]]
    head_tap = Tap(head.name, -1 if isinstance(head.module, nn.Linear) else 1)
    return Layers(head_tap, _early(calls[: weighted[-1]]), logits.shape[1])


def _trace(network: nn.Module, example: Tensor) -> tuple[list[_Call], Any]:
    """The modules that return a tensor, in the order in which they finish."""
    calls: list[_Call] = []

    def record(name: str, module: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.dim() > 1:
            calls.append(_Call(name, module, output.shape))

    with ExitStack() as hooks, torch.no_grad():
        for name, module in network.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(record, name)))
        try:
            return calls, network(example[None])
        except (AssertionError, RuntimeError) as error:
            raise DebiasError(
                f"The model can't take an input of shape {tuple(example.shape)}: {error} "
                "Check the input size and the preprocessing."
            ) from error


def _early(calls: list[_Call]) -> Tap:
    """The outermost module that ends about a quarter of the way through the weight layers.

    That is the first stage of a ResNet-18 or -50, and the third of a transformer's twelve blocks.
    """
    total = sum(isinstance(call.module, WEIGHT_LAYERS) for call in calls)
    last_call = {call.name: index for index, call in enumerate(calls)}
    ranked, passed, width = [], 0, None
    for index, call in enumerate(calls):
        if isinstance(call.module, WEIGHT_LAYERS):
            passed += 1
            width = call.module.out_features if isinstance(call.module, nn.Linear) else None
        if passed and last_call[call.name] == index:  # a hook keeps a reused module's last output
            miss = abs(passed / total - EARLY_DEPTH)
            rank = (max(miss, EARLY_TOLERANCE), call.name.count("."), miss, -index)
            ranked.append((rank, Tap(call.name, -1 if call.shape[-1] == width else 1)))
    return min(ranked, key=lambda pair: pair[0])[1]

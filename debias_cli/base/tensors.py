"""Handling a network's input: one tensor, or a dict of them such as token ids and their mask."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from debias_cli.base.errors import DebiasError

Tensors = Tensor | dict[str, Tensor]


def parts(tensors: Tensors) -> list[Tensor]:
    return [*tensors.values()] if isinstance(tensors, dict) else [tensors]


def first(tensors: Tensors) -> Tensor:
    """Return the first tensor. All the tensors of a batch share its length and its device."""
    return parts(tensors)[0]


def mapped(change: Callable[[Tensor], Any], tensors: Any) -> Any:
    """Apply `change` to the tensor, or to each tensor of the dict."""
    if isinstance(tensors, dict):
        return {name: change(tensor) for name, tensor in tensors.items()}
    return change(tensors)


def rows_of(batch: Tensors, rows: int | slice) -> Tensors:
    return mapped(lambda tensor: tensor[rows], batch)


def moved(tensors: Tensors, device: torch.device) -> Tensors:
    return mapped(lambda tensor: tensor.to(device, non_blocking=tensor.is_pinned()), tensors)


def stacked(items: Sequence[Any]) -> Tensors:
    """Make a batch of items that have the same shapes."""
    if isinstance(items[0], dict):
        return {name: torch.stack([item[name] for item in items]) for name in items[0]}
    return torch.stack([*items])


def as_arguments(tensors: Tensors) -> tuple[tuple[Tensor, ...], dict[str, Tensor]]:
    """Return a network's positional and keyword arguments. A dict gives the keywords."""
    return ((), tensors) if isinstance(tensors, dict) else ((tensors,), {})


def single(tensors: Tensors, feature: str) -> Tensor:
    """Return the input if it is one tensor. If it is a dict, raise an error naming `feature`."""
    if isinstance(tensors, dict):
        raise DebiasError(
            f"{feature} needs a network that takes one tensor, and this one takes several: "
            f"{', '.join(tensors)}. Leave that option out."
        )
    return tensors

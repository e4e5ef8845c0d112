"""Finding the architectures that a state dict fits, and which of them give the same outputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from debias_cli.base.runtime import Progress
from debias_cli.models import state_dict
from debias_cli.models.layers import as_logits
from debias_cli.models.libraries import MARK, Blueprint, Built, build
from debias_cli.models.state_dict import Tensors

STRANGERS = 3
"""An architecture is ruled out once more than this many of its weights have shapes that aren't in
the state dict.

A few are allowed, because its first and last layers may have been replaced.
"""


class _UnlikeError(Exception):
    pass


def fitting(
    blueprints: Sequence[Blueprint],
    tensors: Tensors,
    size: tuple[int, int] | None,
    progress: Progress,
) -> Iterator[Built]:
    """Yield each architecture whose keys and shapes match the tensors, with the tensors loaded."""
    fits, task = [], "Matching the weights to architectures"
    shapes = {tensor.shape for tensor in tensors.values()}
    progress(task, 0, len(blueprints))
    for done, blueprint in enumerate(blueprints, 1):
        try:
            with _giving_up_unless(lambda shape: shape in shapes or MARK in shape):
                blueprint.sketch(num_classes=MARK)
            if state_dict.fits(build(blueprint, tensors, size, sketch=True).network, tensors):
                fits.append(blueprint)
        except Exception:  # any architecture may refuse any argument, in its own way
            continue
        finally:
            progress(task, done, len(blueprints))
    for blueprint in fits:
        built = build(blueprint, tensors, size)
        prefix = state_dict.prefix_for(built.network, tensors)
        state_dict.assign(built.network, state_dict.under(tensors, prefix))
        yield built


def response(network: nn.Module, input_size: Sequence[int]) -> Tensor | None:
    """Return the logits for a fixed noise input, or None if the network can't take that size."""
    noise = torch.randn(2, *input_size, generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad():
            return as_logits(network(noise))
    except (AssertionError, RuntimeError, ValueError):
        return None


def same(one: Tensor | None, other: Tensor | None) -> bool:
    if one is None or other is None or one.shape != other.shape:
        return False
    return bool((one - other).abs().max() <= 1e-5 * one.abs().max())


@contextmanager
def _giving_up_unless(is_known: Callable[[torch.Size], bool]) -> Iterator[None]:
    """Abort building a network once too many of its weights have unknown shapes.

    This stops most of the 1,400 architectures within their first few layers.
    """
    strangers = 0

    def count(_: nn.Module, __: str, weight: nn.Parameter | None) -> None:
        nonlocal strangers
        strangers += weight is not None and weight.dim() > 1 and not is_known(weight.shape)
        if strangers > STRANGERS:
            raise _UnlikeError

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield

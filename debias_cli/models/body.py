"""The layers before a network's last stage, which can be frozen and their outputs cached."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from debias_cli.models.layers import find_body, tensors_in


class _ReachedError(Exception):
    """Raised from a hook to end a forward pass early."""


@dataclass(frozen=True)
class Body:
    example: Tensor
    outputs: dict[str, Any]
    """Each outermost module's output for the example. The last one is the last stage's input."""

    @classmethod
    @torch.no_grad()
    def of(cls, network: nn.Module, example: Tensor) -> "Body":
        names = find_body(network, example)
        return cls(example[None], _outputs(network, names, example[None]))

    def freeze(self, network: nn.Module) -> None:
        """Freeze the body's modules, and their parents' own parameters, such as a position
        embedding.
        """
        for name, module in network.named_modules():
            if name in self.outputs:
                module.requires_grad_(False)
            elif not name or any(part.startswith(f"{name}.") for part in self.outputs):
                for parameter in module.parameters(recurse=False):
                    parameter.requires_grad_(False)

    @torch.no_grad()
    def activations(self, network: nn.Module, inputs: Tensor) -> Tensor:
        return next(tensors_in(_outputs(network, [*self.outputs][-1:], inputs)))

    @contextmanager
    def skipped(self, network: nn.Module, activations: Tensor) -> Iterator[Tensor]:
        """Yield a dummy input on which the network uses `activations` in place of its body."""

        def blank(like: Tensor) -> Tensor:
            return like.expand(len(activations), *like.shape[1:]) if like.dim() else like

        first = next(tensors_in([*self.outputs.values()][-1]))
        with ExitStack() as undo:
            for name, output in self.outputs.items():
                made = tree_map_only(
                    Tensor, lambda t: activations if t is first else blank(t), output
                )
                stub = {"forward": partial(_constant, made)}
                undo.enter_context(patch.dict(vars(network.get_submodule(name)), stub))
            yield blank(self.example)


def _constant(output: Any, *_: Any, **__: Any) -> Any:
    return output


def _outputs(network: nn.Module, names: list[str], inputs: Tensor) -> dict[str, Any]:
    """Return the outputs of the named modules, stopping the forward pass after the last one."""
    found: dict[str, Any] = {}

    def record(name: str, _: nn.Module, __: Any, output: Any) -> None:
        found[name] = tree_map_only(Tensor, Tensor.clone, output)
        if name == names[-1]:
            raise _ReachedError

    with ExitStack() as hooks, suppress(_ReachedError):
        for name in names:
            hooks.enter_context(
                network.get_submodule(name).register_forward_hook(partial(record, name))
            )
        network(inputs)
    return found

"""Letting a transformers network that has no padding token take batches.

Such a network, as GPT-2 is, refuses a batch, and reads the last token of a text alone. Any real
token that stood for padding would be skipped where it ends a text. So the masked positions get an
id that no token has, which the config names only during a forward pass.
"""

from typing import Any

import torch
from torch import Tensor

from debias_cli.data.text.tokens import IDS, MASK

NO_TOKEN = -1


def accept_batches(network: Any) -> None:
    """Add hooks to the network, if it refuses batches for lack of a padding token."""
    if getattr(network.config.get_text_config(), "pad_token_id", 0) is None and _refuses(network):
        network.register_forward_pre_hook(_mark_padding, with_kwargs=True)
        network.register_forward_hook(_restore_config, always_call=True)
        network.get_input_embeddings().register_forward_pre_hook(_any_embedding)


@torch.no_grad()
def _refuses(network: Any) -> bool:
    try:
        network(torch.zeros((2, 8), dtype=torch.long))
    except Exception:  # each architecture refuses in its own way
        return True
    return False


def _mark_padding(network: Any, positional: Any, named: dict[str, Any]) -> tuple[Any, Any]:
    network.config.get_text_config().pad_token_id = NO_TOKEN
    if named.get(IDS) is not None and named.get(MASK) is not None:
        named = named | {IDS: named[IDS].masked_fill(named[MASK] == 0, NO_TOKEN)}
    return positional, named


def _restore_config(network: Any, *_: Any) -> None:
    network.config.get_text_config().pad_token_id = None


def _any_embedding(_: Any, arguments: tuple[Tensor, ...]) -> Tensor:
    return arguments[0].clamp(min=0)

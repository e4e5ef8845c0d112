"""Matching stored tensors to a network's keys, and loading them only if they all match."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor, nn

from debias_cli.base.errors import DebiasError, listed

log = logging.getLogger(__name__)

WRAPPERS = ("module", "_orig_mod")
"""The names that DataParallel and torch.compile add to keys."""
OLDER_KEYS = {
    r"(denselayer\d+\.(?:norm|conv))\.([12])\.": r"\1\2.",
    r"(encoder_layer_\d+\.mlp)\.linear_1\.": r"\1.0.",
    r"(encoder_layer_\d+\.mlp)\.linear_2\.": r"\1.3.",
}
"""How torchvision once spelt the keys of its DenseNet and its ViT, and how it spells them now."""

Tensors = Mapping[str, Tensor]


class Mismatch(NamedTuple):
    missing: list[str]
    unexpected: list[str]
    reshaped: list[str]

    def __bool__(self) -> bool:
        return any(self)

    def __str__(self) -> str:
        titles = ("Missing keys", "Unexpected keys", "Mismatched shapes")
        return " ".join(
            f"{title}: {listed(keys)}." for title, keys in zip(titles, self, strict=True) if keys
        )


def bare(key: str) -> str:
    """Return the key without wrappers, and in the spelling of today's torchvision."""
    key = ".".join(part for part in key.split(".") if part not in WRAPPERS)
    for older, newer in OLDER_KEYS.items():
        key = re.sub(older, newer, key)
    return key


def unwrapped(tensors: Tensors) -> dict[str, Tensor]:
    """Remove wrappers' names from the keys, and apply the masks of torch.nn.utils.prune."""
    plain = {bare(key): tensor for key, tensor in tensors.items() if key != "n_averaged"}
    for name in [key.removesuffix("_orig") for key in plain if key.endswith("_orig")]:
        if f"{name}_mask" in plain:
            plain[name] = plain.pop(f"{name}_orig").masked_fill(plain.pop(f"{name}_mask") == 0, 0)
    return plain


def under(tensors: Tensors, prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def dtypes_of(tensors: Tensors) -> dict[str, torch.dtype]:
    return {key: tensor.dtype for key, tensor in tensors.items()}


def prefix_for(network: nn.Module, tensors: Tensors) -> str:
    """Return the prefix of the network's keys in the tensors, such as Lightning's `model.`.

    Only tensors that belong to no layer may lie outside the prefix.
    """
    layers = [
        key.split(".")[:-1]
        for key, tensor in tensors.items()
        if key.endswith(("bias", "running_mean")) or (key.endswith("weight") and tensor.dim() > 1)
    ]
    shared = [
        parts[0] for parts in takewhile(lambda p: len(set(p)) == 1, zip(*layers, strict=False))
    ]
    prefixes = ["".join(f"{part}." for part in shared[:n]) for n in range(len(shared) + 1)]
    wanted = {bare(key) for key in network.state_dict()}
    return max(prefixes, key=lambda prefix: len(wanted & under(tensors, prefix).keys()))


def fits(network: nn.Module, tensors: Tensors) -> bool:
    return not compare(network, under(tensors, prefix_for(network, tensors)))


def compare(network: nn.Module, tensors: Tensors) -> Mismatch:
    own = {bare(key): tensor for key, tensor in network.state_dict(keep_vars=True).items()}
    given = {id(own[key]) for key in tensors if key in own}  # a tied tensor is stored once
    return Mismatch(
        [k for k, t in own.items() if id(t) not in given and not k.endswith("num_batches_tracked")],
        [key for key in tensors if key not in own],
        [
            f"{key} is {tuple(tensor.shape)}, not {tuple(own[key].shape)}"
            for key, tensor in tensors.items()
            if key in own and tensor.shape != own[key].shape
        ],
    )


def load(network: nn.Module, tensors: Tensors, misfit: str, fix: str) -> dict[str, torch.dtype]:
    """Load the tensors, and return each one's stored dtype by its key in the network."""
    prefix = prefix_for(network, tensors)
    inner = under(tensors, prefix)
    if mismatch := compare(network, inner):
        if any(".lora_" in key for key in mismatch.unexpected):
            raise adapter(f"{misfit}: it")
        if whole := _prefixes_of_whole(network, inner):
            raise DebiasError(
                f"{misfit}: the file holds more than the model, whose keys start with "
                f"{' or '.join(prefix + name for name in whole)}. Give that prefix with "
                f"--weights-key. {mismatch}"
            )
        raise DebiasError(f"{misfit}. {mismatch} {fix}")
    if outside := [key for key in tensors if not key.startswith(prefix)]:
        log.info(
            "Ignored the tensors whose keys don't start with %r: %s.",
            prefix,
            listed(outside, most=5),
        )
    named = {key: inner[bare(key)] for key in network.state_dict() if bare(key) in inner}
    assign(network, named)
    return dtypes_of(named)


def adapter(subject: object) -> DebiasError:
    return DebiasError(
        f"{subject} holds a LoRA or other peft adapter, without its settings. Give the folder "
        "that save_pretrained() writes, or save the model after merge_and_unload()."
    )


def _prefixes_of_whole(network: nn.Module, tensors: Tensors) -> list[str]:
    """Return the prefixes under which every key of the network is stored."""
    wanted = [bare(key) for key in network.state_dict() if not key.endswith("num_batches_tracked")]
    found = (key.removesuffix(wanted[0]) for key in tensors if key.endswith(f".{wanted[0]}"))
    return [each[:-1] for each in found if all(each + key in tensors for key in wanted)]


def assign(network: nn.Module, tensors: Tensors) -> None:
    """Load tensors that are known to fit. Tied tensors and batch norm counters may be absent."""
    state, tied = network.state_dict(), defaultdict(list)
    for key, tensor in network.state_dict(keep_vars=True).items():
        tied[id(tensor)].append(key)
    for keys in tied.values():
        if stored := [key for key in keys if key in tensors]:
            state.update(dict.fromkeys(keys, tensors[stored[0]]))
    # The network's own state dict is reused, because it carries the modules' versions.
    network.load_state_dict(state, strict=True)

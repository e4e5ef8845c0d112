"""Running padded batches, so that padding neither takes much time nor changes any feature."""

from collections.abc import Iterator

import torch
from torch import Tensor

WORTH_A_PASS = {"cpu": 96}
ON_AN_ACCELERATOR = 8192
"""The number of padded positions that take about as long as one more forward pass does."""


def by_length(mask: Tensor) -> list[Tensor]:
    """Divide a batch's rows into parts of similar length, wherever that saves time."""
    lengths, order = mask.sum(dim=1).cpu().sort(descending=True, stable=True)
    least = WORTH_A_PASS.get(mask.device.type, ON_AN_ACCELERATOR)
    return [*order.to(mask.device).split([*_sizes(lengths, least)])]


def trimmed(inputs: dict[str, Tensor], mask: Tensor, rows: Tensor) -> dict[str, Tensor]:
    """Return those rows of a batch, without the positions at which all of them are padded."""
    used = mask[rows].any(dim=0).bool()
    return {name: tensor[rows][:, used] for name, tensor in inputs.items()}


def mean_of(maps: Tensor, mask: Tensor | None) -> Tensor:
    """Average (batch, channels, positions) over the real positions."""
    if (real := _real(maps, mask)) is None:
        return maps.mean(2)
    return maps.where(real, 0).sum(2) / real.sum(2)


def max_of(maps: Tensor, mask: Tensor | None) -> Tensor:
    real = _real(maps, mask)
    return (maps if real is None else maps.where(real, -torch.inf)).amax(2)


def read_by_head(maps: Tensor, mask: Tensor | None) -> Tensor:
    """Pool a head's input. A decoder's head sees every position, but only the last one counts."""
    if mask is None or _real(maps, mask) is None:
        return maps.mean(2)
    return maps[torch.arange(len(maps)), :, mask.cumsum(dim=1).argmax(dim=1)]


def _real(maps: Tensor, mask: Tensor | None) -> Tensor | None:
    return mask.bool()[:, None] if mask is not None and mask.shape[1] == maps.shape[2] else None


def _sizes(lengths: Tensor, least: int) -> Iterator[int]:
    """Cut falling lengths where that saves the most padding, and then cut each part again."""
    savings = (lengths[0] - lengths) * torch.arange(len(lengths), 0, -1)
    if savings.max() <= least:
        yield len(lengths)
        return
    cut = int(savings.argmax())
    yield from _sizes(lengths[:cut], least)
    yield from _sizes(lengths[cut:], least)

"""Compensating for removed channels with the channels that stay, by least squares."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from debias_cli.models.classifier import Classifier

RIDGE, MOST_POSITIONS = 1e-3, 4096


@torch.no_grad()
def reconstruct(
    classifier: Classifier, keep: Mapping[str, Tensor], batches: Iterable[Tensor]
) -> None:
    """Make each layer that loses inputs use their best linear estimate from those it keeps."""
    weights, products = classifier.prunable(), dict[str, Tensor]()
    read = {n: kept.transpose(0, 1).flatten(1).any(dim=1) for n, kept in keep.items()}

    def record(name: str, layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        rows = arguments[0].movedim(-1 if isinstance(layer, nn.Linear) else 1, -1).flatten(0, -2)
        rows = rows[:: (len(rows) // MOST_POSITIONS) | 1].float()
        products[name] = products.get(name, 0) + (rows.T @ rows).cpu().double()

    with ExitStack() as hooks:
        for name in (name for name, kept in read.items() if not kept.all()):
            layer = classifier.network.get_submodule(name.removesuffix(".weight"))
            if getattr(layer, "groups", 1) == 1:
                hooks.enter_context(layer.register_forward_pre_hook(partial(record, name)))
        for inputs in batches:
            classifier(inputs)
    for name, product in products.items():
        kept, weight = read[name], weights[name]
        ridge = (RIDGE * product.diagonal().mean() + 1e-12) * torch.eye(int(kept.sum()))
        estimate = torch.linalg.solve(product[kept][:, kept] + ridge, product[kept][:, ~kept])
        stays = kept.to(weight.device)
        weight[:, stays] += torch.einsum(
            "kr,or...->ok...", estimate.float().to(weight), weight[:, ~stays]
        )

"""Saliency maps, which show where in an image a model finds the evidence for its answer."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import Tap, tensors_in


def saliency_map(
    classifier: Classifier, inputs: Tensor, tap: Tap | None, label: int = 0
) -> tuple[Tensor, np.ndarray]:
    """Return a saliency map from 0 to 1 for each image, and the class that the model predicts.

    For a multi-label model, both are for the label that the class `label` belongs to.

    This is Grad-CAM without the pooling of gradients, which lets it read a layer that is early
    enough to have detail: a position counts by how much its activations add to the winning class's
    lead. If `tap` is None, the pixels stand in for that layer.
    """
    inputs = inputs.detach().requires_grad_()
    seen = [inputs]

    def keep(_: nn.Module, __: Any, output: Any) -> Any:
        seen.append(next(tensors_in(output)))
        # A later ReLU may work in place.
        return output.clone() if isinstance(output, Tensor) else None

    module = classifier.network.get_submodule(tap.name) if tap else nn.Identity()
    with torch.enable_grad(), module.register_forward_hook(keep):
        logits = classifier(inputs).logits
        classes = np.arange(logits.shape[1])
        own = np.flatnonzero(classifier.task.same_question(classes[[label]], classes))
        logits = logits[:, own[0] : own[-1] + 1]
        lead = logits.amax(dim=1) - logits.mean(dim=1)
        (gradient,) = torch.autograd.grad(lead.sum(), seen[-1], materialize_grads=True)
    added = (gradient * seen[-1]).detach().sum(dim=tap.channel_axis if tap else 1)
    if added.dim() == 2:  # tokens, of which those before the last square are class tokens
        side = math.isqrt(added.shape[1])
        added = added[:, -side * side :].unflatten(1, (side, side))
    maps = F.interpolate(added[:, None].relu().cpu(), inputs.shape[-2:], mode="bicubic")[
        :, 0
    ].relu()
    top = maps.amax(dim=(1, 2), keepdim=True).clamp(min=torch.finfo(maps.dtype).tiny)
    return maps / top, own[logits.argmax(dim=1).cpu().numpy()]

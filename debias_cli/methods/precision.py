"""Training in bfloat16, where the processor has it. Weights and losses stay in float32."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from debias_cli.models.classifier import Classifier

TOLERANCE = 0.1
"""How far the embeddings may move, as a share of their size."""


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def reduced(classifier: Classifier, examples: Tensor) -> Iterator[None]:
    """Within the block the network runs in bfloat16, if it then gives much the same on these."""
    classifier.reduced = examples.dim() == 4 and has_bfloat16(examples.device)
    try:
        classifier.reduced = classifier.reduced and _agrees(classifier, examples)
        yield
    finally:
        classifier.reduced = False


@torch.no_grad()
def _agrees(classifier: Classifier, examples: Tensor) -> bool:
    try:
        rough = classifier(examples).embeddings
    except (RuntimeError, TypeError):  # the user's code may call view(), or name a dtype
        return False
    classifier.reduced = False
    exact = classifier(examples).embeddings
    return bool((rough - exact).norm() <= TOLERANCE * exact.norm())

"""A learning rate that suits the network, found by trying one small step."""

import torch
from torch import Tensor

from debias_cli.base.tensors import Tensors
from debias_cli.models.classifier import Classifier

MOVE = 1.5
"""How far one full step would move the embeddings, as a share of their spread."""
TRIAL = 1e-6
LEAST, MOST = 1e-6, 1e-2


def measured_rate(classifier: Classifier, inputs: Tensors, labels: Tensor) -> float:
    """Return the learning rate at which one step would move the embeddings by MOVE.

    Adam moves every weight by about the learning rate, whatever the size of its gradient.
    What that does to a network varies a thousandfold with its width, depth and weights' scale.
    """
    every = classifier.prunable()
    trained = {name: w for name, w in every.items() if w.requires_grad} or every
    weights = {name: w.detach().requires_grad_() for name, w in trained.items()}
    with torch.enable_grad():
        logits, before, _ = classifier(inputs, weights)
        # Any answer but the row's own, so that a memorised row has a gradient too.
        lead = logits.gather(1, labels[:, None]).sum() - logits.mean(dim=1).sum()
        slopes = torch.autograd.grad(lead, list(weights.values()), materialize_grads=True)
    with torch.no_grad():
        moved = {
            name: weight + TRIAL * slope.sign() * (weight != 0)
            for (name, weight), slope in zip(weights.items(), slopes, strict=True)
        }
        change = (classifier(inputs, moved).embeddings - before).norm(dim=1).median()
        rate = MOVE * TRIAL * (before - before.mean(dim=0)).norm(dim=1).median() / change
    return float(f"{rate.nan_to_num(LEAST).clamp(LEAST, MOST):.2g}")

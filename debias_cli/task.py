"""What a model's logits mean: the loss, the prediction, and what counts as right."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import softmax
from torch import Tensor


class Task:
    """Single-label classification. The losses take tensors, and the rest take arrays."""

    def losses(self, logits: Tensor, labels: Tensor, margins: Tensor) -> Tensor:
        """Each sample's cross-entropy, in which its own class must lead by its margin."""
        return F.cross_entropy(_with_margins(logits, labels, margins), labels, reduction="none")

    def slopes(self, logits: Tensor, labels: Tensor, margins: Tensor) -> Tensor:
        """How fast each sample's loss grows as all its logits are scaled up."""
        logits = _with_margins(logits, labels, margins)
        return (logits.softmax(dim=1) * logits).sum(dim=1) - logits.gather(1, labels[:, None])[:, 0]

    def predict(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1)

    def correct(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.predict(logits) == labels

    def probability(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return softmax(logits, axis=1)[np.arange(len(labels)), labels]


def _with_margins(logits: Tensor, labels: Tensor, margins: Tensor) -> Tensor:
    own = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    return logits - margins[:, None] * own

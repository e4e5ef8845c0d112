"""Learning the mask, with the weights frozen."""

import torch
from torch import Tensor

from debias_cli.methods.batches import Batch
from debias_cli.methods.loop import Learner
from debias_cli.models.classifier import Classifier
from debias_cli.pruning.losses import contrastive_loss, cross_entropy
from debias_cli.pruning.masks import Mask
from debias_cli.settings import Settings

RAMP = 0.5
"""The share of the steps over which sparsity rises. The learning rate falls over the rest."""


class MaskLearner(Learner):
    remedy = "Lower --mask-lr or --beta, or raise --temperature."

    def __init__(self, classifier: Classifier, settings: Settings) -> None:
        super().__init__()
        self.classifier, self.settings = classifier.requires_grad_(False), settings
        self.weights = classifier.prunable()
        self.mask = Mask(self.weights)

    def forward(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        sparsity = self.settings.sparsity * min(1.0, elapsed / RAMP)
        logits, embeddings, _ = self.classifier(batch.inputs, self.mask(self.weights, sparsity))
        # Uncentred, the loss falls fastest by giving every image the same embedding.
        centred = embeddings - embeddings.mean(dim=0)
        contrast = contrastive_loss(
            centred, batch.labels, batch.clusters, batch.rows, self.settings.temperature
        )
        return {
            "cross_entropy": cross_entropy(logits, batch.labels, batch.margins),
            "contrastive": self.settings.beta * contrast,
        }

    def rate(self, elapsed: float) -> float:
        return min(1.0, (1 - elapsed) / (1 - RAMP))

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.mask.parameters(), self.settings.mask_lr, fused=True)

    def decide(self) -> dict[str, Tensor]:
        return self.mask.decide(self.weights, self.settings.sparsity)

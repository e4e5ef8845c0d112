"""Training the weights that the mask kept."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from debias_cli.methods.batches import Batch
from debias_cli.methods.loop import Learner
from debias_cli.models.classifier import Classifier
from debias_cli.pruning.masks import zero_pruned
from debias_cli.settings import Settings

WARM_UP = 0.1


class FinetuneLearner(Learner):
    remedy = "Lower --finetune-lr."

    def __init__(
        self, classifier: Classifier, keep: Mapping[str, Tensor], settings: Settings
    ) -> None:
        super().__init__()
        self.classifier, self.settings = classifier.requires_grad_(True), settings
        self.weights = classifier.prunable()
        self.keep = {name: kept.to(self.weights[name].device) for name, kept in keep.items()}
        self.after_step()

    def forward(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        logits = self.classifier(batch.inputs).logits
        return {"cross_entropy": F.cross_entropy(logits, batch.labels)}

    def rate(self, elapsed: float) -> float:
        return min(elapsed / WARM_UP, (1 - elapsed) / (1 - WARM_UP))

    def after_step(self) -> None:
        zero_pruned(self.weights, self.keep)

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.settings.finetune_lr, fused=True)

"""Training the weights that are left. Those that are zero stay so."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from debias_cli.discovery.taskset import TaskSet
from debias_cli.methods.batches import Batch
from debias_cli.methods.loop import Learner
from debias_cli.models.classifier import Classifier, Outputs
from debias_cli.pruning.masks import zero_pruned
from debias_cli.settings import Settings

WARM_UP = 0.1
HEAD_SPEED = 30
"""The head learns this much faster: it stood still while the mask moved what it reads."""


class FinetuneLearner(Learner):
    remedy = "Lower --finetune-lr."

    def __init__(
        self, classifier: Classifier, keep: Mapping[str, Tensor], task: TaskSet, settings: Settings
    ) -> None:
        super().__init__(task, settings)
        self.classifier = classifier.requires_grad_(settings.layers == "all")
        classifier.head.requires_grad_(True)
        self.weights = classifier.prunable()
        self.keep = {name: kept.to(self.weights[name].device) for name, kept in keep.items()}
        self.after_step()

    def forward(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        outputs = self.classifier(batch.inputs)
        return self.task_loss(outputs.logits, batch) | self.extra_terms(outputs, batch, elapsed)

    def extra_terms(self, outputs: Outputs, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        return self.contrast(outputs.embeddings, batch, self.settings.finetune_beta)

    def rate(self, elapsed: float) -> float:
        return min(elapsed / WARM_UP, (1 - elapsed) / (1 - WARM_UP))

    def after_step(self) -> None:
        zero_pruned(self.weights, self.keep)

    def optimiser(self) -> torch.optim.Optimizer:
        rate, head = self.settings.finetune_lr, list(self.classifier.head.parameters())
        body = [weight for weight in self.parameters() if all(weight is not h for h in head)]
        groups: list[dict[str, Any]] = [{"params": body}, {"params": head, "lr": HEAD_SPEED * rate}]
        return torch.optim.AdamW(groups, rate, fused=True)

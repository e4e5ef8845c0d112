"""Fine-tuning with logit adjustment, which ends on a moving average of the weights."""

import copy
from typing import Any

import torch
from torch import Tensor

from debias_cli.models.classifier import Classifier
from debias_cli.training.batches import Batch
from debias_cli.training.finetuning import FinetuneLearner

STRENGTH = 0.5
"""The share of the shortcut's log-odds that is added to the logits."""
MEMORY = 0.1
"""The moving average of the weights reaches back over about this share of the steps."""


class LogitAdjustedLearner(FinetuneLearner):
    """In training, a share of the shortcut's log-odds is added to the logits.

    A bias-aligned row then has little left to teach, and a bias-conflicting one has more, even if
    it is memorised. One step's weights are noisy, so their exponential moving average is kept.
    """

    head_speed = 3

    def __init__(self, classifier: Classifier, *arguments: Any, **keywords: Any) -> None:
        super().__init__(classifier, *arguments, **keywords)
        self.average = copy.deepcopy(classifier).requires_grad_(False)

    def task_loss(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        shift = STRENGTH * batch.bias_odds[:, None]
        return super().task_loss(logits.scatter_add(1, batch.bias_labels[:, None], shift), batch)

    @torch.no_grad()
    def after_step(self) -> None:
        super().after_step()
        share = min(1.0, 1 / (MEMORY * self.settings.finetune_steps))
        for mean, weight in zip(
            self.average.parameters(), self.classifier.parameters(), strict=True
        ):
            if weight.requires_grad:
                mean.lerp_(weight, share)

    def finish(self) -> None:
        self.classifier.load_state_dict(self.average.state_dict())
        super().finish()

"""Fine-tuning with logit adjustment, which ends on a moving average of the weights."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from debias_cli.models.classifier import Classifier
from debias_cli.training.batches import Batch
from debias_cli.training.finetuning import FinetuneLearner

STRENGTH, WITH_EDITS = 1.0, 0.5
"""The multiple of the shortcut's logits that is added. It is lower where examples are edited, since
many of them then no longer follow the shortcut."""
MEMORY = 0.1
"""The moving average of the weights reaches back over about this share of the steps."""


class LogitAdjustedLearner(FinetuneLearner):
    """In training, the logits that the shortcut alone would give are added to the model's.

    A bias-aligned row then has little left to teach, and a bias-conflicting one has more, even if
    it is memorised. One step's weights are noisy, so their exponential moving average is kept.
    """

    head_speed = 3

    def __init__(self, classifier: Classifier, *arguments: Any, **keywords: Any) -> None:
        super().__init__(classifier, *arguments, **keywords)
        self.average = copy.deepcopy(classifier).requires_grad_(False)

    def task_loss(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        shift = F.pad(batch.bias_logits, (0, logits.shape[1] - batch.bias_logits.shape[1]))
        return super().task_loss(
            logits + (WITH_EDITS if self.settings.mix else STRENGTH) * shift, batch
        )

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

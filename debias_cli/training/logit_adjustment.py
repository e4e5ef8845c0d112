"""Logit adjustment whose strength follows the validation split, with early stopping."""

import copy
import math
from typing import Any

import torch
from torch import Tensor

from debias_cli.models.classifier import Classifier
from debias_cli.training.batches import Batch
from debias_cli.training.finetuning import FinetuneLearner
from debias_cli.training.learner import Validator

GAIN, LARGEST_CHANGE = 4, 0.2
"""Of the strength, at one validation. In larger changes it swings from one extreme to the other."""
WEAKEST, STRONGEST = -1.0, 1.2
FIRST = 0.5
"""The strength at the start. Mixing works against the shortcut too, and so starts at none."""
TRIAL = 1 / 3
"""The share of its steps that a repair gets, however far it trails its rival."""
MEMORY = 0.1
"""The moving average of the weights reaches back over about this share of the steps."""


class LogitAdjustedLearner(FinetuneLearner):
    """In training, `strength` times the shortcut's log-odds is added to the logits.

    A bias-aligned row then has little left to teach, and a bias-conflicting one has more, even if
    it is memorised. What is validated and kept is an exponential moving average of the weights.
    """

    metrics = ("strength",)
    validations = 6
    head_speed = 3
    strength: Tensor
    last_score: Tensor

    def __init__(self, classifier: Classifier, *arguments: Any, **keywords: Any) -> None:
        super().__init__(classifier, *arguments, **keywords)
        self.average = copy.deepcopy(classifier).requires_grad_(False)
        self.best = copy.deepcopy(self.average)
        self.register_buffer("strength", torch.tensor(0.0 if self.settings.mix else FIRST))
        self.register_buffer("last_score", torch.tensor(0.0))
        # It is no buffer, and so stays on the CPU: MPS has no float64.
        self.best_score = torch.tensor(-math.inf, dtype=torch.float64)

    def training_state(self) -> dict[str, Tensor]:
        return super().training_state() | {"best_score": self.best_score}

    def task_loss(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        shift = (self.strength * batch.bias_odds)[:, None]
        adjusted = logits.scatter_add(1, batch.bias_labels[:, None], shift)
        return super().task_loss(adjusted, batch) | {"strength": self.strength.clone()}

    @torch.no_grad()
    def after_step(self) -> None:
        super().after_step()
        share = min(1.0, 1 / (MEMORY * self.settings.finetune_steps))
        for mean, weight in zip(
            self.average.parameters(), self.classifier.parameters(), strict=True
        ):
            if weight.requires_grad:
                mean.lerp_(weight, share)

    def validate(self, validator: Validator, step: int) -> float:
        result = validator(self.average)
        change = max(-LARGEST_CHANGE, min(LARGEST_CHANGE, GAIN * result.accuracy_gap))
        self.strength.add_(change).clamp_(WEAKEST, STRONGEST)
        self.best_score.clamp_(min=result.constrained_score)
        # Within the noise, the later step is the better.
        if result.constrained_score + result.standard_error >= self.best_score:
            self.best.load_state_dict(self.average.state_dict())
            self.found["stopped_at"] = step
        left = 1 - step / self.settings.finetune_steps
        reach = max(0, result.score - float(self.last_score)) * self.validations * left
        has_tried = left <= 1 - TRIAL or result.shortfall == math.inf
        self.has_given_up = left > 0 and has_tried and result.shortfall > reach
        self.found |= {"gave_up_at": step} if self.has_given_up else {}
        self.last_score.fill_(result.score)
        return result.score

    def finish(self) -> None:
        if self.best_score.isfinite():
            self.classifier.load_state_dict(self.best.state_dict())
        super().finish()

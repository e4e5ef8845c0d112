"""Fine-tuning that watches the validation split: it corrects as hard as is needed, and no more."""

import copy
import math
from collections.abc import Mapping

import torch
from torch import Tensor

from debias_cli.models.classifier import Classifier
from debias_cli.options.settings import Settings
from debias_cli.training.batches import Batch
from debias_cli.training.finetuning import FinetuneLearner
from debias_cli.training.loop import Judge
from debias_cli.training.taskset import TaskSet

GAIN, LARGEST_CHANGE = 4, 0.2
"""Of the strength, at one review. In larger changes it swings from one extreme to the other."""
WEAKEST, STRONGEST = -1.0, 1.2
MEMORY = 0.1
"""The averaged weights reach back over about this share of the steps."""


class LogitAdjustedLearner(FinetuneLearner):
    """In training, the probe's answer gets a head start of `strength` times its log-odds.

    A row that follows the shortcut then has little left to teach, and one that breaks it has
    more, even if it is memorised. What is judged and kept is a running average of the weights.
    """

    watched = ("strength",)
    reviews = 8
    head_speed = 3
    strength: Tensor
    constrained_score: Tensor
    """The highest that any review has found."""

    def __init__(
        self,
        classifier: Classifier,
        keep: Mapping[str, Tensor] | None,
        task: TaskSet,
        settings: Settings,
    ) -> None:
        super().__init__(classifier, keep, task, settings)
        self.average = copy.deepcopy(classifier).requires_grad_(False)
        self.best = copy.deepcopy(self.average)
        self.register_buffer("strength", torch.tensor(0.0))
        self.register_buffer("constrained_score", torch.tensor(-math.inf, dtype=torch.float64))

    def task_loss(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        lead = (self.strength * batch.odds)[:, None]
        adjusted = logits.scatter_add(1, batch.clusters[:, None], lead)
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

    def review(self, judge: Judge, step: int) -> float:
        verdict = judge(self.average)
        change = max(-LARGEST_CHANGE, min(LARGEST_CHANGE, GAIN * verdict.accuracy_gap))
        self.strength.add_(change).clamp_(WEAKEST, STRONGEST)
        self.constrained_score.clamp_(min=verdict.constrained_score)
        if (
            verdict.constrained_score + verdict.noise >= self.constrained_score
        ):  # in doubt, the later step is the better
            self.best.load_state_dict(self.average.state_dict())
            self.found["stopped_at"] = step
        return verdict.score

    def finish(self) -> None:
        if self.constrained_score.isfinite():
            self.classifier.load_state_dict(self.best.state_dict())

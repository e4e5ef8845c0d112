"""Fine-tuning that watches the validation split: it corrects as hard as is needed, and no more."""

import copy
import math
from collections.abc import Mapping

import torch
from torch import Tensor

from debias_cli.discovery.taskset import TaskSet
from debias_cli.methods.batches import Batch
from debias_cli.methods.finetuning import FinetuneLearner
from debias_cli.methods.loop import Judge
from debias_cli.models.classifier import Classifier
from debias_cli.settings import Settings

GAIN, LARGEST_CHANGE = 4, 0.2
WEAKEST, STRONGEST, START = -1.0, 1.2, 0.0
MEMORY = 0.1
"""The averaged weights reach back over about this share of the steps."""


class SteeredLearner(FinetuneLearner):
    watched = ("strength",)
    reviews = 8
    head_speed = 3
    strength: Tensor
    merit: Tensor

    def __init__(
        self, classifier: Classifier, keep: Mapping[str, Tensor], task: TaskSet, settings: Settings
    ) -> None:
        super().__init__(classifier, keep, task, settings)
        self.average = copy.deepcopy(classifier).requires_grad_(False)
        self.best = copy.deepcopy(self.average)
        self.register_buffer("strength", torch.tensor(START))
        self.register_buffer("merit", torch.tensor(-math.inf, dtype=torch.float64))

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
        self.average.reduced = self.classifier.reduced
        verdict = judge(self.average)
        change = max(-LARGEST_CHANGE, min(LARGEST_CHANGE, GAIN * verdict.lag))
        self.strength.add_(change).clamp_(WEAKEST, STRONGEST)
        if verdict.merit >= self.merit:
            self.merit.fill_(verdict.merit)
            self.best.load_state_dict(self.average.state_dict())
            self.found["stopped_at"] = step
        return verdict.score

    def finish(self) -> None:
        self.classifier.load_state_dict(self.best.state_dict())

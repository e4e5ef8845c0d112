"""A method's own part in fine-tuning. This module imports no torch, so that a method's needn't."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

    from debias_cli.models.classifier import Outputs
    from debias_cli.training.batches import Batch
    from debias_cli.training.taskset import TaskSet


class Regulariser:
    """State that must survive a resume is registered as a buffer of the learner."""

    remedy = "Lower --finetune-lr."
    metrics: tuple[str, ...] = ()
    """Terms that are recorded, and are no part of the loss."""

    def __init__(self, learner: Any, task_set: TaskSet) -> None:
        self.learner, self.settings = learner, learner.settings

    def terms(self, outputs: Outputs, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        """Further terms of the loss by name, when that share of the steps has gone."""
        return {}

    def finish(self) -> None:
        """What follows the last step."""

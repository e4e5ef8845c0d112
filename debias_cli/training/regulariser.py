"""A method's own terms of the loss. This module imports no torch, so that --help stays fast."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

    from debias_cli.models.classifier import BatchOutputs
    from debias_cli.training.batches import Batch
    from debias_cli.training.taskset import TaskSet


class Regulariser:
    """Adds terms to the loss. State that must survive a resume is a buffer of the learner."""

    remedy = "Lower --finetune-lr."
    metrics: tuple[str, ...] = ()
    """Terms that are recorded, and are no part of the loss."""

    def __init__(self, learner: Any, task_set: TaskSet) -> None:
        self.learner, self.settings = learner, learner.settings

    def terms(self, outputs: BatchOutputs, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        """Return further terms of the loss by name. `elapsed` is the share of the steps done."""
        return {}

    def finish(self) -> None:
        """Do whatever must follow the last step."""

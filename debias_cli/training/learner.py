"""What one stage trains, and on which loss."""

import numpy as np
import torch
from torch import Tensor, nn

from debias_cli.base.options.settings import Settings
from debias_cli.models.classifier import Classifier
from debias_cli.training.batches import Batch, StoredFeatures
from debias_cli.training.losses import contrastive_loss, pairs
from debias_cli.training.objectives import Objective
from debias_cli.training.taskset import TaskSet

EXAMPLES = 64
"""The most rows that `prepare` runs. They aren't sharded, so a larger batch may not fit."""


class Learner(nn.Module):
    verb: str
    stream: str
    """The name of its batches' random stream."""
    remedy: str
    """What to change when the loss isn't finite."""
    metrics: tuple[str, ...] = ()
    """Terms that are recorded, and are no part of the loss."""
    stored: StoredFeatures | None = None
    """The stored embeddings that it reads in place of images, if any."""

    def __init__(self, classifier: Classifier, task_set: TaskSet, settings: Settings) -> None:
        super().__init__()
        self.classifier, self.settings = classifier.requires_grad_(False), settings
        self.objective = Objective(classifier.task, settings, int(task_set.environments.max()) + 1)
        asked = classifier.task.questions(task_set.bias_labels)  # each is of its row's question
        outputs = np.arange(classifier.layers.width)
        self.unlabelled = classifier.task.multi_label & ~np.isin(outputs, asked)
        """True for a multi-label model's output that no row answers, and which mustn't move."""
        self.found: dict[str, float] = {}
        """Values that it worked out for itself, to be shown beside the settings."""

    def forward(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        """Return the terms of the loss by name. `elapsed` is the share of the steps done."""
        raise NotImplementedError

    def prepare(self, first: Batch) -> None:
        """Do whatever must precede the first step."""

    def optimiser(self) -> torch.optim.Optimizer:
        raise NotImplementedError

    def rate(self, elapsed: float) -> float:
        """Return the share of the full learning rate to use."""
        raise NotImplementedError

    def after_step(self) -> None:
        """Restore whatever the optimiser must not change."""

    def finish(self) -> None:
        """Do whatever must follow the last step."""

    def training_state(self) -> dict[str, Tensor]:
        """Return the tensors that training changes. A network's buffers are frozen in eval mode."""
        parameters = self.named_parameters()
        found = {n: p for n, p in parameters if p.requires_grad or not n.startswith("classifier.")}
        return {n: b for n, b in self.named_buffers() if ".network." not in n} | found

    def task_loss(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        return self.objective(logits, batch.labels, batch.margins, batch.environments)

    def contrast(self, embeddings: Tensor, batch: Batch, beta: float) -> dict[str, Tensor]:
        if not beta:
            return {}
        # Uncentred, the loss falls fastest by giving every image the same embedding.
        centred, given = embeddings - embeddings.mean(dim=0), self.settings
        compared = pairs(
            given.sampling,
            batch.labels,
            batch.groups,
            batch.conflicting,
            batch.rows,
            self.classifier.task,
        )
        return {"contrastive": beta * contrastive_loss(centred, compared, given.temperature)}

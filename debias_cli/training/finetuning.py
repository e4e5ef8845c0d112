"""Training the weights that are left. Those that are zero stay so."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from debias_cli.base.devices import to_device
from debias_cli.base.options.settings import Settings
from debias_cli.base.tensors import rows_of
from debias_cli.models.classifier import Classifier
from debias_cli.training import pairing
from debias_cli.training.batches import Batch
from debias_cli.training.learner import EXAMPLES, Learner
from debias_cli.training.losses import mean_where
from debias_cli.training.pruning.masks import zero_pruned
from debias_cli.training.rates import measured_rate
from debias_cli.training.regulariser import Regulariser
from debias_cli.training.taskset import TaskSet

WARM_UP = 0.1


class FinetuneLearner(Learner):
    verb, stream = "Fine-tuning", "finetune"
    head_speed = 30
    """The head learns this much faster: it stood still while the mask moved what it reads."""

    def __init__(
        self,
        classifier: Classifier,
        task_set: TaskSet,
        settings: Settings,
        regulariser: type[Regulariser] = Regulariser,
        keep: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Prepare to train. If there is no mask to `keep`, the checkpoint's own zeros are kept."""
        super().__init__(classifier, task_set, settings)
        is_taught = self.unlabelled.any() or "words" in settings.mix
        self.teacher = copy.deepcopy(classifier) if is_taught else None
        classifier.requires_grad_(settings.layers != "head")
        classifier.head.requires_grad_(True)
        self.weights = classifier.prunable()
        if keep is None:
            keep = {name: w != 0 for name, w in self.weights.items() if not w.all()}
        self.keep = {name: kept.to(self.weights[name]) for name, kept in keep.items()}
        zero_pruned(self.weights, self.keep)
        self.full_rate = settings.finetune_lr
        self.regulariser, self.remedy = regulariser(self, task_set), regulariser.remedy
        self.metrics += regulariser.metrics

    def prepare(self, first: Batch) -> None:
        if self.full_rate is None:
            self.full_rate = measured_rate(
                self.classifier, rows_of(first.inputs, slice(EXAMPLES)), first.labels[:EXAMPLES]
            )
            self.found["finetune_lr"] = self.full_rate

    def forward(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        outputs = self.classifier(batch.inputs, restyle=batch.restyle)
        logits, terms = outputs.logits, {}
        if self.teacher and (twins := batch.twins):
            with self.teacher.running(self.classifier.mode, self.classifier.processes):
                models = self.classifier, self.teacher
                terms = pairing.terms(logits, batch.labels, twins, *models, elapsed)
        terms = self.task_loss(logits, batch) | terms
        terms |= self.contrast(outputs.embeddings, batch, self.settings.finetune_beta)
        if self.teacher and self.unlabelled.any():
            own, taught = outputs.logits[:, 1::2], self.teacher(batch.inputs).logits[:, 1::2]
            losses = F.binary_cross_entropy_with_logits(own, taught.sigmoid(), reduction="none")
            kept = to_device(own.device, self.unlabelled)
            terms["distillation"] = mean_where(kept, losses.mean(dim=0))
        return terms | self.regulariser.terms(outputs, batch, elapsed)

    def finish(self) -> None:
        self.regulariser.finish()

    def rate(self, elapsed: float) -> float:
        return min(elapsed / WARM_UP, (1 - elapsed) / (1 - WARM_UP))

    def after_step(self) -> None:
        zero_pruned(self.weights, self.keep)

    def optimiser(self) -> torch.optim.Optimizer:
        rate, head = self.full_rate or 0, list(self.classifier.head.parameters())
        body = [p for p in self.classifier.parameters() if all(p is not h for h in head)]
        groups: list[dict[str, Any]] = [{"params": body}]
        groups.append({"params": head, "lr": self.head_speed * rate})
        return torch.optim.AdamW(groups, rate, fused=True)

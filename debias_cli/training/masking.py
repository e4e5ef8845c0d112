"""Learning the mask, with the weights frozen."""

import torch
from torch import Tensor

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.settings import Settings
from debias_cli.base.tensors import rows_of, single
from debias_cli.models.classifier import Classifier
from debias_cli.training.batches import Batch
from debias_cli.training.learner import EXAMPLES, Learner
from debias_cli.training.pruning.channel_mask import ChannelMask, budget_for
from debias_cli.training.pruning.gumbel import GumbelMask
from debias_cli.training.pruning.importance import magnitudes, sensitivities
from debias_cli.training.pruning.masks import Mask, zero_pruned
from debias_cli.training.pruning.patterns import TwoOfFour, Unstructured
from debias_cli.training.taskset import TaskSet

RAMP = 0.5
"""The share of the steps over which sparsity rises. The learning rate falls over the rest."""
ALPHA_IN_ALL = 0.15
"""The default --alpha, times the number of weights."""
CERTAIN = 30.0
"""A mask logit at which a weight is always kept."""


class MaskLearner(Learner):
    verb, stream = "Masking", "mask"
    remedy = "Lower --mask-lr or --beta, or raise --temperature."
    mask: Mask | ChannelMask | GumbelMask

    def __init__(self, classifier: Classifier, task_set: TaskSet, settings: Settings) -> None:
        super().__init__(classifier, task_set, settings)
        self.weights, self.essential = classifier.prunable(), classifier.essential()
        if not self.weights:
            raise DebiasError(
                "No weight can be pruned: each is parametrised in a way that would fill its zeros "
                "in. Remove the parametrisations, or give --mask none."
            )

    def prepare(self, first: Batch) -> None:
        self.after_step()

    @torch.no_grad()
    def after_step(self) -> None:
        for name, logits in zip(self.mask.names, self.mask.logits, strict=False):
            if name in self.essential:
                logits.masked_fill_(self.essential[name], CERTAIN)

    def losses(self, batch: Batch, masked: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, embeddings, _ = self.classifier(batch.inputs, masked, restyle=batch.restyle)
        return self.task_loss(logits, batch) | self.contrast(embeddings, batch, self.settings.beta)

    def rate(self, elapsed: float) -> float:
        return min(1.0, (1 - elapsed) / (1 - RAMP))

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.mask.parameters(), self.settings.mask_lr, fused=True)

    def finish(self) -> None:
        self.keep = self.decide()
        zero_pruned(self.weights, self.keep)

    def decide(self) -> dict[str, Tensor]:
        """Return a mask for each layer that is True for the weights to keep."""
        raise NotImplementedError


class ThresholdLearner(MaskLearner):
    mask: Mask | ChannelMask

    def prepare(self, first: Batch) -> None:
        importance, pattern = self.importance(first), self.settings.pattern
        if pattern == "channels":
            budget = budget_for(
                self.classifier,
                single(first.inputs, "--pattern channels")[0],
                self.settings.sparsity,
            )
            self.mask = ChannelMask(importance, budget)
        elif pattern == "2:4":
            self.mask = Mask(importance, TwoOfFour(self.classifier.transposed()))
        else:
            self.mask = Mask(importance, Unstructured(self.weights.values()))
        self.mask.to(first.labels.device)
        super().prepare(first)

    def importance(self, first: Batch) -> dict[str, Tensor]:
        return magnitudes(self.weights)

    def forward(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        sparsity = self.settings.sparsity * min(1.0, elapsed / RAMP)
        return self.losses(batch, self.mask(self.weights, sparsity))

    def decide(self) -> dict[str, Tensor]:
        return self.mask.decide(self.weights, self.settings.sparsity)


class SensitivityLearner(ThresholdLearner):
    def importance(self, first: Batch) -> dict[str, Tensor]:
        found = sensitivities(self.classifier, rows_of(first.inputs, slice(EXAMPLES)), first.seed)
        return {name: scores.contiguous() for name, scores in found.items()}


class GumbelLearner(MaskLearner):
    remedy = "Lower --mask-lr, --alpha or --beta, or raise --temperature."
    mask: GumbelMask

    def __init__(self, classifier: Classifier, task_set: TaskSet, settings: Settings) -> None:
        super().__init__(classifier, task_set, settings)
        self.mask = GumbelMask(self.weights)
        default = float(f"{ALPHA_IN_ALL / self.mask.size:.2g}")
        self.alpha = self.found["alpha"] = default if settings.alpha is None else settings.alpha

    def forward(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        terms = self.losses(batch, self.mask(self.weights, batch.seed))
        return terms | {"mask_logits": self.alpha * self.mask.total()}

    def optimiser(self) -> torch.optim.Optimizer:
        # In a large network --alpha is near Adam's usual epsilon, which would smother the penalty.
        rate = self.settings.mask_lr
        return torch.optim.Adam(self.mask.parameters(), rate, eps=1e-12, fused=True)

    def decide(self) -> dict[str, Tensor]:
        return self.mask.decide(self.weights)


MASKS: dict[str, type[MaskLearner]] = {
    "threshold": ThresholdLearner,
    "sensitivity": SensitivityLearner,
    "gumbel": GumbelLearner,
}

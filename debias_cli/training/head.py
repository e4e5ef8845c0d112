"""Refitting the head on stored embeddings, with no pass through the network."""

import copy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from debias_cli.errors import DebiasError
from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import as_logits
from debias_cli.options.settings import Settings
from debias_cli.training.batches import Batch
from debias_cli.training.loop import Learner
from debias_cli.training.taskset import TaskSet

LEAST_SPREAD = 0.1
"""Of the mean spread. A feature that hardly varies would otherwise get a huge weight."""


@dataclass(frozen=True)
class LinearHead:
    weight: Tensor
    bias: Tensor | None
    gain: float
    """How much of the head's output reaches the logits: half, where two heads are averaged."""

    @classmethod
    @torch.no_grad()
    def of(cls, classifier: Classifier, examples: Tensor) -> "LinearHead":
        """Moves a copy's head at random, to see that the logits follow the embeddings."""
        weight = classifier.head.get_parameter("weight").detach().flatten(1).clone()
        before, moved = classifier(examples), copy.deepcopy(classifier)
        step = torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
        move(moved, step, torch.zeros(len(step)))
        change = moved(examples).logits - before.logits
        if before.embeddings.shape[1] == weight.shape[1]:
            expected = as_logits(before.embeddings @ step.T)
            if expected.shape == change.shape:
                gain = float((change * expected).sum() / expected.square().sum())
                if (change - gain * expected).norm() < 0.01 * change.norm():
                    bias = getattr(classifier.head, "bias", None)
                    return cls(weight, None if bias is None else bias.clone(), round(gain, 4))
        raise DebiasError(
            "dfr and afr need logits that are a linear function of the stored embeddings, and "
            "this model's aren't. Embed without --feature-layer if you gave it, or else train "
            "the last layer on the images: --method probe --mask none --layers head"
        )


@torch.no_grad()
def move(classifier: Classifier, weight: Tensor, bias: Tensor) -> None:
    """Add these to the head's."""
    for name, parameter in classifier.head.named_parameters(recurse=False):
        change = {"weight": weight, "bias": bias}.get(name)
        if change is not None:
            parameter.add_(change.view(parameter.shape).to(parameter))


class HeadLearner(Learner):
    """A sample's input is its embedding and then its logits, as the checkpoint gave them.

    The parameters act on standardised features, so that one learning rate suits any network.
    """

    remedy = "Lower --finetune-lr."
    afresh = False
    """Whether it starts from zero, rather than from the checkpoint's head."""
    centre: Tensor
    spread: Tensor
    old_weight: Tensor
    old_bias: Tensor

    def __init__(self, head: LinearHead, stored: Tensor, task: TaskSet, settings: Settings) -> None:
        super().__init__(task, settings)
        features, self.gain = stored[:, : head.weight.shape[1]], head.gain
        spread, centre = torch.std_mean(features, dim=0, correction=0)
        spread = spread.clamp(min=LEAST_SPREAD * float(spread.mean()) or 1)
        bias = torch.zeros(len(head.weight)) if head.bias is None else head.bias
        self.register_buffer("centre", torch.zeros_like(centre) if head.bias is None else centre)
        self.register_buffer("spread", spread)
        self.register_buffer("old_weight", head.weight)
        self.register_buffer("old_bias", bias)
        start = 0 if self.afresh else 1
        self.weight = nn.Parameter(start * head.weight * spread)
        self.bias = nn.Parameter(start * (bias + head.weight @ self.centre), head.bias is not None)

    def change(self) -> tuple[Tensor, Tensor]:
        """What to add to the checkpoint's weight and bias."""
        weight = self.weight / self.spread
        return weight - self.old_weight, self.bias - weight @ self.centre - self.old_bias

    def logits(self, stored: Tensor) -> Tensor:
        features, old = stored.tensor_split([len(self.spread)], dim=1)
        return old + self.gain * as_logits(F.linear(features, *self.change()))

    def penalty(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def forward(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        return self.task_loss(self.logits(batch.inputs), batch) | self.penalty()

    def rate(self, elapsed: float) -> float:
        return 1 - elapsed

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.settings.finetune_lr or 0)

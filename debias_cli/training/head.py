"""Refitting the head on stored embeddings, with no pass through the network."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from debias_cli.base import tensors
from debias_cli.base.devices import to_device
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.settings import Settings
from debias_cli.base.tensors import Tensors
from debias_cli.models.classifier import BatchOutputs, Classifier
from debias_cli.models.layers import as_logits
from debias_cli.training.batches import Batch, StoredFeatures
from debias_cli.training.learner import Learner
from debias_cli.training.regulariser import Regulariser
from debias_cli.training.taskset import TaskSet

LEAST_SPREAD = 0.1
"""The floor on a feature's spread, as a share of the mean spread. A feature that hardly varies
would otherwise get a huge weight."""
ON_IMAGES = "else train the last layer on the examples: --method probe --mask none --layers head"


@dataclass(frozen=True)
class LinearHead:
    weight: Tensor
    bias: Tensor | None
    gain: float
    """How much of the head's output reaches the logits: half, where two heads are averaged."""

    @classmethod
    @torch.no_grad()
    def of(cls, classifier: Classifier, examples: Tensors) -> "LinearHead":
        """Read the head, after checking on a copy that the logits are linear in the embeddings."""
        if "weight" not in dict(classifier.head.named_parameters(recurse=False)):
            raise DebiasError(
                "head, dfr and afr can't refit a head that is under weight norm or another "
                f"parametrisation. Remove that, or {ON_IMAGES}"
            )
        weight = classifier.head.get_parameter("weight").detach().flatten(1).clone()
        before, moved = classifier(examples), copy.deepcopy(classifier)
        step = torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
        move(moved, step, torch.zeros(len(step)))
        change = moved(examples).logits - before.logits
        if before.embeddings.shape[1] == weight.shape[1]:
            expected = as_logits(
                before.embeddings @ step.T, multi_label=classifier.task.multi_label
            )
            if expected.shape == change.shape:
                gain = float((change * expected).sum() / expected.square().sum())
                if (change - gain * expected).norm() < 0.01 * change.norm():
                    bias = getattr(classifier.head, "bias", None)
                    return cls(weight, None if bias is None else bias.clone(), round(gain, 4))
        raise DebiasError(
            "head, dfr and afr need logits that are a linear function of the stored embeddings, "
            "and this model's aren't. Embed without --feature-layer if you gave it, or "
            f"{ON_IMAGES}"
        )

    def move_logits(self, classifier: Classifier, weight: np.ndarray, bias: np.ndarray) -> None:
        """Change the head so that the logits gain `weight` times the embedding, plus `bias`."""
        changes = torch.from_numpy(weight), torch.from_numpy(bias)
        if len(self.weight) < len(weight):  # each output is the logit of yes against no
            changes = changes[0][1::2] - changes[0][::2], changes[1][1::2] - changes[1][::2]
        move(classifier, *(each / self.gain for each in changes))


@torch.no_grad()
def move(classifier: Classifier, weight: Tensor, bias: Tensor) -> None:
    """Add `weight` and `bias` to the parameters of the head."""
    for name, parameter in classifier.head.named_parameters(recurse=False):
        change = {"weight": weight, "bias": bias}.get(name)
        if change is not None:
            parameter.add_(change.view(parameter.shape).to(parameter))


class HeadLearner(Learner):
    """Trains only the head, on stored embeddings, starting from the checkpoint's head.

    The parameters act on standardised features, so that one learning rate suits any network.
    """

    verb, stream = "Fitting", "refit"
    afresh = False
    stored: StoredFeatures
    centre: Tensor
    spread: Tensor
    old_weight: Tensor
    old_bias: Tensor

    def __init__(
        self,
        classifier: Classifier,
        task_set: TaskSet,
        settings: Settings,
        regulariser: type[Regulariser],
        head: LinearHead,
        stored: StoredFeatures,
    ) -> None:
        super().__init__(classifier, task_set, settings)
        self.stored, self.gain, self.width = stored, head.gain, head.weight.shape[1]
        features = torch.from_numpy(self.features(task_set.rows))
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
        self.regulariser, self.remedy = regulariser(self, task_set), regulariser.remedy
        self.metrics += regulariser.metrics

    def features(self, rows: np.ndarray) -> np.ndarray:
        return self.stored.of(rows)[:, : self.width]

    def change(self) -> tuple[Tensor, Tensor]:
        """Return what to add to the checkpoint's weight and bias."""
        weight = self.weight / self.spread
        weight, bias = weight - self.old_weight, self.bias - weight @ self.centre - self.old_bias
        if not self.unlabelled.any():
            return weight, bias
        moves = to_device(weight.device, ~self.unlabelled)
        return weight * moves[:, None], bias * moves

    def logits(self, stored: Tensor) -> Tensor:
        features, old = stored.tensor_split([len(self.spread)], dim=1)
        change = F.linear(features, *self.change())
        return old + self.gain * as_logits(change, multi_label=self.classifier.task.multi_label)

    @torch.no_grad()
    def score(self, rows: np.ndarray) -> np.ndarray:
        return self.logits(to_device(self.weight.device, self.stored.of(rows))).cpu().numpy()

    def forward(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        features = tensors.first(batch.inputs)
        outputs = BatchOutputs(self.logits(features), features[:, : len(self.spread)])
        terms = self.task_loss(outputs.logits, batch)
        return terms | self.regulariser.terms(outputs, batch, elapsed)

    def finish(self) -> None:
        move(self.classifier, *self.change())
        self.regulariser.finish()

    def rate(self, elapsed: float) -> float:
        return 1 - elapsed

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam([self.weight, self.bias], self.settings.finetune_lr or 0)


class FreshHeadLearner(HeadLearner):
    """Trains a head that starts from zero."""

    afresh = True

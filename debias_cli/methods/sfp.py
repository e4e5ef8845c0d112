"""SFP: Wang, Guo, Guo, Zhang and Zhang, "Exploring Optimal Substructure for Out-of-distribution
Generalization via Feature-targeted Model Pruning".

Samples with a low loss are taken to follow the shortcut. Their last features are penalised while
the weights train, and the weakest directions of those features are then trimmed from the head.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from debias_cli.methods.method import ON_IMAGES, Method
from debias_cli.models.classifier import Classifier, Outputs
from debias_cli.options.settings import Settings
from debias_cli.pruning.features import feature_penalty, trimming, under_threshold
from debias_cli.training.batches import Batch
from debias_cli.training.finetuning import FinetuneLearner
from debias_cli.training.losses import cross_entropy, mean_where
from debias_cli.training.taskset import TaskSet, as_it_is

LAST_STEPS = 0.25
"""The share of the steps whose features decide the trimming. By then the weights move little."""


class SfpLearner(FinetuneLearner):
    remedy = "Lower --finetune-lr or --eta."
    watched = ("under_share", "under_loss", "over_loss")
    last_mean: Tensor
    gram: Tensor

    def __init__(
        self,
        classifier: Classifier,
        keep: Mapping[str, Tensor] | None,
        task: TaskSet,
        settings: Settings,
    ) -> None:
        super().__init__(classifier, keep, task, settings)
        # Only the head's own input can be trimmed by a change to the head.
        classifier.layers = replace(classifier.layers, features=None)
        given = settings.minority_share
        self.minority_share = min(0.5, float(task.hard.mean())) if given is None else given
        self.found["minority_share"] = round(self.minority_share, 4)
        width = classifier.head.get_parameter("weight").shape[1]
        self.register_buffer("last_mean", torch.tensor(torch.nan))
        self.register_buffer("gram", torch.zeros(width, width))

    def extra_terms(self, outputs: Outputs, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        losses = cross_entropy(outputs.logits.detach(), batch.labels, batch.margins)
        last_mean = torch.where(self.last_mean.isnan(), losses.mean(), self.last_mean)
        under = under_threshold(losses, last_mean, self.minority_share)
        self.last_mean = losses.mean()
        if 1 - elapsed < max(LAST_STEPS, 1 / self.settings.finetune_steps):
            features = outputs.embeddings.detach() * under[:, None]
            self.gram += features.T @ features
        return {
            "features": self.settings.eta * feature_penalty(outputs.embeddings, under),
            "under_share": under.float().mean(),
            "under_loss": mean_where(under, losses),
            "over_loss": mean_where(~under, losses),
        }

    @torch.no_grad()
    def finish(self) -> None:
        if self.settings.trim and self.gram.any():
            weight = self.classifier.head.get_parameter("weight")
            projection = trimming(self.gram, self.settings.trim, self.classifier.layers.classes)
            weight.copy_(torch.einsum("oi...,ij->oj...", weight, projection))
            self.found["directions_kept"] = round(float(projection.trace()))


SFP = Method(
    name="sfp",
    summary="It shrank and trimmed the features of the rows with a low loss, as in SFP.",
    taskset=lambda found, *_: as_it_is(found),
    options=("eta", "minority_share", "trim", *ON_IMAGES),
    defaults={"finetune_steps": 400, "augment": "none"},
    learner=SfpLearner,
)

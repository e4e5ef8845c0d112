"""SFP: Wang, Guo, Guo, Zhang and Zhang, "Exploring Optimal Substructure for Out-of-distribution
Generalization via Feature-targeted Model Pruning".

Samples with a low loss are taken to follow the shortcut. Their last features are penalised while
the weights train, and the weakest directions of those features are then trimmed from the head.
It prunes directions and not weights, so it makes no zeros.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from debias_cli.base.options.declaration import FINETUNE, option
from debias_cli.base.options.settings import OnImages, Settings, head_only
from debias_cli.training.methods.method import Chart, Method
from debias_cli.training.regulariser import Regulariser

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from torch import Tensor

    from debias_cli.models.classifier import BatchOutputs
    from debias_cli.training.batches import Batch
    from debias_cli.training.finetuning import FinetuneLearner
    from debias_cli.training.taskset import TaskSet

LAST_STEPS = 0.25
"""The share of the steps whose features decide the trimming. By then the weights move little."""
CHART_POINTS = 50


class SfpSettings(Settings):
    eta: float = option(
        0.03,
        "sfp: the weight of the penalty on features. From about 0.3 it can cost accuracy.",
        FINETUNE,
        0,
        unless=head_only,
    )
    minority_share: float | None = option(
        None,
        "sfp: the fraction of the training examples that break the shortcut.",
        FINETUNE,
        0,
        0.5,
        shown="estimated",
    )
    trim: float = option(
        0.001,
        "sfp: the fraction of the features' squared singular values to trim away.",
        FINETUNE,
        0,
        0.99,
    )


class FeaturePruning(Regulariser):
    """SFP's penalty and trimming, with choices for what the paper and its code leave open.

    The penalty (Eq. 16) is the mean absolute value of the head's input. The paper's bound on its
    weight needs the shortcut's features, which are unknown, so --eta is a constant. The minority's
    share is estimated as the probe's error rate. Trimming happens once, after the last step, and is
    multiplied into the head's weights so that the export needs no extra module.
    """

    remedy = "Lower --finetune-lr or --eta."
    metrics = ("under_share", "under_loss", "over_loss")

    def __init__(self, learner: FinetuneLearner, task_set: TaskSet) -> None:
        super().__init__(learner, task_set)
        classifier, given = learner.classifier, self.settings.minority_share
        # Only the head's own input can be trimmed by a change to the head.
        classifier.layers = replace(classifier.layers, features=None)
        self.share = min(0.5, float(task_set.conflicting.mean())) if given is None else given
        learner.found["minority_share"] = round(self.share, 4)
        self.weight = classifier.head.get_parameter("weight").detach()
        learner.register_buffer("last_mean", self.weight.new_tensor(float("nan")))
        learner.register_buffer("gram", self.weight.new_zeros([self.weight.shape[1]] * 2))

    def terms(self, outputs: BatchOutputs, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        from debias_cli.training.losses import mean_where

        state, embeddings = self.learner, outputs.embeddings
        losses = state.classifier.task.losses(outputs.logits.detach(), batch.labels, batch.margins)
        last_mean = losses.mean().where(state.last_mean.isnan(), state.last_mean)
        under, state.last_mean = under_threshold(losses, last_mean, self.share), losses.mean()
        if 1 - elapsed < max(LAST_STEPS, 1 / self.settings.finetune_steps):
            features = embeddings.detach() * under[:, None]
            state.gram += features.T @ features
        return {
            "features": self.settings.eta
            * mean_where(under, embeddings.abs().mean(dim=1)),  # Eq. 16
            "under_share": under.float().mean(),
            "under_loss": mean_where(under, losses),
            "over_loss": mean_where(~under, losses),
        }

    def finish(self) -> None:
        import torch

        gram, classes = self.learner.gram, self.learner.classifier.layers.classes
        if self.settings.trim and gram.any():
            projection = trimming(gram, self.settings.trim, classes)
            self.weight.copy_(torch.einsum("oi...,ij->oj...", self.weight, projection))
            self.learner.found["directions_kept"] = round(float(projection.trace()))


def under_threshold(losses: Tensor, last_mean: Tensor, minority_share: float) -> Tensor:
    """Algorithm 1, line 10. With shares that sum to 1, lines 7 and 8 cancel to this threshold."""
    return losses - last_mean < minority_share * (losses.max() - losses.min())


def trimming(gram: Tensor, share: float, fewest: int) -> Tensor:
    """Eq. 14: the projection that drops the features' smallest singular values.

    `gram` is FᵀF for the features F. The squares of those dropped make up at most `share` of all
    the squares, and at least `fewest` directions are kept.
    """
    import torch

    squares, directions = torch.linalg.eigh(gram.cpu().double())  # smallest first
    small = int((squares.clamp(min=0).cumsum(dim=0) <= share * squares.sum()).sum())
    kept = directions[:, max(0, min(small, len(squares) - fewest)) :]
    return (kept @ kept.T).to(gram)


def draw_threshold(history: pd.DataFrame, axes: Axes) -> None:
    """The paper's Figure 3."""
    bins = history.index // -(-len(history) // CHART_POINTS)
    for side, share in {
        "over": 1 - history["under_share"],
        "under": history["under_share"],
    }.items():
        totals = history[["step"]].assign(share=share, loss=share * history[f"{side}_loss"])
        means = totals.groupby(bins).mean().query("share > 0")
        label = f"{side} the threshold: {share.mean():.0%} of samples"
        axes.plot(means["step"], means["loss"] / means["share"], label=label)
    axes.set(xlabel="step", ylabel="cross-entropy", xlim=(0, len(history)), ylim=(0, None))
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1))


METHOD = Method(
    name="sfp",
    summary="It shrank and trimmed the features of the rows with a low loss, as in SFP.",
    takes=(OnImages,),
    schema=SfpSettings,
    defaults={"finetune_steps": 400, "augment": "none"},
    regulariser=FeaturePruning,
    chart=Chart("The loss under and over the threshold", draw_threshold),
)

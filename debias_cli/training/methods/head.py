"""A repair of the head alone, on the stored embeddings of the training rows.

It suits a model that wasn't trained on those rows, such as a zero-shot one. The embeddings of rows
that a network has memorised separate the classes whatever the head does, and so teach it little.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from debias_cli.base.options.settings import Selecting, Steering
from debias_cli.training.methods.method import Method, group_balanced
from debias_cli.training.regulariser import Regulariser

if TYPE_CHECKING:
    from torch import Tensor

PULL = 0.1
"""The penalty on moving the head, in the units of standardised features."""


class Pull(Regulariser):
    def terms(self, *_: object) -> dict[str, Tensor]:
        weight, _bias = self.learner.change()
        return {"anchor": PULL * (weight * self.learner.spread).square().sum()}


METHOD = Method(
    name="head",
    summary="It trained only the last layer, most of all on the rows that break the shortcut.",
    takes=(Selecting, Steering),
    defaults={"finetune_steps": 300, "finetune_lr": 0.01},
    sampler=group_balanced,
    learner="head",
    regulariser=Pull,
    balances=True,
)

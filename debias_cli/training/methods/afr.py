"""AFR: Qiu, Potapczynski, Izmailov and Wilson, "Simple and Fast Group Robustness by Automatic
Feature Reweighting", arXiv:2306.11074.

It refits the last layer, with more weight on the images that the checkpoint fits badly. It learns
from the validation split, because the checkpoint was trained with no part of its data set aside.
The paper tunes --gamma and --anchor on group labels, and here they have fixed defaults.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from debias_cli.base.options.declaration import FINETUNE, TASKSET, option
from debias_cli.base.options.settings import Settings
from debias_cli.training.methods.method import Method
from debias_cli.training.regulariser import Regulariser

if TYPE_CHECKING:
    from torch import Tensor

    from debias_cli.data.groups.groups import Groups
    from debias_cli.training.taskset import TaskSet


class AfrSettings(Settings):
    gamma: float = option(
        2.0, "afr: how strongly badly fitted examples are upweighted.", TASKSET, 0, 100
    )
    anchor: float = option(
        0.01, "afr: the penalty on moving the last layer away from the checkpoint's.", FINETUNE, 0
    )


class Anchor(Regulariser):
    def terms(self, *_: object) -> dict[str, Tensor]:
        weight, bias = self.learner.change()
        return {"anchor": self.settings.anchor * (weight.square().sum() + bias.square().sum())}


def sampler(groups: Groups, settings: AfrSettings, _: object) -> TaskSet:
    import numpy as np

    from debias_cli.training.taskset import TaskSet

    assert groups.alignment is not None, "the checkpoint's errors are graded"
    sizes = np.bincount(groups.labels)[groups.labels]
    return TaskSet.of(groups, np.exp(-settings.gamma * groups.alignment.astype(float)) / sizes)


METHOD = Method(
    name="afr",
    summary="It refitted the last layer on validation rows that were fitted badly, as in AFR.",
    schema=AfrSettings,
    defaults={"group_source": "errors", "finetune_steps": 300, "finetune_lr": 0.03},
    sampler=sampler,
    learner="head",
    regulariser=Anchor,
)

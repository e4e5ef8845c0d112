"""AFR: Qiu, Potapczynski, Izmailov and Wilson, "Simple and Fast Group Robustness by Automatic
Feature Reweighting", arXiv:2306.11074."""

import numpy as np
from torch import Tensor

from debias_cli.groups.signals import Signals, by_errors
from debias_cli.methods.method import Method
from debias_cli.options.settings import Settings
from debias_cli.training.head import HeadLearner
from debias_cli.training.taskset import TaskSet


class AnchoredHead(HeadLearner):
    def penalty(self) -> dict[str, Tensor]:
        weight, bias = self.change()
        return {"anchor": self.settings.anchor * (weight.square().sum() + bias.square().sum())}


def _taskset(found: Signals, settings: Settings, _: np.random.Generator) -> TaskSet:
    assert found.fit, "the taskset stage always gives it"
    sizes = np.bincount(found.labels)[found.labels]
    weights = np.exp(-settings.gamma * found.fit.probability.astype(np.float64)) / sizes
    return TaskSet.of(found, by_errors(found), weights)


AFR = Method(
    name="afr",
    summary="It refitted the last layer on validation rows that were fitted badly, as in AFR.",
    taskset=_taskset,
    options=("gamma", "anchor"),
    defaults={"finetune_steps": 300, "finetune_lr": 0.03},
    head=AnchoredHead,
)

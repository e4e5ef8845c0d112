"""DFR: Kirichenko, Izmailov and Wilson, "Last Layer Re-Training is Sufficient for Robustness to
Spurious Correlations", arXiv:2204.02937.

The authors average heads fitted on balanced subsamples. One head on balanced draws sees the same.
"""

import numpy as np
from torch import Tensor

from debias_cli.groups.signals import Signals, by_probe, by_truth, cells_of
from debias_cli.methods.method import Method
from debias_cli.options.settings import Settings
from debias_cli.training.head import HeadLearner
from debias_cli.training.taskset import TaskSet, evenly


class SparseHead(HeadLearner):
    afresh = True

    def penalty(self) -> dict[str, Tensor]:
        return {"l1": self.settings.l1 * self.weight.abs().sum()}


def _taskset(found: Signals, settings: Settings, _: np.random.Generator) -> TaskSet:
    labels = found.labels
    if found.values is None:
        return TaskSet.of(found, by_probe(found), evenly(labels, labels))
    return TaskSet.of(found, by_truth(found), evenly(labels, cells_of(labels, found.values)))


DFR = Method(
    name="dfr",
    summary="It refitted the last layer on balanced validation rows, as in DFR.",
    taskset=_taskset,
    options=("l1",),
    defaults={"finetune_steps": 300, "finetune_lr": 0.03},
    head=SparseHead,
    reads_groups=True,
)

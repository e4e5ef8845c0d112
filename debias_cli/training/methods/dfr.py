"""DFR: Kirichenko, Izmailov and Wilson, "Last Layer Re-Training is Sufficient for Robustness to
Spurious Correlations", arXiv:2204.02937.

It fits a new last layer on the validation split, balanced by class and by any --group. The authors
average several layers fitted on balanced subsamples, and this fits one on balanced batches.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from debias_cli.base.options.declaration import FINETUNE, option
from debias_cli.base.options.settings import Settings, Steering
from debias_cli.training.methods.method import Method
from debias_cli.training.regulariser import Regulariser

if TYPE_CHECKING:
    from torch import Tensor

    from debias_cli.data.groups.groups import Groups
    from debias_cli.training.taskset import TaskSet


class DfrSettings(Settings):
    l1: float = option(
        0.0001, "dfr: the L1 penalty on the last layer. It isn't tuned on your data.", FINETUNE, 0
    )


class Lasso(Regulariser):
    def terms(self, *_: object) -> dict[str, Tensor]:
        return {"l1": self.settings.l1 * self.learner.weight.abs().sum()}


def sampler(groups: Groups, *_: object) -> TaskSet:
    """Balanced over true or named groups, or else over classes."""
    from debias_cli.training.taskset import TaskSet, evenly

    cells = groups.cells if groups.columns or groups.named else groups.labels
    return TaskSet.of(groups, evenly(groups.labels, cells))


METHOD = Method(
    name="dfr",
    summary="It refitted the last layer on balanced validation rows, as in DFR.",
    takes=(Steering,),
    schema=DfrSettings,
    defaults={"finetune_steps": 300, "finetune_lr": 0.03},
    sampler=sampler,
    learner="fresh head",
    regulariser=Lasso,
    reads_groups=True,
)

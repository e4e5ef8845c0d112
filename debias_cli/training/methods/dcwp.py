"""DCWP: Park, Lee, Lee and Ye, "Training Debiased Subnetworks with Contrastive Weight Pruning",
arXiv:2210.05247.

The paper finds the hard cases with a second model that is trained to be biased. Here the
checkpoint is that model.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from debias_cli.base.options.declaration import TASKSET, option
from debias_cli.base.options.settings import (
    Contrast,
    GroupSource,
    Masking,
    OnImages,
    Settings,
    Steering,
)
from debias_cli.training.methods.method import Method

if TYPE_CHECKING:
    from debias_cli.data.groups.groups import Groups
    from debias_cli.training.taskset import TaskSet

HARD_ODDS = 0.5
"""A third of each class's draws, which is near what the authors' weights give on their data."""
MOST_UPWEIGHT = 10
"""A well-fitted checkpoint's few errors are often merely odd, and more weight overfits them."""


class DcwpSettings(Settings):
    upweight: float | None = option(
        None,
        "dcwp: how many times more often an example that the checkpoint gets wrong is drawn.",
        TASKSET,
        1,
        10**6,
        shown="up to 10",
    )


def sampler(groups: Groups, settings: DcwpSettings, _: object) -> TaskSet:
    import numpy as np

    from debias_cli.training.taskset import TaskSet, equalised

    hard, labels = groups.conflicting, groups.labels
    for_a_third = HARD_ODDS * np.bincount(labels, ~hard) / np.bincount(labels, hard).clip(min=1)
    upweight = settings.upweight or for_a_third.clip(1, MOST_UPWEIGHT)[labels]
    # The paper's classes are even. Otherwise a large class's hard cases would outvote a rare class.
    return TaskSet.of(groups, equalised(labels, np.where(hard, upweight, 1.0)))


METHOD = Method(
    name="dcwp",
    summary="It drew hard cases more often and aligned them with their class, as in DCWP.",
    takes=(Masking, Contrast, GroupSource, OnImages, Steering),
    schema=DcwpSettings,
    sampler=sampler,
    defaults={
        "group_source": "errors",
        "sampling": "dcwp",
        "beta": 0.05,
        "finetune_beta": 0.05,
        "temperature": 0.07,
        "mask_lr": 0.05,
        "finetune_steps": 100,
        "finetune_lr": 3e-4,
    },
    reads_groups=True,
)

"""DCWP: Park, Lee, Lee and Ye, "Training Debiased Subnetworks with Contrastive Weight Pruning",
arXiv:2210.05247.

The paper finds the hard cases with a second model that is trained to be biased. Here the
checkpoint is that model.
"""

import numpy as np

from debias_cli.groups.signals import SOURCES, Signals
from debias_cli.methods.method import CONTRAST, DIVIDING, MASKING, ON_IMAGES, Method
from debias_cli.options.settings import Settings
from debias_cli.training.taskset import TaskSet

HARD_ODDS = 0.5
"""A third of the draws, which is near what the authors' weights give on their data."""
MOST_UPWEIGHT = 10
"""A well-fitted checkpoint's few errors are often merely odd, and more weight overfits them."""


def _taskset(found: Signals, settings: Settings, _: np.random.Generator) -> TaskSet:
    division = SOURCES[settings.group_source](found)
    hard = division.hard
    for_a_third = HARD_ODDS * (~hard).sum() / max(1, hard.sum())
    upweight = settings.upweight or np.clip(for_a_third, 1, MOST_UPWEIGHT)
    return TaskSet.of(found, division, np.where(hard, upweight, 1.0))


DCWP = Method(
    name="dcwp",
    summary="It drew hard cases more often and aligned them with their class, as in DCWP.",
    taskset=_taskset,
    options=("upweight", *MASKING, *CONTRAST, *DIVIDING, *ON_IMAGES),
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

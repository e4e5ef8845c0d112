"""PruSC: Le, Schlötterer and Seifert, "Out of Spuriousity", arXiv:2407.14974."""

import numpy as np

from debias_cli.groups.signals import SOURCES, Signals
from debias_cli.methods.method import CONTRAST, DIVIDING, MASKING, ON_IMAGES, Method
from debias_cli.options.settings import Settings
from debias_cli.training.taskset import TaskSet, from_clusters, spread


def _taskset(found: Signals, settings: Settings, rng: np.random.Generator) -> TaskSet:
    division = SOURCES[settings.group_source](found)
    tenth = from_clusters(found, rng, None if settings.group_source == "clusters" else division)
    return tenth if settings.task_set == "tenth" else spread(tenth, found, division)


PRUSC = Method(
    name="prusc",
    summary="It trained on hard cases and even draws from clusters, as in PruSC.",
    taskset=_taskset,
    options=("task_set", *MASKING, *CONTRAST, *DIVIDING, *ON_IMAGES),
    defaults={"mask_lr": 0.05, "finetune_steps": 100, "finetune_lr": 3e-4},
    reads_groups=True,
)

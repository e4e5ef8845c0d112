"""PruSC: Le, Schlötterer and Seifert, "Out of Spuriousity", arXiv:2407.14974.

It clusters the embeddings, and oversamples the images that lie in a cluster which another class
dominates. It then learns a pruning mask with a contrastive loss, and fine-tunes what is left.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from debias_cli.base.options.declaration import TASKSET, option
from debias_cli.base.options.settings import (
    Contrast,
    GroupSource,
    Masking,
    OnImages,
    Settings,
    Shifting,
    Steering,
)
from debias_cli.training.methods.method import Method

if TYPE_CHECKING:
    from numpy.random import Generator

    from debias_cli.data.groups.groups import Groups
    from debias_cli.training.taskset import TaskSet

TASK_SHARE, FEWEST_PER_CLASS = 0.1, 32


class PruscSettings(Settings):
    """The paper's ablations are options of this method.

    In its Table 5, settings 1 to 7 are: --finetune-beta 1; the defaults; --beta 0; --finetune-steps
    0; --mask none --finetune-beta 1; --mask none; and --mask none --layers head. Table 6 varies
    --sampling, Table 10 varies --group-source, and Figure 4 varies --k and --sparsity.
    """

    task_set: Literal["all", "tenth"] = option(
        "all",
        "prusc: whether to sample from all the training examples, or from a fixed tenth of them.",
        TASKSET,
    )


def sampler(groups: Groups, settings: PruscSettings, rng: Generator) -> TaskSet:
    """The paper's set has, for each class, all hard cases, then equal draws from its clusters.

    It holds a tenth of the data, or more where the hard cases or small classes need that. What a
    cluster is too small to give comes from the class's other clusters. Where another source stands
    in for k-means, a class's groups are drawn evenly too.
    """
    import numpy as np

    from debias_cli.data.groups.groups import cells_of
    from debias_cli.data.manifest import rank_within
    from debias_cli.training.taskset import TaskSet, evenly

    labels, hard, clustered = groups.labels, groups.conflicting, settings.group_source == "clusters"
    per_class = max(
        math.ceil(TASK_SHARE * len(labels) / len(np.unique(labels))),
        np.bincount(labels[hard]).max(initial=0) * (1 if clustered else 2),
        FEWEST_PER_CLASS,
    )
    cells = cells_of(labels, groups.values)
    turn = np.where(hard, -1, rank_within(cells, rng))
    chosen = rank_within(labels, rng, priority=turn) < per_class
    weights = evenly(labels[chosen], (labels if clustered else cells)[chosen])
    if settings.task_set == "tenth":
        return replace(TaskSet.of(groups).where(chosen), weights=weights)
    # Every row, in those proportions: a tenth of a small data set is soon memorised, and the mask
    # then prunes what the rest needs.
    sizes = np.bincount(cells)
    shares = np.bincount(cells[chosen], weights, len(sizes))
    return TaskSet.of(groups, (shares / sizes)[cells]).where(shares[cells] > 0)


METHOD = Method(
    name="prusc",
    summary="It trained on hard cases and even draws from clusters, as in PruSC.",
    takes=(Masking, Contrast, GroupSource, OnImages, Shifting, Steering),
    schema=PruscSettings,
    defaults={
        "group_source": "clusters",
        "mask": "sensitivity",
        "steps": 100,
        "mask_lr": 0.05,
        "beta": 3.0,
        "temperature": 0.1,
        "class_shift": "even",
        "finetune_steps": 40,
        "finetune_lr": 3e-4,
    },
    sampler=sampler,
    reads_groups=True,
)

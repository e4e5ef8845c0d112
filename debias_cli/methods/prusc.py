"""PruSC: Le, Schlötterer and Seifert, "Out of Spuriousity", arXiv:2407.14974."""

import numpy as np

from debias_cli.discovery.findings import SOURCES, Findings
from debias_cli.discovery.taskset import TaskSet, from_clusters
from debias_cli.methods.method import CONTRAST, DIVIDING, MASKING, ON_IMAGES, Method
from debias_cli.settings import Settings


def _taskset(found: Findings, settings: Settings, rng: np.random.Generator) -> TaskSet:
    source = settings.group_source
    return from_clusters(found, rng, None if source == "clusters" else SOURCES[source](found))


PRUSC = Method(
    name="prusc",
    summary="It trained on a small balanced set of hard cases, as in PruSC (arXiv:2407.14974).",
    taskset=_taskset,
    options=(*MASKING, *CONTRAST, *DIVIDING, *ON_IMAGES),
    defaults={"mask_lr": 0.05},
    reads_groups=True,
)

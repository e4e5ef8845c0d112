"""PruSC's mask, on groups from a shallow probe.

A well-fitted model's last embeddings cluster by class, which leaves PruSC few hard cases. The
probe finds rows that break the shortcut even when the checkpoint gets every one of them right.
"""

from debias_cli.groups.signals import SOURCES
from debias_cli.methods.method import CONTRAST, MASKING, ON_IMAGES, Method
from debias_cli.training.taskset import from_probe

PROBE = Method(
    name="probe",
    summary="It trained on the rows that seem to break the shortcut as often as on the others.",
    taskset=lambda found, given, rng: from_probe(found, rng, SOURCES[given.group_source](found)),
    options=(*MASKING, *CONTRAST, *ON_IMAGES),
    defaults={"group_source": "probe"},
    reads_groups=True,
)

"""PruSC's mask, on groups from a shallow probe.

A well-fitted model's last embeddings cluster by class, which leaves PruSC few hard cases. The
probe finds rows that break the shortcut even when the checkpoint gets every one of them right.
"""

from debias_cli.discovery.findings import SOURCES
from debias_cli.discovery.taskset import from_probe
from debias_cli.methods.method import CONTRAST, MASKING, ON_IMAGES, Method

PROBE = Method(
    name="probe",
    summary="It trained on the rows that seem to break the shortcut as often as on the others.",
    taskset=lambda found, given, rng: from_probe(found, rng, SOURCES[given.group_source](found)),
    options=(*MASKING, *CONTRAST, *ON_IMAGES),
    defaults={"group_source": "probe"},
    reads_groups=True,
)

"""PruSC's mask, on groups from a shallow probe.

A well-fitted model's last embeddings cluster by class, which leaves PruSC few hard cases. The
probe finds rows that break the shortcut even when the checkpoint gets every one of them right.
"""

from debias_cli.discovery.taskset import from_probe
from debias_cli.methods.method import Method

PROBE = Method(
    name="probe",
    summary="Groups came from where a linear probe on an early layer is right and wrong.",
    taskset=from_probe,
)

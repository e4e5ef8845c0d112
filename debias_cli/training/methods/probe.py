"""PruSC's mask, on groups from a shallow probe.

A well-fitted model's last embeddings cluster by class, which leaves PruSC few hard cases. The
probe finds rows that break the shortcut even when the checkpoint gets every one of them right.
"""

from debias_cli.base.options.settings import Contrast, Masking, OnImages, Steering
from debias_cli.training.methods.method import Method, group_balanced

METHOD = Method(
    name="probe",
    summary="It trained on the rows that seem to break the shortcut as often as on the others.",
    takes=(Masking, Contrast, OnImages, Steering),
    sampler=group_balanced,
    reads_groups=True,
)

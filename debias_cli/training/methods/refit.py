"""A method that prunes, adjusts the last layer to even out the groups, and trains nothing."""

from debias_cli.base.options.settings import Masking, Selecting, Steering
from debias_cli.training.methods.method import Method, group_balanced

METHOD = Method(
    name="refit",
    summary="It trained nothing. Where that evened out the groups, it moved the last layer.",
    takes=(Masking, Selecting, Steering),
    defaults={"mask": "sensitivity"},
    fixed={"steps": 1, "mask_lr": 0.0, "beta": 0.0, "finetune_steps": 0, "finetune_lr": 0.0}
    | {"objective": "erm", "augment": "none"},
    sampler=group_balanced,
    balances=True,
)

"""Group-balanced sampling and logit adjustment, steered by the validation split."""

from debias_cli.methods.method import Method, group_balanced
from debias_cli.options.settings import Contrast, Masking, OnImages, Selecting, Steering

METHOD = Method(
    name="adjust",
    summary="It learned most from the rows that seem to break the shortcut.",
    takes=(Masking, Contrast, OnImages, Selecting, Steering),
    defaults={"mask": "sensitivity", "steps": 4, "finetune_steps": 100, "beta": 0.5, "warp": 1.5},
    sampler=group_balanced,
    learner="logit adjustment",
    balances=True,
    scales=True,
)

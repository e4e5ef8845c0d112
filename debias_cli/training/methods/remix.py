"""The default repair: a learned mask and fine-tuning, on balanced groups and edited images."""

from debias_cli.base.options.settings import (
    Contrast,
    Masking,
    Mixing,
    OnImages,
    Selecting,
    Steering,
)
from debias_cli.training.methods.method import Method, group_balanced

METHOD = Method(
    name="remix",
    summary="It learned most from the rows that break the shortcut, and from any examples that "
    "could be edited to break it.",
    takes=(Mixing, Masking, Contrast, OnImages, Selecting, Steering),
    defaults={
        "mask": "sensitivity",
        "batch_size": 32,
        "steps": 24,
        "beta": 0.5,
        "finetune_steps": 176,
        "warp": 1.5,
        "mix": ["surroundings", "colour", "style"],  # if no audit has said which edits suit
    },
    unedited={"finetune_steps": 104, "warp": 2.5, "erase": 0.5},
    sampler=group_balanced,
    learner="logit adjustment",
    balances=True,
    scales=True,
)

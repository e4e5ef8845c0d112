"""The two methods of `auto`: `probe`, steered by the validation split, with and without mixing."""

from dataclasses import replace

import numpy as np

from debias_cli.groups.signals import Signals
from debias_cli.methods.method import CONTRAST, MASKING, ON_IMAGES, SELECTING, Method
from debias_cli.options.settings import MIXES, Options, Settings
from debias_cli.training.logit_adjustment import LogitAdjustedLearner
from debias_cli.training.taskset import TaskSet, from_probe

SUREST = 0.99


def _taskset(found: Signals, _: Settings, rng: np.random.Generator) -> TaskSet:
    assert found.confidence is not None, "the taskset stage always gives it"
    sure, others = found.confidence.clip(max=SUREST), max(1, len(np.unique(found.labels)) - 1)
    return replace(from_probe(found, rng), odds=np.log(sure * others / (1 - sure)).round(4))


_DEFAULTS = Options(mask="sensitivity", steps=20, finetune_steps=120, beta=0.5, warp=1.5)

ADJUST = Method(
    name="adjust",
    summary="It learned most from the rows that seem to break the shortcut.",
    taskset=_taskset,
    options=(*MASKING, *CONTRAST, *ON_IMAGES, *SELECTING),
    defaults=_DEFAULTS,
    learner=LogitAdjustedLearner,
    scales=True,
)
REMIX = replace(
    ADJUST,
    name="remix",
    summary="It learned most from the rows that seem to break the shortcut, and from images that "
    "were mixed with others.",
    options=("mix", *ADJUST.options),
    defaults=_DEFAULTS | Options(mix=MIXES, steps=40, finetune_steps=300),
)

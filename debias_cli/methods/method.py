"""What a method declares."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from debias_cli.groups.signals import Signals
from debias_cli.options.settings import EFFORTS, Options, Settings
from debias_cli.training.finetuning import FinetuneLearner
from debias_cli.training.head import HeadLearner
from debias_cli.training.taskset import TaskSet

MACHINE = ("seed", "batch_size", "precision", "device", "workers")
COMPARING = ("objective", "environment", "group", "penalty", "dro_step")
EVERY_METHOD = (*COMPARING, "effort", "finetune_steps", "finetune_lr", *MACHINE)
SELECTING = ("select_group", "max_accuracy_drop")
"""They choose the export, and steer a method that watches the validation split."""
ON_IMAGES = ("augment", "warp", "layers")
MASKING = ("mask", "steps", "sparsity", "alpha", "mask_lr")
CONTRAST = ("beta", "finetune_beta", "temperature", "sampling")
DIVIDING = ("group_source", "k")

FINETUNE_LR, GUMBEL_LR = 1e-4, 0.1
PENALTIES = {"irm": 1.0, "rex": 10.0}
STEPS = ("steps", "finetune_steps")
USUAL_ROWS, LARGEST_SCALE = 5000, 25
UNLEARNED, UNLEARNED_SCALE = 1 / 3, 3
"""A checkpoint that fits less of its own hard cases has yet to learn the classes, which is slow."""


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    """A sentence for the model card."""
    taskset: Callable[[Signals, Settings, np.random.Generator], TaskSet]
    options: tuple[str, ...]
    """The settings that it takes beyond those that every method does."""
    defaults: Options = field(default_factory=Options)
    """Where its best settings differ from the common ones."""
    learner: type[FinetuneLearner] = FinetuneLearner
    head: type[HeadLearner] | None = None
    """What a last-layer method fits on the validation rows' stored embeddings."""
    reads_groups: bool = False
    """Whether its task set follows the true groups, if they are given."""
    scales: bool = False
    """Whether its default steps grow with the data, and its learning rate is measured."""
    scale: float = 1

    def sized(self, rows: int, classes: int, fitted: float = 1) -> "Method":
        """For that much training data, of whose hard cases the checkpoint has `fitted` that share.

        Four times the rows take twice the steps.
        """
        scale = math.sqrt(max(1, rows / USUAL_ROWS) * max(1, math.log2(classes)))
        scale *= UNLEARNED_SCALE if fitted < UNLEARNED else 1
        return replace(self, scale=min(scale, LARGEST_SCALE)) if self.scales else self

    def settings(self, options: Mapping[str, Any]) -> Settings:
        """Those of these options that have an effect on it, and defaults for the rest."""
        taken = {name: value for name, value in options.items() if name in self._taken}
        ignored = self.ignored(self._filled(taken))
        return self._filled({name: value for name, value in taken.items() if name not in ignored})

    def ignored(self, settings: Settings) -> dict[str, str]:
        """Settings that it takes, but that its others leave without effect; each with the cause."""
        s, masked = settings, settings.mask != "none"
        compares_groups = s.objective != "erm" and not s.environment
        contrasts = (masked and s.beta) or (s.finetune_beta and s.layers == "all")
        causes = [
            (not masked, f"--mask {s.mask}", ("steps", "sparsity", "alpha", "mask_lr", "beta")),
            (s.mask != "gumbel", f"--mask {s.mask}", ("alpha",)),
            (s.mask == "gumbel", f"--mask {s.mask}", ("sparsity",)),
            (s.layers == "head", "--layers head", ("finetune_beta", "eta")),
            (s.augment == "none", "--augment none", ("warp",)),
            (not contrasts, "no contrastive loss", ("temperature", "sampling")),
            (s.group_source != "clusters", f"--group-source {s.group_source}", ("k",)),
            (s.objective == "erm", "no --objective", ("environment",)),
            (s.objective not in PENALTIES, f"--objective {s.objective}", ("penalty",)),
            (s.objective != "dro", f"--objective {s.objective}", ("dro_step",)),
            (
                not (compares_groups or s.group_source == "true"),
                "--environment" if s.environment else "no --objective",
                ("group",),
            ),
        ]
        found = {name: cause for holds, cause, names in causes if holds for name in names}
        return {name: cause for name, cause in found.items() if name in self._taken}

    def uses(self, settings: Settings) -> list[str]:
        ignored = self.ignored(settings)
        return [name for name in self._taken if name not in ignored]

    @property
    def _taken(self) -> tuple[str, ...]:
        return (*self.options, *EVERY_METHOD)

    def _filled(self, options: Mapping[str, Any]) -> Settings:
        given = Settings.of(options)
        defaults: dict[str, Any] = {"penalty": PENALTIES.get(given.objective, 0)}
        defaults |= {"mask": "threshold" if "mask" in self.options else "none", **self.defaults}
        for name in STEPS:
            usual = defaults.get(name, getattr(Settings, name))
            defaults[name] = round(usual * self.scale * EFFORTS[given.effort])
        if not self.scales:
            defaults = {"finetune_lr": FINETUNE_LR} | defaults
        if given.augment == "none":
            defaults["mix"] = []
        if given.group:
            defaults["augment"] = "warp"  # rare groups are drawn often, and would be memorised
        if given.group and self.reads_groups:
            defaults["group_source"] = "true"
        if given.mask == "gumbel":
            defaults["mask_lr"] = GUMBEL_LR
        return Settings.of({**defaults, **options})

"""What a method declares."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from debias_cli.base.options.declaration import Section
from debias_cli.base.options.settings import (
    EFFORTS,
    NAMED,
    PENALTIES,
    Finetuning,
    General,
    Machine,
    Masking,
    Objectives,
    Settings,
)
from debias_cli.training.regulariser import Regulariser

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from numpy.random import Generator

    from debias_cli.data.groups.groups import Groups
    from debias_cli.training.taskset import TaskSet

EVERY_METHOD: tuple[type[Section], ...] = (General, Objectives, Finetuning, Machine)
FINETUNE_LR, GUMBEL_LR = 1e-4, 0.1
USUAL_ROWS, LARGEST_SCALE = 5000, 25
AFTER_CHANNELS = 3
"""A network that has lost whole channels takes this many times as long to recover."""


def uniform(groups: Groups, *_: object) -> TaskSet:
    from debias_cli.training.taskset import TaskSet

    return TaskSet.of(groups)


def group_balanced(groups: Groups, *_: object) -> TaskSet:
    from debias_cli.training.taskset import TaskSet

    return TaskSet.balanced(groups)


class Chart(NamedTuple):
    caption: str
    draw: Callable[[pd.DataFrame, Axes], None]
    """Draws the chart from the history of fine-tuning."""


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    """A sentence for the model card."""
    takes: tuple[type[Section], ...] = ()
    """The shared settings that it takes beyond those that every method does."""
    schema: type[Settings] = Settings
    """The class of its settings. A subclass of `Settings` declares the method's own."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The defaults that differ from the common ones."""
    unedited: Mapping[str, Any] = field(default_factory=dict)
    """The defaults where no edit makes new rare examples, and the real ones are soon memorised."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Settings that no option changes."""
    sampler: Callable[[Groups, Any, Generator], TaskSet] = uniform
    learner: Literal["finetune", "logit adjustment", "head", "fresh head"] = "finetune"
    regulariser: type[Regulariser] = Regulariser
    chart: Chart | None = None
    reads_groups: bool = False
    """Whether true groups, if they are given, replace its own source."""
    balances: bool = False
    """Whether it learns from the audit's groups, and ends by moving the head to even them out."""
    scales: bool = False
    """Whether its default steps grow with the data, and its learning rate is measured."""
    scale: float = 1

    @property
    def refits_head(self) -> bool:
        """Whether it trains only the head, on stored embeddings."""
        return self.learner in ("head", "fresh head")

    @property
    def is_cross_validated(self) -> bool:
        """Whether it learns from the validation rows, which aren't memorised. A method that
        balances needs those rows to move its head."""
        return self.refits_head and not self.balances

    @property
    def options(self) -> list[str]:
        own = [name for name in self.schema.declared if name not in Settings.declared]
        shared = [name for part in (*self.takes, *EVERY_METHOD) for name in part.declared]
        return [name for name in own + shared if name not in self.fixed]

    def sized(self, rows: int, classes: int) -> Method:
        """Scale the default steps to the data, so that four times the rows take twice the steps."""
        scale = math.sqrt(max(1, rows / USUAL_ROWS) * max(1, math.log2(classes)))
        return replace(self, scale=min(scale, LARGEST_SCALE)) if self.scales else self

    def settings(self, options: Mapping[str, Any]) -> Settings:
        """Return its settings: the given options that have an effect, and defaults for the rest."""
        taken = {name: value for name, value in options.items() if name in self.options}
        ignored = self.ignored(self._filled(taken))
        return self._filled({name: value for name, value in taken.items() if name not in ignored})

    def ignored(self, settings: Settings) -> dict[str, str]:
        """Return the settings that other settings leave without effect, each with the cause."""
        causes = {name: self.schema.declared[name].option.unless(settings) for name in self.options}
        return {name: str(cause) for name, cause in causes.items() if cause}

    def uses(self, settings: Settings) -> list[str]:
        ignored = self.ignored(settings)
        return [name for name in self.options if name not in ignored]

    def _filled(self, options: Mapping[str, Any]) -> Settings:
        given = Settings.of(options)
        defaults: dict[str, Any] = {"penalty": PENALTIES.get(given.objective, 0)}
        defaults |= {"mask": "threshold" if Masking in self.takes else "none"}
        defaults |= {"finetune_lr": None if self.scales else FINETUNE_LR, **self.defaults}
        if given.augment == "none":
            defaults["mix"] = []
        if not options.get("mix", defaults.get("mix")):
            defaults |= self.unedited
        for name in ("steps", "finetune_steps"):
            usual = defaults.get(name, Settings.declared[name].default)
            defaults[name] = max(1, round(usual * self.scale * EFFORTS[given.effort]))
        if given.pattern == "channels":
            defaults["finetune_steps"] *= AFTER_CHANNELS
        if given.group:
            defaults["augment"] = "warp"  # rare groups are drawn often, and would be memorised
        if given.group and self.reads_groups:
            defaults["group_source"] = "true"
        if given.shortcut:
            defaults["group_source"] = NAMED
        if given.mask == "gumbel":
            defaults["mask_lr"] = GUMBEL_LR
        return self.schema.of({**defaults, **options, **self.fixed})

"""What a method declares."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from debias_cli.discovery.taskset import Findings, TaskSet
from debias_cli.settings import Options


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    """A sentence for the model card."""
    taskset: Callable[[Findings, np.random.Generator], TaskSet]
    defaults: Options = field(default_factory=Options)
    """Where its best settings differ from the common ones."""

"""The per-sample signals that groups are made from."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from debias_cli.base.task import SINGLE_LABEL, Task


@dataclass(frozen=True)
class Signals:
    rows: np.ndarray
    labels: np.ndarray
    clusters: np.ndarray
    probe: np.ndarray
    """The class that the probe predicts."""
    confidence: np.ndarray
    """The probability that the probe gives that class."""
    correct: np.ndarray
    """Whether the checkpoint classifies the row correctly."""
    probability: np.ndarray
    """The probability that the checkpoint gives the row's own class."""
    values: np.ndarray | None = None
    """A number for the row's values in the `columns` that the user named."""
    columns: list[str] = field(default_factory=list)
    task: Task = SINGLE_LABEL

    def where(self, kept: np.ndarray) -> "Signals":
        arrays: dict[str, Any] = {
            n: v[kept] for n, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, **arrays)

"""Scoring a model on a sample of the validation rows while it trains."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from debias_cli.base.runtime import random_stream
from debias_cli.data.sample import Sample
from debias_cli.selection.score import Validation, accuracy_slack

CHECKED = 600
"""How many validation rows a model is checked on while it trains."""
FEWEST_CHECKED = 8
"""With many groups, the sample grows so as to have about this many rows of each."""
CAUTION = 5
"""How hard a repair is steered back as its accuracy nears the least that is allowed."""


class ValidationResult(NamedTuple):
    """The result of one check on a model that is still training."""

    score: float
    constrained_score: float
    """The score that compares checks. It is negative if the model has lost too much accuracy."""
    standard_error: float
    """How far the constrained score may fall short of an earlier check's by chance."""
    accuracy_gap: float
    """Positive if the shortcut should be corrected harder, and negative if less hard."""
    shortfall: float = 0
    """How much its score must still rise, to reach the monitor's target."""


@dataclass(frozen=True)
class Monitor:
    validation: Validation
    original: np.ndarray
    """Whether the checkpoint gets each row right."""
    max_accuracy_drop: float | None = None
    target: float = -math.inf
    """A score below which the model is of no use, so that training may stop early."""

    @cached_property
    def checked(self) -> np.ndarray:
        """The indices of the rows that `validate` takes. A bound on accuracy needs every row."""
        cells = self.validation.cells
        size = max(CHECKED, FEWEST_CHECKED * cells.max())
        size = size if self.max_accuracy_drop is None else len(cells)
        return Sample.of(cells, size, random_stream(0, "checks")).rows

    def validate(self, checked: np.ndarray) -> ValidationResult:
        """Score a model, from whether it gets each of the checked rows right."""
        correct = self.extrapolated(checked)
        score = self.validation.score(correct)
        slack = accuracy_slack(correct, self.original, self.max_accuracy_drop)
        gap = min(self.validation.accuracy_gap(correct), CAUTION * slack)
        shortfall = max(0.0, self.target - score)
        if slack < 0:
            return ValidationResult(score, slack, 0, gap, shortfall)
        return ValidationResult(
            score, score, self.validation.standard_error(correct), gap, shortfall
        )

    def extrapolated(self, checked: np.ndarray) -> np.ndarray:
        """Return every row's correctness, giving an unchecked row its group's checked accuracy."""
        cells, weights = self.validation.cells, self.validation.weights[self.checked]
        right, totals = (np.bincount(cells[self.checked], w) for w in (weights * checked, weights))
        correct = (right / totals)[cells]
        correct[self.checked] = checked
        return correct

"""Checking that a repair keeps every class, on training rows if validation has too few."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from debias_cli.base.runtime import Runtime, random_stream
from debias_cli.data.manifest import TRAIN, VAL, rank_within
from debias_cli.data.rows import Rows
from debias_cli.evaluation.grouping import Labelled
from debias_cli.evaluation.harm import LEVEL, ClassChange, class_changes, given_up
from debias_cli.export.candidate import Candidate
from debias_cli.models.classifier import Classifier
from debias_cli.models.inference import InferenceLoop
from debias_cli.models.inputs.class_order import near_chance
from debias_cli.models.outputs import Outputs

SPARE, ADDED, MOST_ADDED = 2, 32, 8000
"""A class with too few validation rows to show a loss is also checked on ADDED of its training
rows, up to MOST_ADDED in all."""


@dataclass(frozen=True)
class ClassCheck:
    outputs: Outputs
    batch_size: int
    runtime: Runtime

    @property
    def rows(self) -> Rows:
        return self.outputs.rows

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of validation rows in each class."""
        labels = self.rows.labels
        return np.bincount(labels[self.rows.of(VAL)], minlength=labels.max() + 1)

    @cached_property
    def added(self) -> np.ndarray:
        """Training rows for the classes with few validation subjects, from as many subjects as
        possible.
        """
        labels, train, val = self.rows.labels, *map(self.rows.of, (TRAIN, VAL))
        units = self.rows.subject_of_rows * len(self.counts) + labels
        counts = np.bincount(np.unique(units[val]) % len(self.counts), minlength=len(self.counts))
        # With fewer subjects, the sign test couldn't detect even a class that lost every row.
        fewest = np.log2(len(self.counts) / LEVEL) + SPARE
        train = train[counts[labels[train]] < fewest]
        turns = rank_within(units[train], random_stream(0, "subjects"))
        ranks = rank_within(labels[train], random_stream(0, "class check"), turns)
        return np.sort(
            train[np.argsort(ranks, kind="stable")[: min(MOST_ADDED, (ranks < ADDED).sum())]]
        )

    @cached_property
    def checked(self) -> np.ndarray:
        return np.concatenate([self.rows.of(VAL), self.added])

    def logits(self, classifier: Classifier, rows: np.ndarray, title: str) -> np.ndarray:
        loop = InferenceLoop.over(rows, self.batch_size, title)
        return loop.logits(classifier, self.rows.rereadable, self.runtime)

    def extended(self, correct: np.ndarray, model: Callable[[], Classifier]) -> np.ndarray:
        """Extend `correct` from the validation rows to the `added` rows, by scoring those."""
        if not len(self.added):
            return correct
        logits = self.logits(model(), self.added, "Checking classes with few validation examples")
        return np.r_[correct, self.rows.task.correct(logits, self.rows.labels[self.added])]

    def lost_by(self, candidate: Candidate) -> np.ndarray:
        """Return the classes that a candidate gives up, with its weights as they will be exported.

        Its stored predictions came from float32, so a 16-bit model is scored again.
        """
        rows, correct = self.rows, candidate.correct
        dtypes = candidate.checkpoint.model.dtypes.values()
        is_rounded = any(dtype.is_floating_point and dtype.itemsize < 4 for dtype in dtypes)
        # A refitted head was trained on the validation rows, so it isn't scored on them again.
        if is_rounded and not candidate.as_trained.cross_validated:
            own = rows.of(VAL)
            logits = self.logits(
                candidate.classifier(), own, f"Scoring {candidate.name} in 16 bits"
            )
            correct = rows.task.correct(logits, rows.labels[own])
        return self.given_up(self.extended(correct, candidate.classifier))

    def given_up(self, correct: np.ndarray) -> np.ndarray:
        """Return the classes that a model has lost.

        A checkpoint that is near chance has none to lose, even if it always predicts one class.
        """
        train = self.rows.of(TRAIN)
        choices = self.rows.task.choices(self.rows.labels[train])
        if self.outputs.correct[train].mean() <= near_chance(choices):
            return np.arange(0)
        labels, before = (
            self.rows.labels[self.checked],
            self.outputs.correct[self.checked],
        )
        return given_up(labels, before, correct, self.rows.subject_of_rows[self.checked])

    def changes(self, correct: np.ndarray) -> list[ClassChange]:
        """Return each class's change, on training rows only if it has no validation rows."""
        rows, outputs = self.rows, self.outputs
        labels, trained = rows.labels[self.checked], np.isin(self.checked, self.added)
        kept, seen = ~trained | (self.counts[labels] == 0), trained | rows.data.validation_is_seen
        before = outputs.correct[self.checked]
        labelled = Labelled(labels[kept], {}, rows.subject_of_rows[self.checked][kept])
        return class_changes(labelled, before[kept], correct[kept], rows.classes, seen[kept])

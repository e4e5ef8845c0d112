"""One stage's training, as every process of a team runs it. It knows no run folder."""

import gc
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from debias_cli.data.manifest import VAL, Manifest
from debias_cli.devices import halved, is_out_of_memory
from debias_cli.discovery.taskset import TaskSet
from debias_cli.evaluation.selection import Rule, Verdict
from debias_cli.methods.batches import Batches
from debias_cli.methods.loop import Learner, Trainer
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import Classifier
from debias_cli.models.pace import fastest
from debias_cli.pipeline.inference import NotFiniteError, Pass
from debias_cli.pipeline.saves import Saves
from debias_cli.runtime import Runtime, silent
from debias_cli.settings import Settings

log = logging.getLogger(__name__)


class Learned(NamedTuple):
    trainer: Trainer
    classifier: Classifier
    hits: np.ndarray
    """Whether it gets each validation row right."""


@dataclass(frozen=True)
class Lesson:
    candidate: str
    stage: str
    verb: str
    learner: Callable[..., Learner]
    """Takes the `classifier`, the `task` and the `settings`."""
    task: TaskSet
    settings: Settings
    steps: int
    rule: Rule | None = None

    def __call__(
        self,
        checkpoint: Checkpoint,
        manifest: Manifest,
        runtime: Runtime,
        saves: Saves | None = None,
    ) -> Learned:
        """Out of memory, it goes back to the last save with half the batch."""
        size = self.settings.batch_size
        while True:
            try:
                return self._learn(checkpoint, manifest, runtime, saves, size)
            except (RuntimeError, MemoryError) as error:
                if runtime.team.size > 1 or not is_out_of_memory(error):
                    raise
            size = halved(size)
            gc.collect()

    def _learn(
        self,
        checkpoint: Checkpoint,
        manifest: Manifest,
        runtime: Runtime,
        saves: Saves | None,
        size: int,
    ) -> Learned:
        settings, team = replace(self.settings, batch_size=size), runtime.team
        classifier, title = (
            checkpoint.classifier().to(runtime.device),
            f"{self.verb} {self.candidate}",
        )
        learner = self.learner(classifier=classifier, task=self.task, settings=settings)
        batches = Batches(manifest, self.task, self.stage, settings, runtime)
        trainer = Trainer(learner.to(runtime.device), batches, self.steps, title)
        if saved := saves and saves.last():
            trainer.restore(saved)
            log.info("%s goes on from step %d of %d.", title, len(trainer.history), self.steps)
        if team.size > 1:
            trainer.restore(team.agreed(trainer.snapshot()))
        if size != self.settings.batch_size:
            learner.found["batch_size"] = size

        def hits(model: Classifier, task: str = "") -> np.ndarray:
            """A review has no name, shows no progress, and may be as rough as the training."""
            rows, quiet = manifest.rows(VAL), replace(runtime, progress=silent)
            scoring = Pass.over(rows, size, task, rough=settings.is_rough and not task)
            try:
                answers = scoring.predictions(model, manifest, runtime if task else quiet)
            except NotFiniteError as error:
                symptom = "the model's output isn't finite on the validation rows"
                raise trainer.diverged(symptom) from error
            return answers == manifest.labels[rows]

        def judge(model: Classifier) -> Verdict:
            assert self.rule, "a learner that asks for reviews is given one"
            return self.rule.verdict(hits(model))

        pace = team.agreed(fastest(classifier, trainer.first.inputs, settings.is_rough))
        with classifier.running(pace, team):
            trainer.fit(judge, saves)
        return Learned(trainer, classifier, hits(classifier, f"Scoring {self.candidate}"))

"""One stage's training, as every process of a processes runs it. It knows no run folder."""

import gc
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from debias_cli.data.manifest import VAL, Manifest
from debias_cli.devices import halved, is_out_of_memory
from debias_cli.evaluation.selection import Selector, ValidationResult
from debias_cli.inference import InferenceLoop, NotFiniteError
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import Classifier
from debias_cli.models.execution import fastest_mode
from debias_cli.options.settings import Settings
from debias_cli.run.checkpointer import Checkpointer
from debias_cli.runtime import Runtime, silent
from debias_cli.training.batches import Batches
from debias_cli.training.loop import Learner, Trainer
from debias_cli.training.taskset import TaskSet

log = logging.getLogger(__name__)


class Learned(NamedTuple):
    trainer: Trainer
    classifier: Classifier
    correct: np.ndarray
    """Whether it gets each validation row right."""


@dataclass(frozen=True)
class TrainingJob:
    candidate: str
    stage: str
    verb: str
    learner: Callable[..., Learner]
    """Takes the `classifier`, the `task` and the `settings`."""
    task: TaskSet
    settings: Settings
    steps: int
    rule: Selector | None = None

    def __call__(
        self,
        checkpoint: Checkpoint,
        manifest: Manifest,
        runtime: Runtime,
        saves: Checkpointer | None = None,
    ) -> Learned:
        """Out of memory, it goes back to the last save with half the batch."""
        size = self.settings.batch_size
        while True:
            try:
                return self._learn(checkpoint, manifest, runtime, saves, size)
            except (RuntimeError, MemoryError) as error:
                if runtime.processes.size > 1 or not is_out_of_memory(error):
                    raise
            size = halved(size)
            gc.collect()

    def _learn(
        self,
        checkpoint: Checkpoint,
        manifest: Manifest,
        runtime: Runtime,
        saves: Checkpointer | None,
        size: int,
    ) -> Learned:
        settings, processes = replace(self.settings, batch_size=size), runtime.processes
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
        if processes.size > 1:
            trainer.restore(processes.broadcast(trainer.snapshot()))
        if size != self.settings.batch_size:
            learner.found["batch_size"] = size

        def correct(model: Classifier, task: str = "") -> np.ndarray:
            """A review has no name, shows no progress, and may be as allow_bf16 as the training."""
            rows, quiet = manifest.rows(VAL), replace(runtime, progress=silent)
            scoring = InferenceLoop.over(
                rows, size, task, allow_bf16=settings.allow_bf16 and not task
            )
            try:
                answers = scoring.predictions(model, manifest, runtime if task else quiet)
            except NotFiniteError as error:
                symptom = "the model's output isn't finite on the validation rows"
                raise trainer.diverged(symptom) from error
            return answers == manifest.labels[rows]

        def judge(model: Classifier) -> ValidationResult:
            assert self.rule, "a learner that asks for reviews is given one"
            return self.rule.verdict(correct(model))

        mode = processes.broadcast(
            fastest_mode(classifier, trainer.first.inputs, settings.allow_bf16)
        )
        with classifier.running(mode, processes):
            trainer.fit(judge, saves)
        return Learned(trainer, classifier, correct(classifier, f"Scoring {self.candidate}"))

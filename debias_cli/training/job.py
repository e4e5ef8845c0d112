"""One stage's training, as each process runs it, with no access to the run folder."""

import gc
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from debias_cli.base.devices import halved, is_out_of_memory
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.settings import Settings
from debias_cli.base.runtime import Progress, Runtime, random_stream
from debias_cli.base.tensors import first, single
from debias_cli.data.groups.groups import cells_of
from debias_cli.data.loader import load
from debias_cli.data.manifest import VAL, Manifest, folds_by_subject
from debias_cli.models.body import Body
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import BatchOutputs, Classifier
from debias_cli.models.execution import fastest_mode
from debias_cli.models.inference import InferenceLoop, NotFiniteError, concatenated, in_batches
from debias_cli.training.activations import caching
from debias_cli.training.batches import Batches
from debias_cli.training.checkpointer import Checkpointer
from debias_cli.training.finetuning import FinetuneLearner
from debias_cli.training.head import HeadLearner
from debias_cli.training.learner import Learner
from debias_cli.training.loop import DivergedError, Trainer
from debias_cli.training.pruning.reconstruction import reconstruct
from debias_cli.training.taskset import TaskSet

log = logging.getLogger(__name__)

FOLDS, RECONSTRUCTED = 5, 512


class _Bfloat16DivergedError(Exception):
    """Training diverged in bfloat16, which may be the fault of a kernel and not of the settings."""


class Trained(NamedTuple):
    trainer: Trainer
    """The trainer of the last fit, which learned from the whole task set."""
    logits: np.ndarray
    """Each validation row's logits, from a fit that didn't learn from that row."""
    embeddings: np.ndarray | None = None


@dataclass(frozen=True)
class TrainingJob:
    candidate: str
    learner: Callable[[Classifier, TaskSet, Settings], Learner]
    task_set: TaskSet
    settings: Settings
    steps: int
    subjects: np.ndarray | None = None
    removed: Mapping[str, Tensor] | None = None
    """A mask over channels, whose work is first handed to those that it keeps."""
    scored: bool = True
    """Whether the validation rows are run at all."""
    artefacts: Tensor | None = None
    """What to put into the inputs: see `Modality.paste`."""

    def __call__(
        self,
        checkpoint: Checkpoint,
        manifest: Manifest,
        runtime: Runtime,
        checkpointer: Checkpointer | None = None,
    ) -> Trained:
        rows = manifest.rows(VAL)
        logits = np.empty((len(rows), len(checkpoint.classes)), np.float32)
        embeddings = None
        folds = list(self._folds(rows, manifest.labels))
        for number, (task_set, held_out) in enumerate(folds):
            fold = replace(runtime, progress=_part(runtime.progress, number, len(folds)))
            resumable = checkpointer if number == len(folds) - 1 else None
            trainer = replace(self, task_set=task_set)._fit(checkpoint, manifest, fold, resumable)
            if not (self.scored and held_out.any()):
                continue
            if isinstance(learner := trainer.learner, HeadLearner):
                logits[held_out], embeddings = learner.score(rows[held_out]), learner.features(rows)
            else:
                title = f"Scoring {self.candidate}"
                scoring = InferenceLoop.over(rows[held_out], learner.settings.batch_size, title)
                outputs = _outputs(scoring, learner.classifier, trainer, manifest, runtime)
                logits[held_out], embeddings = outputs.logits.numpy(), outputs.embeddings.numpy()
        return Trained(trainer, logits, embeddings)

    def _folds(self, rows: np.ndarray, labels: np.ndarray) -> Iterator[tuple[TaskSet, np.ndarray]]:
        """Yield the rows that each fit learns from, and the validation rows that it scores.

        There is one fit, unless the task set holds validation rows, which are then cross-fitted.
        """
        every, folds = self.task_set, np.full(len(labels), FOLDS)
        shared = every.where(np.isin(every.rows, rows))
        if len(shared.rows):
            shuffled = random_stream(self.settings.seed, "folds").random(len(shared.rows))
            strata = cells_of(labels[shared.rows], shared.conflicting)
            folds[shared.rows] = np.argsort(np.lexsort((shuffled, strata))) % FOLDS
            if self.subjects is not None:
                folds[shared.rows] = folds_by_subject(self.subjects[shared.rows], strata, FOLDS)
                if not folds[shared.rows].any():
                    raise DebiasError(
                        f"{self.candidate} is cross-validated on the validation rows, which are "
                        "all of one subject. Add validation rows of another subject."
                    )
        for fold in np.unique(folds[shared.rows]):
            yield every.where(folds[every.rows] != fold), folds[rows] == fold
        yield every, folds[rows] == FOLDS

    def _fit(
        self,
        checkpoint: Checkpoint,
        manifest: Manifest,
        runtime: Runtime,
        checkpointer: Checkpointer | None,
    ) -> Trainer:
        """Train, and retry from the last save if memory runs out or bfloat16 diverges.

        The retry has half the batch, or is in float32. A strided convolution on a 1×1 map can
        give NaN in bfloat16.
        """
        settings = self.settings
        while True:
            try:
                return self._attempt(checkpoint, settings, manifest, runtime, checkpointer)
            except _Bfloat16DivergedError:
                log.info("Training in bfloat16 diverged, so it is tried again in float32.")
                settings = settings.model_copy(update={"precision": "float32"})
            except (RuntimeError, MemoryError) as error:
                if runtime.processes.size > 1 or not is_out_of_memory(error):
                    raise
                settings = settings.model_copy(update={"batch_size": halved(settings.batch_size)})
            gc.collect()

    def _attempt(
        self,
        checkpoint: Checkpoint,
        settings: Settings,
        manifest: Manifest,
        runtime: Runtime,
        checkpointer: Checkpointer | None,
    ) -> Trainer:
        classifier = checkpoint.classifier().to(runtime.device)
        if self.removed:
            drawn = Batches(manifest, self.task_set, "reconstruction", settings, runtime)
            rows = np.unique(drawn.rows(-(-RECONSTRUCTED // settings.batch_size)))
            reconstruct(
                classifier,
                self.removed,
                map(first, load(manifest, in_batches(rows, settings.batch_size), runtime)),
            )
        learner = self.learner(classifier, self.task_set, settings).to(runtime.device)
        batches = Batches(
            manifest,
            self.task_set,
            learner.stream,
            settings,
            runtime,
            learner.stored,
            self.artefacts,
        )
        if not (settings.layers == "last" and isinstance(learner, FinetuneLearner) and self.steps):
            return self._train(learner, batches, checkpointer)
        example = single(manifest.inputs[int(self.task_set.rows[0])], "--layers last").to(
            runtime.device
        )
        (body := Body.of(classifier.network, example)).freeze(classifier.network)
        if settings.augment != "none" or settings.mix:
            return self._train(learner, batches, checkpointer)
        with caching(learner, body, manifest, batches.rows(self.steps), runtime) as cached:
            runtime = runtime if cached is manifest else replace(runtime, workers=0)
            return self._train(
                learner, replace(batches, manifest=cached, runtime=runtime), checkpointer
            )

    def _train(
        self, learner: Learner, batches: Batches, checkpointer: Checkpointer | None
    ) -> Trainer:
        classifier, settings = learner.classifier, learner.settings
        processes, size = batches.runtime.processes, settings.batch_size
        trainer = Trainer(learner, batches, self.steps, f"{learner.verb} {self.candidate}")
        if saved := checkpointer and checkpointer.load():
            trainer.restore(saved)
            log.info(
                "%s resumes at step %d of %d.", trainer.title, len(trainer.history), self.steps
            )
        if processes.size > 1:
            trainer.restore(processes.broadcast(trainer.snapshot()))
        if size != self.settings.batch_size:
            learner.found["batch_size"] = size

        mode = processes.broadcast(
            fastest_mode(classifier, trainer.first.inputs, settings.allow_bf16)
        )
        try:
            with classifier.running(mode, processes):
                trainer.fit(checkpointer)
        except DivergedError as error:
            if mode.bfloat16:
                raise _Bfloat16DivergedError from error
            raise
        return trainer


def _outputs(
    loop: InferenceLoop, model: Classifier, trainer: Trainer, manifest: Manifest, runtime: Runtime
) -> BatchOutputs:
    try:
        return concatenated([*loop.outputs(model, manifest, runtime)])
    except NotFiniteError as error:
        raise trainer.diverged("the model's output isn't finite on the validation rows") from error


def _part(progress: Progress, number: int, parts: int) -> Progress:
    return lambda title, done, total: progress(title, number * total + done, parts * total)

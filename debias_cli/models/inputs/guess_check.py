"""Testing a guessed preprocessing against the usual alternatives, on a sample of rows.

A "reading" is one alternative set of preprocessing options: see `vision.readings`.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from debias_cli.base.devices import is_out_of_memory
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.declaration import flag
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.runtime import Runtime, random_stream
from debias_cli.base.sign_test import sign_test
from debias_cli.data.manifest import TRAIN, VAL, Manifest, rank_within
from debias_cli.data.vision.readings import Reading, alternatives, is_picture, unprocessed
from debias_cli.models.batch_norm import recording_shifts
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import Classifier
from debias_cli.models.guesses import OWN_LIBRARIES, with_options
from debias_cli.models.inference import in_batches
from debias_cli.models.inputs.class_order import NEAR_CHANCE, far_better_order

log = logging.getLogger(__name__)


TASK = "Checking the guessed preprocessing"
CHECKED = {"image_size", "mean", "std"}
"""The check runs only if one of these options was guessed."""
FIRST_ROWS = 16
"""Every reading is tried on this many rows, as one batch."""
ROWS = 128
"""The most promising readings are compared with the guess on this many rows."""
FINALISTS = 3
FLAWLESS_ROWS = 48
"""For a model without batch norms, a guess is kept if it gets all of this many rows right."""
LARGEST_SHIFT = 0.06
"""The largest shift of the batch norms' statistics at which a reading still fits.

On fine-tuned ResNets, the true reading had 0.01 to 0.03, and other colours or half or twice the
size had 0.09 or more.
"""
SHIFT_RATIO = 3
"""A reading matches the batch norms far better if the guess's shift is this many times its own."""
LEAST_GAIN = 0.05
"""The accuracy that a reading must gain to replace the guess.

A reading that matches the batch norms' statistics far better may instead lose this much.
"""
SIGNIFICANCE = 0.005
LEAST_SKILL = 0.6
"""A reading that wins on accuracy alone must get this share of the way from chance to perfect."""


def better_reading(
    checkpoint: Checkpoint, manifest: Manifest, runtime: Runtime, role: str = "model"
) -> Reading:
    """Return the options of a reading that fits clearly better than the guess, or an empty dict.

    The reading is chosen on the training rows, or else the validation rows. Test rows must not
    influence any choice, so if there are no other rows, this raises an error that names the better
    reading.
    """
    if not has_guess(checkpoint):
        return {}
    split = next((name for name in (TRAIN, VAL) if len(manifest.rows(name))), None)
    sample = _Sample.of(checkpoint, manifest, split, runtime)
    if sample is None or not (found := _clear_winner(sample)):
        return {}
    guess, best = found
    used = _typed({name: getattr(checkpoint.model.preprocessing, name) for name in best.reading})
    finding = (
        f"The {role} doesn't record how to preprocess images, and {_typed(best.reading)} fits it "
        f"clearly better than the default guess, {used}. On {len(best.predicted)} rows, the "
        f"{role} gets {best.accuracy:.0%} right with those options, against {guess.accuracy:.0%} "
        f"with the guess{', and the inputs match its batch norm statistics' if best.fits else ''}."
    )
    if split is None:
        raise DebiasError(
            f"{finding} Choosing the preprocessing on test rows would bias the scores, so give "
            f"the options that the {role} was trained with, or give data that also has training "
            "rows."
        )
    log.warning(
        "%s The better options are used. If training used different ones, give those instead.",
        finding,
    )
    return best.reading


def reread(checkpoint: Checkpoint, reading: Reading) -> Checkpoint:
    """Return the checkpoint with that reading as its preprocessing."""
    return replace(checkpoint, model=with_options(checkpoint.model, LoadOptions.of(reading)))


def has_guess(checkpoint: Checkpoint, dataset: Any = None) -> bool:
    """Return whether the size, mean or std is a guess, and `dataset` doesn't give ready tensors."""
    is_guessed = checkpoint.model.preprocessing and checkpoint.model.guessed & CHECKED
    return bool(is_guessed) and (dataset is None or is_picture(dataset[0][0]))


@dataclass(frozen=True)
class Trial:
    """The model's results on the first rows of the sample, under one reading."""

    reading: Reading
    labels: np.ndarray
    predicted: np.ndarray
    loss: float
    """The mean of (1 - p)², where p is the probability of the right class."""
    shift: float
    """How far the batch norms' inputs are from their stored statistics. Infinite without any."""

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == self.labels

    @cached_property
    def accuracy(self) -> float:
        """The mean per-class accuracy."""
        classes = np.unique(self.labels)
        return float(np.mean([self.correct[self.labels == each].mean() for each in classes]))

    @property
    def fits(self) -> bool:
        return self.shift <= LARGEST_SHIFT


@dataclass(frozen=True)
class _Sample:
    checkpoint: Checkpoint
    classifier: Classifier
    pictures: list[Any]
    labels: np.ndarray
    runtime: Runtime

    @classmethod
    def of(
        cls, checkpoint: Checkpoint, manifest: Manifest, split: str | None, runtime: Runtime
    ) -> "_Sample | None":
        """Draw rows evenly from the classes.

        Return None for tensor inputs, or for a single class.
        """
        rows, rng = np.arange(len(manifest)), random_stream(0, "preprocessing")
        rows = rng.permutation(manifest.rows(split) if split else rows)
        rows = rows[np.argsort(rank_within(manifest.labels[rows], rng), kind="stable")[:ROWS]]
        pictures = unprocessed(manifest, rows)
        labels = manifest.labels[[*pictures]]
        if len(np.unique(labels)) < 2:
            return None
        classifier = checkpoint.classifier().to(runtime.device)
        return cls(checkpoint, classifier, [*pictures.values()], labels, runtime)

    @torch.no_grad()
    def trial(self, reading: Reading, count: int) -> Trial | None:
        """Run the first `count` rows under a reading. Return None if the model can't take it."""
        labels, parts = self.labels[:count], []
        try:
            preprocess = reread(self.checkpoint, reading).model.preprocessing
            assert preprocess, "only a model with preprocessing can have a guessed one"
            with recording_shifts(self.classifier) as shifts:
                for rows in in_batches(np.arange(len(labels)), FIRST_ROWS):
                    inputs = torch.stack([preprocess(self.pictures[row]) for row in rows])
                    parts.append(self.classifier(inputs.to(self.runtime.device)).logits.cpu())
        except Exception as error:  # each network refuses a size in its own way
            if is_out_of_memory(error):
                raise
            return None
        logits, task = torch.cat(parts).numpy(), self.classifier.task
        if not np.isfinite(logits).all():
            return None
        loss = np.mean((1 - task.probability(logits, labels)) ** 2)
        shift = np.nan_to_num(np.mean(shifts), nan=np.inf, posinf=np.inf) if shifts else np.inf
        return Trial(reading, labels, task.predict(logits, labels), float(loss), float(shift))


def _clear_winner(sample: _Sample) -> tuple[Trial, Trial] | None:
    """Return the trials of the guess and of the best reading, if that clearly beats the guess."""
    first = sample.trial({}, FIRST_ROWS)
    if first is None or first.fits or (first.shift == np.inf and _is_flawless(sample)):
        return None
    model = sample.checkpoint.model
    assert model.preprocessing, "only a model with preprocessing can have a guessed one"
    raw_too = model.format.library in OWN_LIBRARIES
    readings = [*alternatives(model.preprocessing, model.guessed, sample.pictures, raw_too)]
    trials: list[Trial] = []
    for done, reading in enumerate(readings):
        sample.runtime.progress(TASK, done, len(readings))
        trials += filter(None, [sample.trial(reading, FIRST_ROWS)])
    sample.runtime.progress(TASK, len(readings), len(readings))
    promising = [
        t for t in trials if t.fits or (t.accuracy >= first.accuracy and t.loss < first.loss)
    ]
    if not promising or not (guess := sample.trial({}, ROWS)):
        return None
    winners = []
    for finalist in sorted(promising, key=_rank)[:FINALISTS]:
        trial = sample.trial(finalist.reading, ROWS)
        if trial and beats(trial, guess, sample.checkpoint):
            winners.append(trial)
            if trial.fits:
                break
    if not winners:
        return None
    best = min(winners, key=_rank)
    if "crop_mode" in best.reading:  # a long image may have been cropped, and not squashed
        cropped = sample.trial(best.reading | {"crop_mode": "center"}, ROWS)
        best = min(best, cropped or best, key=lambda each: each.loss)
    return guess, best


def _is_flawless(sample: _Sample) -> bool:
    """Return whether the guess gets the first FLAWLESS_ROWS right, which leaves little to gain."""
    trial = sample.trial({}, FLAWLESS_ROWS)
    return trial is not None and bool(trial.correct.all())


def _rank(trial: Trial) -> tuple[float, float, float]:
    """Return a sort key: readings that fit the batch norms come first, then the most accurate."""
    return trial.shift if trial.fits else np.inf, -trial.accuracy, trial.loss


def beats(trial: Trial, guess: Trial, checkpoint: Checkpoint) -> bool:
    """Return whether a trial is clearly more accurate, or fits far better and is about as good."""
    labels, task = trial.labels, checkpoint.task
    gained = int((trial.correct & ~guess.correct).sum())
    lost = int((guess.correct & ~trial.correct).sum())
    chance = 1 / task.choices(labels)
    skill = (trial.accuracy - chance) / (1 - chance)
    is_far_closer = trial.shift < np.inf and guess.shift >= SHIFT_RATIO * trial.shift
    if trial.fits and is_far_closer:
        return skill > NEAR_CHANCE and trial.accuracy >= guess.accuracy - LEAST_GAIN
    reordered = far_better_order(labels, guess.predicted, len(checkpoint.classes))
    if reordered and not task.multi_label and reordered.accuracy >= trial.correct.mean():
        return False  # The fault is the order of the classes, and not the preprocessing.
    return (
        skill >= (NEAR_CHANCE if is_far_closer else LEAST_SKILL)
        and trial.accuracy >= guess.accuracy + LEAST_GAIN
        and float(sign_test(gained, gained + lost)) <= SIGNIFICANCE
    )


def _typed(reading: Mapping[str, Any]) -> str:
    """Return the options as they are typed on a command line."""

    def value(name: str, given: Any) -> str:
        parts = given if isinstance(given, tuple) else (given,)
        texts = [part if isinstance(part, str) else f"{part:g}" for part in parts]
        return (
            texts[0] if len({*texts}) == 1 else ("x" if name == "image_size" else ",").join(texts)
        )

    return " ".join(f"{flag(name)} {value(name, given)}" for name, given in reading.items())

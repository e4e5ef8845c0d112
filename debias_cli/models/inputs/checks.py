"""Checks for faults in a model or its data that would silently spoil a run or a gate."""

import logging
import shlex
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.loading import as_typed
from debias_cli.base.task import MULTI_LABEL
from debias_cli.data.manifest import TRAIN, Manifest
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.inputs.class_order import GAIN, far_better_order, is_near_chance, order_with

log = logging.getLogger(__name__)

CLEAR_AUROC = 0.75
"""Another output must reach this AUROC on a label before the labels are said to be out of order."""
NEAR_CHANCE_AUROC = 0.55
"""A mean AUROC below this counts as guessing."""
FEWEST = 20
"""With fewer rows of yes or of no than this, another output may fit a label by chance."""
ADVICE = (
    "If the model does better in your own code, debias is preparing its inputs differently. "
    "For images, check --image-size, --crop-pct, --mean, --std and --bgr."
)


def check_trainable(manifest: Manifest, checkpoint: Checkpoint) -> None:
    labels, classes = manifest.labels[manifest.rows(TRAIN)], checkpoint.classes
    parts = [np.unique(labels[rows]) for rows in manifest.task.parts(labels)]
    lone = [classes[present[0]] for present in parts if len(present) < 2]
    if len(lone) == len(parts):
        found = f"only the class {listed(map(repr, lone))}" if lone else "no rows"
        raise DebiasError(
            f"The training split has {found}. Add training rows of at least two classes."
        )
    if lone:
        log.warning(
            "The training split has only %s. A repair needs both positive and negative examples "
            "of a label.",
            listed(lone),
        )
    absent = [classes[label] for label in np.setdiff1d(np.arange(len(classes)), labels)]
    if absent and not manifest.task.multi_label:
        log.warning(
            "There are no training rows for %s. A repaired model will forget any class that has "
            "none.",
            listed(absent),
        )


class Misreading(NamedTuple):
    """A sign that a model was loaded wrongly."""

    message: str
    is_order: bool
    """True if another order of the classes fits far better, False if the model is near chance."""
    is_clear: bool = True
    """Whether there are enough rows to justify stopping a run."""

    def error(self) -> DebiasError:
        if self.is_order:
            return DebiasError(
                f"{self.message} (or give --keep-class-order to continue with the present order)."
            )
        return DebiasError(f"{self.message} To evaluate the model anyway, give --keep-class-order.")


def misread_classes(
    labels: np.ndarray, predicted: np.ndarray, names: Sequence[str], who: str = "model"
) -> Misreading | None:
    """Return any sign that a single-label model's classes are out of order, or that it guesses.

    Pass rows that are like the training rows. On others, a shortcut alone can put a model near
    chance, or below it. `names` has the class of each output.
    """
    correct, classes = labels == predicted, [*dict.fromkeys(names)]
    if better := far_better_order(labels, predicted, len(classes)):
        order = shlex.quote(as_typed(classes[better.order[classes.index(n)]] for n in names))
        message = (
            f"The {who}'s classes look out of order: it gets {correct.mean():.1%} right, and would "
            f"get {better.accuracy:.1%} with --classes {order}"
        )
        return Misreading(message, is_order=True)
    if is_near_chance(labels, correct, len(np.unique(labels))):
        message = f"The {who} gets {correct.mean():.1%} right, which is near chance. {ADVICE}"
        return Misreading(message, is_order=False)
    return None


def misread_labels(
    labels: np.ndarray, logits: np.ndarray, names: Sequence[str], who: str = "model"
) -> Misreading | None:
    """Return any sign that a multi-label model's labels are out of order, or that it guesses.

    The test uses AUROC, since a rare label's probability may never exceed 0.5.
    """
    parts = [rows for rows in MULTI_LABEL.parts(labels) if np.ptp(labels[rows])]
    if not parts:
        return None
    own, fits = [labels[rows[0]] // 2 for rows in parts], []
    for rows in parts:
        yes, ranks = labels[rows] % 2 == 1, scipy.stats.rankdata(logits[rows, 1::2], axis=0)
        fits.append((ranks[yes].mean(axis=0) - ranks[~yes].mean(axis=0)) / len(rows) + 0.5)
    table, places = np.array(fits), np.arange(len(parts))
    outputs = scipy.optimize.linear_sum_assignment(table, maximize=True)[1]
    now, best = table[places, own], table[places, outputs]
    if (
        (best - now).max() >= GAIN
        and best[(best - now).argmax()] >= CLEAR_AUROC
        and best.mean() > now.mean()
    ):
        order = order_with(outputs, np.array(own), len(names))
        message = (
            f"The {who}'s labels look out of order: its mean AUROC is {now.mean():.2f}, and would "
            f"be {best.mean():.2f} with --classes {shlex.quote(as_typed(names[n] for n in order))}"
        )
        fewest = min(np.bincount(labels[rows] % 2).min() for rows in parts)
        return Misreading(message, is_order=True, is_clear=fewest >= FEWEST)
    if now.clip(min=0.5).mean() < NEAR_CHANCE_AUROC:  # one inverted label mustn't hide the others
        message = f"The {who}'s mean AUROC is {now.mean():.2f}, which is near chance. {ADVICE}"
        return Misreading(message, is_order=False)
    return None


def check_fit(labels: np.ndarray, predicted: np.ndarray, names: Sequence[str], stop: bool) -> None:
    _report(misread_classes(labels, predicted, names), stop)


def check_answers(labels: np.ndarray, logits: np.ndarray, names: list[str], stop: bool) -> None:
    _report(misread_labels(labels, logits, names), stop)


def _report(found: Misreading | None, stop: bool) -> None:
    """Warn of a misreading or, with `stop`, raise an error if the order is clearly wrong.

    Being near chance is never an error, since a run may start from an untrained model.
    """
    if found and found.is_order and found.is_clear and stop:
        raise found.error()
    if found:
        log.warning("%s", found.message)

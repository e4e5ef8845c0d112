"""What is looked at before any training, because it would ruin a run without an error."""

import logging
import shlex
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata

from debias_cli.data.manifest import TRAIN, Manifest
from debias_cli.errors import DebiasError, listed
from debias_cli.evaluation.class_order import GAIN, far_better_order, is_near_chance, order_with
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.options.loading import as_typed
from debias_cli.task import MULTI_LABEL

log = logging.getLogger(__name__)

CLEAR_AUROC, NEAR_CHANCE_AUROC = 0.75, 0.55
FEWEST = 20
"""With fewer of an answer, another output may fit a label by chance."""
ADVICE = (
    "If it does better in your own code, its preprocessing differs: check --image-size, "
    "--crop-pct, --mean, --std and --bgr."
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
        log.warning("The training split has %s, and never the other answer.", listed(lone))
    absent = [classes[label] for label in np.setdiff1d(np.arange(len(classes)), labels)]
    if absent and not manifest.task.multi_label:
        log.warning("No training rows for %s: a repair will forget such a class.", listed(absent))


def check_answers(labels: np.ndarray, logits: np.ndarray, names: list[str], stop: bool) -> None:
    """For a multi-label model, by AUROC: a rare label may never pass a half."""
    parts = [rows for rows in MULTI_LABEL.parts(labels) if np.ptp(labels[rows])]
    if not parts:
        return
    own, fits = [labels[rows[0]] // 2 for rows in parts], []
    for rows in parts:
        yes, ranks = labels[rows] % 2 == 1, rankdata(logits[rows, 1::2], axis=0)
        fits.append((ranks[yes].mean(axis=0) - ranks[~yes].mean(axis=0)) / len(rows) + 0.5)
    table, places = np.array(fits), np.arange(len(parts))
    outputs = linear_sum_assignment(table, maximize=True)[1]
    now, best = table[places, own], table[places, outputs]
    if (
        (best - now).max() >= GAIN
        and best[(best - now).argmax()] >= CLEAR_AUROC
        and best.mean() > now.mean()
    ):
        order = order_with(outputs, np.array(own), len(names))
        message = (
            f"The model's labels look out of order: its mean AUROC is {now.mean():.2f}, and would "
            f"be {best.mean():.2f} with --classes {shlex.quote(as_typed(names[n] for n in order))}"
        )
        _object(message, stop and min(np.bincount(labels[r] % 2).min() for r in parts) >= FEWEST)
    elif now.mean() < NEAR_CHANCE_AUROC:
        log.warning("The model's mean AUROC is %.2f, which is near chance. %s", now.mean(), ADVICE)


def _object(message: str, stop: bool) -> None:
    if stop:
        raise DebiasError(f"{message} (or give --keep-class-order to go on as it is).")
    log.warning("%s", message)


def check_fit(
    labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str], stop: bool
) -> None:
    """For data like the training data: elsewhere a shortcut alone can put a model near chance."""
    if not check_order(labels, predicted, classes, stop) and is_near_chance(labels, predicted):
        log.warning(
            "The model gets %s right, which is near chance. %s",
            *(f"{(labels == predicted).mean():.1%}", ADVICE),
        )


def check_order(
    labels: np.ndarray,
    predicted: np.ndarray,
    classes: Sequence[str],
    stop: bool,
    who: str = "model",
) -> bool:
    """Whether another order of classes fits far better. That warns, or can `stop` the work."""
    if better := far_better_order(labels, predicted, len(classes)):
        order = shlex.quote(as_typed(classes[index] for index in better.order))
        message = (
            f"The {who}'s classes look out of order: it gets {(labels == predicted).mean():.1%} "
            f"right, and would get {better.accuracy:.1%} with --classes {order}"
        )
        _object(message, stop)
    return better is not None


def warned(messages: Sequence[str]) -> list[str]:
    """Says each now, and gives them back for the reports."""
    for message in messages:
        log.warning("%s", message)
    return list(messages)

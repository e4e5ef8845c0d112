"""What is looked at before any training, because it would ruin a run without an error."""

import logging
import shlex
from collections.abc import Sequence

import numpy as np

from debias_cli.data.manifest import TRAIN, Manifest
from debias_cli.errors import DebiasError, listed
from debias_cli.evaluation.class_order import far_better_order, is_near_chance
from debias_cli.options.loading import as_typed

log = logging.getLogger(__name__)


def check_trainable(manifest: Manifest, classes: list[str]) -> None:
    counts = np.bincount(manifest.labels[manifest.rows(TRAIN)], minlength=len(classes))
    present = [name for name, count in zip(classes, counts, strict=True) if count]
    if len(present) < 2:
        found = f"only the class {present[0]!r}" if present else "no rows"
        raise DebiasError(
            f"The training split has {found}. Add training rows of at least two classes."
        )
    if absent := [name for name, count in zip(classes, counts, strict=True) if not count]:
        log.warning("No training rows for %s: a repair will forget such a class.", listed(absent))


def check_fit(
    labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str], stop: bool
) -> None:
    """For data like the training data: elsewhere a shortcut alone can put a model near chance."""
    if not check_order(labels, predicted, classes, stop) and is_near_chance(labels, predicted):
        log.warning(
            "The model gets %s right, which is near chance. If it does better in your own code, "
            "its preprocessing differs: check --image-size, --crop-pct, --mean and --std.",
            f"{(labels == predicted).mean():.1%}",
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
        if stop:
            raise DebiasError(f"{message} (or give --keep-class-order to go on as it is).")
        log.warning("%s", message)
    return better is not None


def warned(messages: Sequence[str]) -> list[str]:
    """Says each now, and gives them back for the reports."""
    for message in messages:
        log.warning("%s", message)
    return list(messages)

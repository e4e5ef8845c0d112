"""Whether a model is as sure as it is right."""

from dataclasses import dataclass

import numpy as np

from debias_cli.base.task import Task

BINS = 15


@dataclass(frozen=True)
class Calibration:
    confidence: float
    """The mean probability that the model gives its own answer."""
    accuracy: float
    error: float
    """The expected calibration error: the mean gap between those two, in bins of confidence."""

    @classmethod
    def of(cls, task: Task, logits: np.ndarray, labels: np.ndarray) -> "Calibration":
        predicted = task.predict(logits, labels)
        sure, right = task.probability(logits, predicted), predicted == labels
        bins = np.minimum((sure * BINS).astype(int), BINS - 1)
        error = np.abs(np.bincount(bins, sure - right)).sum() / len(labels)
        return cls(float(sure.mean()), float(right.mean()), float(error))


def false_alarms(predicted: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """For each class, the share of the other classes' rows that are taken for it."""
    wrongly = np.bincount(predicted[predicted != labels], minlength=classes)
    return wrongly / (len(labels) - np.bincount(labels, minlength=classes)).clip(min=1)

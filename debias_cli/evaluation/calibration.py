"""Measuring how well a model's confidence matches its accuracy."""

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
    """The expected calibration error: the mean gap between confidence and accuracy, over bins."""

    @classmethod
    def of(cls, task: Task, logits: np.ndarray, labels: np.ndarray) -> "Calibration":
        predicted = task.predict(logits, labels)
        sure, right = task.probability(logits, predicted), predicted == labels
        bins = np.minimum((sure * BINS).astype(int), BINS - 1)
        error = np.abs(np.bincount(bins, sure - right)).sum() / len(labels)
        return cls(float(sure.mean()), float(right.mean()), float(error))


def false_alarms(predicted: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Return each class's false positive rate: the share of other rows predicted as that class."""
    wrongly = np.bincount(predicted[predicted != labels], minlength=classes)
    return wrongly / (len(labels) - np.bincount(labels, minlength=classes)).clip(min=1)

"""What a model's logits mean: the loss, the prediction, and what counts as right."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import softmax
from torch import Tensor

Array = TypeVar("Array", np.ndarray, Tensor)

OUT_OF_CONTEST = -1e4
"""The logit of a class that is masked out. It is finite, so that zero times it is zero."""


class Task:
    """Single-label classification.

    A "question" is one label of a multi-label model, and a single-label model has just one. Each
    row answers one question, and `labels` holds each row's answer as the index of a class.
    """

    multi_label = False

    def classes(self, outputs: Sequence[str]) -> list[str]:
        """Return the names of the classes, given the names of the model's outputs."""
        return list(outputs)

    def questions(self, labels: Array) -> Array:
        """Return the index of the question that each of these classes belongs to."""
        return labels * 0

    def same_question(self, labels: Array, others: Array) -> Array:
        """Return a matrix that is True at [i, j] if labels[i] and others[j] share a question."""
        return self.questions(labels)[:, None] == self.questions(others)

    def choices(self, labels: np.ndarray) -> int:
        """Return how many classes a question has, in data with these labels."""
        return len(np.unique(labels))

    def contested(self, logits: Array, labels: Array) -> Array:
        """Return the logits with every class outside each row's own question masked out."""
        return logits

    def parts(self, labels: np.ndarray) -> list[np.ndarray]:
        """Return the indices of each question's rows, skipping questions that have none."""
        questions = self.questions(labels)
        return [np.flatnonzero(questions == each) for each in np.unique(questions)]

    def losses(self, logits: Tensor, labels: Tensor, margins: Tensor) -> Tensor:
        """Return each sample's cross-entropy, after taking its margin off its own class's logit."""
        logits = _with_margins(self.contested(logits, labels), labels, margins)
        return F.cross_entropy(logits, labels, reduction="none")

    def slopes(self, logits: Tensor, labels: Tensor, margins: Tensor) -> Tensor:
        """Return the derivative of each sample's loss with respect to a scale on all its logits."""
        logits = _with_margins(self.contested(logits, labels), labels, margins)
        return (logits.softmax(dim=1) * logits).sum(dim=1) - logits.gather(1, labels[:, None])[:, 0]

    def predict(self, logits: Array, labels: Array) -> Array:
        """Return each row's predicted class. `labels` only says which question the row answers."""
        return self.contested(logits, labels).argmax(1)

    def correct(self, logits: Array, labels: Array) -> Array:
        return self.predict(logits, labels) == labels

    def margin(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return how far each row's true class leads the best other class, in logits."""
        own = labels[:, None] == np.arange(logits.shape[1])
        return logits[own] - np.where(own, -np.inf, self.contested(logits, labels)).max(axis=1)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Return the probability of each class among those of its question, on the last axis."""
        return np.asarray(softmax(logits, axis=-1))

    def probability(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the probability that the model gives to each row's true class."""
        return softmax(self.contested(logits, labels), axis=1)[np.arange(len(labels)), labels]


class MultiLabelTask(Task):
    """Multi-label classification, in which each output is a question with the classes no and yes.

    The logit of no is 0, and that of yes is the output. An image has a row for each known answer.
    So a group is a label × an answer × an attribute's value, and any code that balances, selects by
    or gates on groups does so for each label.
    """

    multi_label = True

    def classes(self, outputs: Sequence[str]) -> list[str]:
        return [f"{name}={answer}" for name in outputs for answer in ("no", "yes")]

    def questions(self, labels: Array) -> Array:
        return labels // 2

    def choices(self, labels: np.ndarray) -> int:
        return 2

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return super().probabilities(logits.reshape(-1, 2)).reshape(logits.shape)

    def contested(self, logits: Array, labels: Array) -> Array:
        xp: Any = torch if isinstance(logits, Tensor) else np
        classes = xp.arange(logits.shape[1], device=logits.device)
        return xp.where(self.same_question(labels, classes), logits, OUT_OF_CONTEST)


SINGLE_LABEL = Task()
MULTI_LABEL = MultiLabelTask()


def task_of(multi_label: bool) -> Task:
    return MULTI_LABEL if multi_label else SINGLE_LABEL


def _with_margins(logits: Tensor, labels: Tensor, margins: Tensor) -> Tensor:
    own = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    return logits - margins[:, None] * own

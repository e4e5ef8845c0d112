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
"""Finite, so that its product with a probability of zero is zero."""


class Task:
    """Single-label classification. The losses take tensors, and the rest take arrays.

    A row answers one question, by naming one of that question's classes. Here there is only one.
    """

    multi_label = False

    def classes(self, outputs: Sequence[str]) -> list[str]:
        """From the names of a model's outputs."""
        return list(outputs)

    def questions(self, labels: Array) -> Array:
        """For each of these classes, the number of its question."""
        return labels * 0

    def same_question(self, labels: Array, others: Array) -> Array:
        """A table, with a row for each of `labels` and a column for each of `others`."""
        return self.questions(labels)[:, None] == self.questions(others)

    def choices(self, labels: np.ndarray) -> int:
        """How many classes a question has, in data with these labels."""
        return len(np.unique(labels))

    def contested(self, logits: Array, labels: Array) -> Array:
        """With only the classes of each row's own question left in the contest."""
        return logits

    def parts(self, labels: np.ndarray) -> list[np.ndarray]:
        """For each question that is answered, the places of its rows."""
        questions = self.questions(labels)
        return [np.flatnonzero(questions == each) for each in np.unique(questions)]

    def losses(self, logits: Tensor, labels: Tensor, margins: Tensor) -> Tensor:
        """Each sample's cross-entropy, in which its own class must lead by its margin."""
        logits = _with_margins(self.contested(logits, labels), labels, margins)
        return F.cross_entropy(logits, labels, reduction="none")

    def slopes(self, logits: Tensor, labels: Tensor, margins: Tensor) -> Tensor:
        """How fast each sample's loss grows as all its logits are scaled up."""
        logits = _with_margins(self.contested(logits, labels), labels, margins)
        return (logits.softmax(dim=1) * logits).sum(dim=1) - logits.gather(1, labels[:, None])[:, 0]

    def predict(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The labels say only which question each row asks."""
        return self.contested(logits, labels).argmax(axis=1)

    def correct(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.predict(logits, labels) == labels

    def probability(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return softmax(self.contested(logits, labels), axis=1)[np.arange(len(labels)), labels]


class MultiLabelTask(Task):
    """Each output is a question, whose classes are no and yes, with the logits 0 and the output.

    An image has a row for each answer that is known. So a group is a label × an answer × a value,
    and whatever evens out, selects by or gates on groups does so for each label.
    """

    multi_label = True

    def classes(self, outputs: Sequence[str]) -> list[str]:
        return [f"{name}={answer}" for name in outputs for answer in ("no", "yes")]

    def questions(self, labels: Array) -> Array:
        return labels // 2

    def choices(self, labels: np.ndarray) -> int:
        return 2

    def contested(self, logits: Array, labels: Array) -> Array:
        xp: Any = torch if isinstance(logits, Tensor) else np
        classes = xp.arange(logits.shape[1], device=logits.device)
        return xp.where(self.same_question(labels, classes), logits, OUT_OF_CONTEST)


SINGLE_LABEL, MULTI_LABEL = Task(), MultiLabelTask()


def task_of(multi_label: bool) -> Task:
    return MULTI_LABEL if multi_label else SINGLE_LABEL


def _with_margins(logits: Tensor, labels: Tensor, margins: Tensor) -> Tensor:
    own = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    return logits - margins[:, None] * own

"""A weak linear probe on an early layer.

A shortcut is easy to learn, so the probe learns the shortcut and little else. The rows that it
gets wrong are likely to be those where the shortcut misleads.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from debias_cli.base.task import OUT_OF_CONTEST, SINGLE_LABEL, Task
from debias_cli.data.groups.groups import Groups
from debias_cli.data.groups.signals import Signals
from debias_cli.data.manifest import folds_by_subject, rank_within

FOLDS = 3
INVERSE_REGULARISATION = 1e-3
SAMPLE_ROWS = 32_768
ROWS_PER_CLASS = 64
DESCRIPTION = (
    "each class's rows where a probe on an early layer is right, and those where it is wrong"
)


class Probe(NamedTuple):
    classes: np.ndarray
    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def fitted(
        cls, features: np.ndarray, labels: np.ndarray, freedom: float = INVERSE_REGULARISATION
    ) -> "Probe":
        # scikit-learn takes a second to import, which no other stage need wait for.
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler

        if len(np.unique(labels)) < 2:
            return cls(labels.max(initial=0)[None], np.zeros((1, features.shape[1])), np.zeros(1))
        scaler = StandardScaler().fit(features)
        regression = LogisticRegression(C=freedom, class_weight="balanced", max_iter=200)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the probe is meant to be weak
            warnings.filterwarnings("ignore", "The number of unique classes")
            regression.fit(scaler.transform(features), labels)
        weight = regression.coef_ / scaler.scale_
        bias = regression.intercept_ - weight @ scaler.mean_
        if len(weight) == 1:  # two classes share one logit
            weight, bias = np.vstack([0 * weight, weight]), np.hstack([0, bias])
        return cls(regression.classes_, np.ascontiguousarray(weight), bias)

    def predict(
        self, features: np.ndarray, among: np.ndarray | bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's predicted class and its probability. `among` masks the choices."""
        chances = self.chances(features, among)
        return self.classes[chances.argmax(axis=1)], chances.max(axis=1)

    def answer(
        self, features: np.ndarray, labels: np.ndarray, task: Task
    ) -> tuple[np.ndarray, np.ndarray]:
        """Predict as `predict` does, but only among the classes of each row's own question.

        A question is one label of a multi-label model. A single-label model has just one.
        """
        return self.predict(features, task.same_question(labels, self.classes))

    def chances(self, features: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
        return softmax(
            np.where(among, features @ self.weight.T + self.bias, OUT_OF_CONTEST), axis=1
        )


class Folds(NamedTuple):
    """The probe's folds, so that no row is scored by a probe that was fitted on it."""

    labels: np.ndarray
    numbers: np.ndarray
    """Each row's fold. Rows outside the training split are in an extra fold, numbered FOLDS."""
    sample: np.ndarray
    """The rows that probes are fitted on, in order: all, or an equal share for each class."""
    task: Task = SINGLE_LABEL

    @classmethod
    def of(
        cls,
        labels: np.ndarray,
        train_rows: np.ndarray,
        rng: np.random.Generator,
        subjects: np.ndarray | None = None,
        task: Task = SINGLE_LABEL,
    ) -> "Folds":
        numbers, ranks = np.full(len(labels), FOLDS), rank_within(labels[train_rows], rng)
        # Adding the label spreads the classes of one or two rows over the folds.
        numbers[train_rows] = (ranks + labels[train_rows]) % FOLDS
        if subjects is not None:
            numbers[train_rows] = folds_by_subject(subjects[train_rows], labels[train_rows], FOLDS)
        quota = max(ROWS_PER_CLASS, SAMPLE_ROWS // len(np.unique(labels[train_rows])))
        return cls(labels, numbers, train_rows[ranks < quota], task)

    def probe(self, fold: int, sampled: np.ndarray) -> Probe:
        """Fit a probe on the sample's rows outside `fold`, given the whole sample's features."""
        others = self.numbers[self.sample] != fold
        features, labels = sampled[others], self.labels[self.sample][others]
        parts = self.task.parts(labels) or [np.arange(0)]
        probes = [Probe.fitted(features[rows], labels[rows]) for rows in parts]
        return Probe(*map(np.concatenate, zip(*probes, strict=True)))

    def predict(
        self, probes: Sequence[Probe], rows: np.ndarray, features: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        predicted, confidence = np.empty_like(rows), np.empty(len(rows))
        for fold, probe in enumerate(probes):
            asked = self.numbers[rows] == fold
            predicted[asked], confidence[asked] = probe.answer(
                features[asked], self.labels[rows[asked]], self.task
            )
        return predicted, confidence


def from_probe(signals: Signals) -> Groups:
    """Return groups in which a row conflicts if the probe predicts another class than its own."""
    labels, predicted = signals.labels, signals.probe
    bias = predicted, signals.confidence
    return Groups(signals.rows, labels, predicted, predicted != labels, DESCRIPTION, bias=bias)

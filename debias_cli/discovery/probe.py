"""A weak linear probe on an early layer.

A shortcut is easy to learn, so the probe learns the shortcut and little else. The rows that it
gets wrong are likely to be those where the shortcut misleads.
"""

import warnings
from collections.abc import Callable

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from debias_cli.data.manifest import rank_within

FOLDS = 3
INVERSE_REGULARISATION = 1e-3


def probe_predictions(
    features: np.ndarray,
    labels: np.ndarray,
    train_rows: np.ndarray,
    rng: np.random.Generator,
    progress: Callable[[int, int], None],
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class and its probability, from a probe fitted on other training rows."""
    folds = np.full(len(labels), FOLDS)  # the last fold is the rows that no probe is fitted on
    train_labels = labels[train_rows]
    # Adding the label spreads the classes of one or two rows over the folds.
    folds[train_rows] = (rank_within(train_labels, rng) + train_labels) % FOLDS
    predicted, confidence = np.empty_like(labels), np.empty(len(labels))
    for fold in range(FOLDS + 1):
        progress(fold, FOLDS + 1)
        asked, fitted = folds == fold, (folds != fold) & (folds != FOLDS)
        if asked.any():
            predicted[asked], confidence[asked] = fit_and_predict(
                features[fitted], labels[fitted], features[asked]
            )
    progress(FOLDS + 1, FOLDS + 1)
    return predicted, confidence


def fit_and_predict(
    features: np.ndarray, labels: np.ndarray, asked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if len(np.unique(labels)) < 2:
        return np.full(len(asked), labels.max(initial=0)), np.ones(len(asked))
    regression = LogisticRegression(C=INVERSE_REGULARISATION, class_weight="balanced", max_iter=200)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the probe is meant to be weak
        warnings.filterwarnings("ignore", "The number of unique classes")
        probe = make_pipeline(StandardScaler(), regression).fit(features, labels)
    return probe.predict(asked), probe.predict_proba(asked).max(axis=1)


def probe_cells(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """A number for each class × (probe right, probe wrong): even where right, odd where wrong."""
    return 2 * labels + (predicted != labels)

"""Carrying the scores of a sample over to all rows, through the checkpoint's own features."""

from collections.abc import Iterable

import numpy as np

PENALTIES = np.logspace(0, 5, 11)


def spread(sampled: np.ndarray, scores: np.ndarray, features: Iterable[np.ndarray]) -> np.ndarray:
    """Fit a ridge regression from `sampled` features to `scores`, and apply it to all `features`.

    A regression shrinks towards the mean, so its output is stretched to the scores' own spread.
    """
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    ridge = make_pipeline(StandardScaler(), RidgeCV(PENALTIES, alpha_per_target=True)).fit(
        sampled, scores
    )

    def predict(part: np.ndarray) -> np.ndarray:
        return ridge.predict(part).reshape(len(part), -1)

    mean = scores.mean(axis=0)
    stretch = scores.std(axis=0) / predict(sampled).std(axis=0).clip(min=1e-12)
    return np.concatenate([mean + stretch * (predict(part) - mean) for part in features])

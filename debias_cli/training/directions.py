"""Linear changes to a model's logits, fitted to its embeddings of the training rows."""

import numpy as np

from debias_cli.base.task import Task
from debias_cli.groups.groups import cells_of
from debias_cli.selection.head_sweep import Direction
from debias_cli.training.head import LEAST_SPREAD
from debias_cli.training.taskset import TaskSet, equalised

RIDGE = 1.0


def towards(
    embeddings: np.ndarray, targets: np.ndarray, penalty: float, chances: np.ndarray | None = None
) -> Direction:
    """Fit the `targets` by ridge regression on standardised embeddings."""
    from sklearn.linear_model import Ridge

    spread = embeddings.std(axis=0)
    spread = spread.clip(min=LEAST_SPREAD * spread.mean() or 1)
    chances = np.full(len(targets), 1 / len(targets)) if chances is None else chances
    ridge = Ridge(penalty).fit(embeddings.astype(float) / spread, targets, chances)
    return Direction((ridge.coef_ / spread).astype(np.float32), ridge.intercept_.astype(np.float32))


def of_shortcut(
    embeddings: np.ndarray, rows: TaskSet, labels: np.ndarray, classes: int, task: Task
) -> Direction:
    """Fit the logits that the shortcut alone would give.

    The rows are weighted as if the shortcut pointed to every class equally often, whatever a row's
    own class is. The class then tells the regression nothing.
    """
    targets = np.zeros((len(embeddings), classes), np.float32)
    targets[np.arange(len(targets)), rows.bias_labels] = rows.bias_odds
    cells, others = cells_of(labels, rows.conflicting), max(1, task.choices(labels) - 1)
    weights = np.where(rows.conflicting, others, 1) / np.bincount(cells)[cells]
    parts = [
        towards(embeddings[own], targets[own], RIDGE, equalised(labels[own], weights[own]))
        for own in task.parts(labels)
    ]
    return Direction(*(np.sum(each, axis=0) for each in zip(*parts, strict=True)))

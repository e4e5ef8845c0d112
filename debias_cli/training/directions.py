"""Linear changes to a model's logits, fitted to its embeddings of the training rows."""

import numpy as np

from debias_cli.base.task import Task
from debias_cli.data.groups.groups import cells_of
from debias_cli.evaluation.selection.head_sweep import Direction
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
    embeddings: np.ndarray, rows: TaskSet, labels: np.ndarray, logits: np.ndarray, task: Task
) -> Direction:
    """Fit the `logits` that the shortcut alone would give to these rows.

    The rows are weighted as if each class had every value of the shortcut equally often. The class
    then tells the regression nothing.
    """
    contested = task.same_question(labels, np.arange(logits.shape[1]))
    targets = contested * (logits - np.mean(logits, axis=1, keepdims=True, where=contested))
    values = min(task.choices(labels), len(np.unique(rows.groups[~rows.conflicting])))
    cells = cells_of(labels, rows.conflicting)
    weights = np.where(rows.conflicting, max(1, values - 1), 1) / np.bincount(cells)[cells]
    parts = [
        towards(embeddings[own], targets[own], RIDGE, equalised(labels[own], weights[own]))
        for own in task.parts(labels)
    ]
    return Direction(*(np.sum(each, axis=0) for each in zip(*parts, strict=True)))

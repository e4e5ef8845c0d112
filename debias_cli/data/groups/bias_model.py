"""A bias model: the class, as the attributes of an audit's findings alone would predict it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from debias_cli.data.groups.groups import FEWEST, Groups
from debias_cli.data.groups.probe import Probe

FREEDOM = 1.0
"""The logistic regression's C, the inverse of its regularisation."""
PART = 8192
"""The number of rows that are predicted at a time."""


def fitted(
    shortcuts: Sequence[np.ndarray], labels: np.ndarray, sample: np.ndarray, chance: float = 0.5
) -> pd.DataFrame:
    """Fit a bias model on the `sample` rows, and return its predictions for every row.

    `shortcuts` holds the features of each shortcut. A row is bias-conflicting if any one shortcut
    gives its class less than this `chance`, divided by the number of other classes.
    """
    each = [_predicted(features, labels, sample) for features in shortcuts]
    joint = each[0]
    if len(each) > 1:
        joint = _predicted(np.hstack(shortcuts), labels, sample)
    least = chance / max(1, len(np.unique(labels[sample])) - 1)
    against = np.any([table["own"] < least for table in each], axis=0)
    # A handful of such rows is likely to be misread, and would be drawn as often as all the rest.
    against &= np.bincount(labels[sample], against[sample], labels.max() + 1)[labels] >= FEWEST
    return joint.assign(conflicting=against.astype(int)).round(4)


def neutral(labels: np.ndarray) -> pd.DataFrame:
    """Return the predictions for a yes-or-no label with no shortcut: all aligned, at even odds."""
    return pd.DataFrame({"predicted": labels, "confidence": 0.5, "own": 0.5, "conflicting": 0})


def from_bias_model(
    table: pd.DataFrame, labels: np.ndarray, description: str, named: bool
) -> Groups:
    predicted, conflicting = table["predicted"].to_numpy(), table["conflicting"].to_numpy(bool)
    bias, own = (predicted, table["confidence"].to_numpy()), table["own"].to_numpy()
    rows = np.arange(len(labels))
    return Groups(rows, labels, predicted, conflicting, description, [], bias, own, named)


def _predicted(features: np.ndarray, labels: np.ndarray, sample: np.ndarray) -> pd.DataFrame:
    """Return each row's predicted class, its probability, and that of the row's own class."""
    model, parts = Probe.fitted(features[sample], labels[sample], FREEDOM), []
    for start in range(0, len(labels), PART):
        chances = model.chances(features[start : start + PART])
        own = labels[start : start + PART, None] == model.classes
        part = {"predicted": model.classes[chances.argmax(1)], "confidence": chances.max(1)}
        parts.append(pd.DataFrame(part | {"own": (chances * own).sum(1)}))
    return pd.concat(parts, ignore_index=True)

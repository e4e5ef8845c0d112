"""Groups from the checkpoint's own errors, as in JTT."""

import numpy as np

from debias_cli.data.groups.groups import Groups
from debias_cli.data.groups.signals import Signals

LEAST_SURE = 0.02
"""The share of rows that count as errors even if the checkpoint has memorised them."""
DESCRIPTION = "each class's rows that the checkpoint gets wrong or is least sure of, and the rest"


def from_errors(signals: Signals) -> Groups:
    own = signals.probability
    wrong = ~signals.correct | (own < np.quantile(own, LEAST_SURE))
    values = wrong.astype(np.int64)
    return Groups(signals.rows, signals.labels, values, wrong, DESCRIPTION, alignment=own)

"""Figures as one flat dictionary, which experiment trackers can log as it is."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Mapping

LONGEST_KEY = 200
"""MLflow allows 250 characters, which leaves room for a hash and for a prefix of the user's."""


def flat_metrics(figures: Mapping[str, float | None]) -> dict[str, float]:
    """Return the figures that have a value, under keys that MLflow and Weights & Biases accept.

    A key has only lower-case letters, digits and underscores. If that spelling would lose letters
    of the name, or would be another name's too, the key ends with a hash of the name.
    """
    keys = {name: re.sub("[^a-z0-9]+", "_", name.lower()).strip("_") for name in figures}
    uses = Counter(keys.values())
    metrics = {}
    for name, value in figures.items():
        key = keys[name]
        if uses[key] > 1 or len(key) > LONGEST_KEY or not name.isascii():
            digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()
            key = f"{key[:LONGEST_KEY]}_{digest[:8]}"
        if value is not None and math.isfinite(value):
            metrics[key] = float(value)
    return metrics

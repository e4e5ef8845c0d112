"""The groups of the shortcuts that a user named or accepted, for every row of a run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from debias_cli.auditing.reader import Reading
from debias_cli.auditing.spreading import spread
from debias_cli.data.attribute import Attribute
from debias_cli.data.groups.attributes import from_attributes
from debias_cli.data.groups.groups import Groups
from debias_cli.data.manifest import TRAIN, distinct
from debias_cli.data.rows import Rows
from debias_cli.models.outputs import Outputs

FEATURES = ("embeddings", "shallow")


def everywhere(outputs: Outputs, reading: Reading) -> Attribute:
    """Extend an attribute that was read in a sample to all the rows."""
    (attribute, divide), rows = reading, np.arange(len(outputs.rows.labels))
    if len(attribute.rows) == len(rows):
        return attribute
    known = attribute.scores if divide else np.eye(len(attribute.values))[attribute.codes]
    assert known is not None, "a divider divides scores"
    scores = spread_out(outputs, attribute.rows, known)
    codes, weights = divide(scores) if divide else scores.argmax(axis=1), np.ones(len(rows))
    return replace(
        attribute, rows=rows, codes=codes, weights=weights, scores=scores, certainty=None
    )


def spread_out(outputs: Outputs, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return scores for every row of the run, predicted from the known `scores` of `rows`."""
    if len(rows) == len(outputs.rows.labels):
        return scores
    numbers = outputs.rows.image_numbers
    every, images = distinct(numbers, np.arange(len(outputs.rows.labels)))
    own, _ = distinct(numbers, rows)  # repeats would mislead the choice of ridge penalty
    sampled = np.hstack([outputs.embedded(key, rows[own]) for key in FEATURES])
    shards = zip(*(outputs.shards(key, every) for key in FEATURES), strict=True)
    features = (np.hstack([last, early]) for (_, last), (_, early) in shards)
    found = spread(sampled, scores[own], features)
    found[images[rows]] = scores
    return found[images]


def groups_of(rows: Rows, attributes: Sequence[Attribute]) -> Groups:
    """Return the groups that these attributes give. Each covers every row, or one question's."""
    training, parts = (rows.samples["split"] == TRAIN).to_numpy(), []
    for question, own in rows.questions.items():
        relevant = [each.among(own) for each in attributes if each.question in ("", question)]
        parts.append(from_attributes(relevant, rows.labels, training).where(own))
    return Groups.joined(parts, rows.task)

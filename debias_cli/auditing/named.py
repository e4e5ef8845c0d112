"""The groups of the shortcuts that a user named, for every row of a run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from debias_cli.auditing.encoding import Encoding
from debias_cli.auditing.spreading import spread
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import as_listed
from debias_cli.base.options.settings import columns_among
from debias_cli.data.attribute import Attribute
from debias_cli.data.groups.attributes import from_attributes
from debias_cli.data.groups.columns import column_attribute
from debias_cli.data.groups.groups import Groups
from debias_cli.data.manifest import TRAIN, distinct
from debias_cli.evaluation.columns import column_cells
from debias_cli.models.outputs import Outputs

FEATURES = ("embeddings", "shallow")


def named_attribute(encoding: Encoding, shortcut: str, everywhere: bool = False) -> Attribute:
    """Return the attribute that one --shortcut names, as a column or in words.

    Words are read on the audit's sample only. With `everywhere`, they are extended to all rows.
    """
    for name in columns_among([shortcut]):
        if not (attribute := column_attribute(name, column_cells(encoding.rows, [name])[name])):
            raise DebiasError(
                f"{name} has too many values to compare. Give --group a column with fewer."
            )
        if len(attribute.values) < 2:
            raise DebiasError(
                f"Every row has the same {name}, so there is nothing to compare. Give --group a "
                "column with two values or more."
            )
        return replace(attribute, shortcut=shortcut)
    manifest = encoding.rows.manifest
    if attribute := manifest.modality.named(shortcut, manifest, encoding.vocabulary.lists):
        return attribute
    words, entry = encoding.words(), encoding.vocabulary.entry_of(as_listed(shortcut))
    attribute, divide = words.divided(entry)
    if not everywhere:
        return attribute
    every = spread_out(encoding.outputs, attribute.rows, words.scores(entry.phrases))
    rows = np.arange(len(every))
    weights = np.ones(len(rows))
    return replace(attribute, rows=rows, codes=divide(every), weights=weights, scores=every)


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


def named_groups(encoding: Encoding, shortcuts: Sequence[str]) -> Groups:
    """Return the groups that these shortcuts give, for every row of the run."""
    rows = encoding.rows
    attributes = [named_attribute(encoding, shortcut, everywhere=True) for shortcut in shortcuts]
    training = (rows.samples["split"] == TRAIN).to_numpy()
    parts = [
        from_attributes([each.among(own) for each in attributes], rows.labels, training).where(own)
        for own in rows.questions.values()
    ]
    return Groups.joined(parts, rows.task)

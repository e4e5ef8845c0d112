"""Attributes in words, which an image-and-text model reads from the pictures."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from debias_cli.groups.sample import Sample
from debias_cli.groups.suspects import Suspect, centres_of, nearest
from debias_cli.groups.vocabulary import Entry, Vocabulary
from debias_cli.options.loading import as_typed

TEMPLATE = "a photo of {}."
ROWS_PER_VALUE = 20
SHOWN = 0.15
"""The share of the pictures that must show a subject, for its topic to be used."""


@dataclass(frozen=True)
class Words:
    sample: Sample
    images: np.ndarray
    """The embedding of each row of the sample."""
    texts: Callable[[Sequence[str]], Mapping[str, np.ndarray]]

    def scores(self, phrases: Mapping[str, list[str]]) -> np.ndarray:
        """For each row and value, the cosine to the value's phrases, less the row's mean."""
        vectors = self._vectors([phrase for each in phrases.values() for phrase in each])
        means = np.stack([np.mean([vectors[p] for p in each], axis=0) for each in phrases.values()])
        scores = self.images @ (means / np.linalg.norm(means, axis=1, keepdims=True)).T
        return scores - scores.mean(axis=1, keepdims=True)

    def suspect(self, entry: Entry) -> Suspect:
        scores, (rows, weights) = self.scores(entry.phrases), self.sample
        codes = divider(scores)(scores)
        return Suspect(
            entry.name,
            "words",
            list(entry.phrases),
            rows,
            codes,
            weights,
            entry.personal,
            as_typed(entry.phrases),
            [" ".join(each) for each in entry.phrases.values()],
        )

    def suspects(self, vocabulary: Vocabulary) -> list[Suspect]:
        """Those of the topics that suit the pictures."""
        absent = set()
        if subjects := vocabulary.subjects:
            counts = np.bincount(self.scores(subjects).argmax(axis=1), minlength=len(subjects))
            absent = {s for s, n in zip(subjects, counts, strict=True) if n < SHOWN * counts.sum()}
        entries = [entry for entry in vocabulary.entries if entry.topic not in absent]
        self._vectors([p for entry in entries for each in entry.phrases.values() for p in each])
        return [self.suspect(entry) for entry in entries]

    def _vectors(self, phrases: list[str]) -> dict[str, np.ndarray]:
        found = self.texts([TEMPLATE.format(phrase) for phrase in phrases])
        return {phrase: found[TEMPLATE.format(phrase)] for phrase in phrases}


def divider(scores: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From scores like these to values, by a Gaussian mixture with one shared covariance.

    k-means alone cuts into a common value, whose strays then outnumber a rare group's true rows.
    """
    from sklearn.mixture import GaussianMixture

    centres, spread = centres_of(scores), scores.std()
    if not spread or len(scores) < ROWS_PER_VALUE * len(centres):
        return partial(nearest, centres=centres)

    def free(some: np.ndarray) -> np.ndarray:
        return some[:, :-1].astype(float) / spread  # a row's scores sum to zero

    mixture = GaussianMixture(
        len(centres), covariance_type="tied", means_init=free(centres), random_state=0
    )
    with warnings.catch_warnings(action="ignore"):  # of convergence, which needn't be exact
        mixture.fit(free(scores))
    return lambda some: mixture.predict(free(some))

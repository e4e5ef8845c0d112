"""Attributes in words, which an image-and-text model reads from the pictures."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from debias_cli.auditing.vocabulary import Entry, Vocabulary
from debias_cli.data.attribute import Attribute
from debias_cli.data.sample import Sample
from debias_cli.groups.attributes import association, centres_of, nearest
from debias_cli.options.loading import as_typed

TEMPLATE = "a photo of {}."
ROWS_PER_VALUE = 20
"""A Gaussian mixture is tried only if the sample has this many rows for each value."""
SHOWN = 0.15
"""The share of the pictures that must show a subject, for its topic to be used."""

Divider = Callable[[np.ndarray], np.ndarray]
"""A function that takes each row's scores, and returns the number of each row's value."""


@dataclass(frozen=True)
class Words:
    sample: Sample
    images: np.ndarray
    """The embedding of each row of the sample."""
    texts: Callable[[Sequence[str]], Mapping[str, np.ndarray]]
    training: tuple[np.ndarray, np.ndarray] | None = None
    """For every row of the data, its label and whether it is a training row."""

    def scores(self, phrases: Mapping[str, list[str]]) -> np.ndarray:
        """Return each row's cosine similarity to each value's phrases, less the row's mean."""
        vectors = self._vectors([phrase for each in phrases.values() for phrase in each])
        means = np.stack([np.mean([vectors[p] for p in each], axis=0) for each in phrases.values()])
        scores = self.images @ (means / np.linalg.norm(means, axis=1, keepdims=True)).T
        return scores - scores.mean(axis=1, keepdims=True)

    def attribute(self, entry: Entry) -> Attribute:
        return self.divided(entry)[0]

    def divided(self, entry: Entry) -> tuple[Attribute, Divider]:
        """Return the entry's attribute, and the divider that gave the rows their values.

        The divider is the one whose values are most associated with the class in training.
        """
        scores, (rows, weights) = self.scores(entry.phrases), self.sample
        phrases = [" ".join(each) for each in entry.phrases.values()]
        rest = weights, entry.personal, as_typed(entry.phrases), phrases
        ways = [
            (
                Attribute(entry.name, "words", list(entry.phrases), rows, divide(scores), *rest),
                divide,
            )
            for divide in _dividers(scores)
        ]
        return max(ways, key=lambda way: self._association(way[0]))

    def _association(self, attribute: Attribute) -> float:
        if self.training is None:
            return 0
        return association(attribute.table(*self.training), attribute.table(*self.training, 2))

    def attributes(self, vocabulary: Vocabulary) -> list[Attribute]:
        """Return the vocabulary's attributes, except for topics that the pictures don't show."""
        absent = set()
        if subjects := vocabulary.subjects:
            counts = np.bincount(self.scores(subjects).argmax(axis=1), minlength=len(subjects))
            absent = {s for s, n in zip(subjects, counts, strict=True) if n < SHOWN * counts.sum()}
        entries = [entry for entry in vocabulary.entries if entry.topic not in absent]
        self._vectors([p for entry in entries for each in entry.phrases.values() for p in each])
        return [self.attribute(entry) for entry in entries]

    def _vectors(self, phrases: list[str]) -> dict[str, np.ndarray]:
        prompts = {phrase: TEMPLATE.format(phrase).lower() for phrase in phrases}
        found = self.texts(list(prompts.values()))
        return {phrase: found[prompt] for phrase, prompt in prompts.items()}


def _dividers(scores: np.ndarray) -> Iterator[Divider]:
    """Yield two ways to assign values: k-means, and a Gaussian mixture with one shared covariance.

    k-means assigns some rows of a common value to a rare one, where they can outnumber its true
    rows. The mixture doesn't, but it can mistake the tail of skewed scores for a value.
    """
    from sklearn.mixture import GaussianMixture

    centres, spread = centres_of(scores), scores.std()
    yield partial(nearest, centres=centres)
    if not spread or len(scores) < ROWS_PER_VALUE * len(centres):
        return

    def free(some: np.ndarray) -> np.ndarray:
        return some[:, :-1].astype(float) / spread  # a row's scores sum to zero

    mixture = GaussianMixture(
        len(centres), covariance_type="tied", means_init=free(centres), random_state=0
    )
    with warnings.catch_warnings(action="ignore"):  # it needn't converge exactly
        mixture.fit(free(scores))
    yield lambda some: mixture.predict(free(some))

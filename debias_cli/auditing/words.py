"""Attributes in words, which an image-and-text model reads from the pictures."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from debias_cli.auditing.reliance import balanced, centred
from debias_cli.auditing.vocabulary import PEOPLE, Entry, Vocabulary
from debias_cli.base.options.loading import as_typed
from debias_cli.data.attribute import Attribute
from debias_cli.data.groups.attributes import association, centres_of, nearest
from debias_cli.data.sample import Sample

TEMPLATE = "a photo of {}."
ROWS_PER_VALUE = 20
"""A Gaussian mixture is tried only if the sample has this many rows for each value."""
SHOWN = 0.15
"""The share of the pictures that must show a subject, for its topic to be used."""
STANDS_OUT = 4
"""How many standard deviations above the other phrases a group's name must score."""
SEEN = 0.15
"""A group's name must be among this share of the phrases that best describe its pictures."""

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
        scores = self.scores(entry.phrases)
        undivided = Attribute(
            name=entry.name,
            source="words",
            values=list(entry.phrases),
            rows=self.sample.rows,
            codes=scores.argmax(axis=1),
            weights=self.sample.weights,
            personal=entry.personal,
            shortcut=as_typed(entry.phrases),
            phrases=[" ".join(each) for each in entry.phrases.values()],
            external=entry.is_users,
            scores=scores,
        )
        ways = [(replace(undivided, codes=divide(scores)), divide) for divide in _dividers(scores)]
        return max(ways, key=lambda way: self._association(way[0]))

    def _association(self, attribute: Attribute) -> float:
        if self.training is None:
            return 0
        return association(attribute.table(*self.training), attribute.table(*self.training, 2))

    def attributes(self, vocabulary: Vocabulary) -> list[Attribute]:
        """Return the vocabulary's attributes, except for topics that the pictures don't show."""
        return [
            replace(
                self.attribute(entry), trait_of=entry.topic * (entry.topic in vocabulary.subjects)
            )
            for entry in self._shown(vocabulary)
        ]

    def readings(self, vocabulary: Vocabulary) -> np.ndarray | None:
        """Return each row's score for every value of those attributes, if there are any."""
        scores = [self.scores(entry.phrases) for entry in self._shown(vocabulary)]
        return np.hstack(scores) if scores else None

    def _shown(self, vocabulary: Vocabulary) -> list[Entry]:
        absent = self.absent(vocabulary)
        entries = [entry for entry in vocabulary.entries if entry.topic not in absent]
        self._vectors([p for entry in entries for each in entry.phrases.values() for p in each])
        return entries

    def named(self, group: Attribute, vocabulary: Vocabulary) -> Attribute:
        """Name a group after the phrase that best tells it from the rest of its class, if one fits.

        A phrase fits if it stands far out among all phrases for that difference, and is also one of
        the best descriptions of the group's pictures by themselves.
        """
        absent = self.absent(vocabulary)
        topics = {p: topic for topic, some in vocabulary.phrases.items() for p in some}
        if not (topics and self.training):
            return group
        labels = self.training[0][group.rows]
        weights, vectors = balanced(group.weights, labels), self._vectors([*topics])
        scores = self.images @ np.stack([*vectors.values()]).T
        contrast = (weights * centred(group.codes, labels, weights)) @ scores
        contrast = (contrast - np.median(contrast)) / max(contrast.std(), 1e-12)
        for place in np.argsort(-abs(contrast)):
            phrase, side = [*topics][place], int(contrast[place] > 0)
            shown = scores[group.codes == side].mean(axis=0)
            is_seen = (shown > shown[place]).mean() <= SEEN and topics[phrase] not in absent
            if abs(contrast[place]) >= STANDS_OUT and is_seen:
                values = [f"not showing {phrase}", f"showing {phrase}"][:: 1 if side else -1]
                return replace(group, name=phrase, values=values, personal=topics[phrase] == PEOPLE)
        return group

    def absent(self, vocabulary: Vocabulary) -> set[str]:
        """Return the topics whose subject is the best description of too few of the pictures."""
        subjects = vocabulary.subjects
        if not (vectors := self._vectors([p for some in subjects.values() for p in some])):
            return set()
        scores = self.images @ np.stack([*vectors.values()]).T
        best = np.array([*vectors])[scores.argmax(axis=1)]
        return {topic for topic, some in subjects.items() if np.isin(best, some).mean() < SHOWN}

    def _vectors(self, phrases: list[str]) -> dict[str, np.ndarray]:
        prompts = {phrase: TEMPLATE.format(phrase).lower() for phrase in phrases}
        found = self.texts(list(prompts.values()))
        return {phrase: found[prompt] for phrase, prompt in prompts.items()}


def is_seen(attribute: Attribute) -> bool:
    """Return whether each value's rows are, on average, better described by it than by the others.

    Scores can always be divided, even if every picture has the same value, or none has any.
    """
    assert attribute.scores is not None, "an attribute in words has them"
    values = np.unique(attribute.codes)
    best = [attribute.scores[attribute.codes == each].mean(axis=0).argmax() for each in values]
    return np.array_equal(best, values)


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

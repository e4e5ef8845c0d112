"""Reading a shortcut's values in the rows of some data, however the user has defined it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from debias_cli.auditing.refining import joined, standardised
from debias_cli.auditing.review.examples import Sorted
from debias_cli.auditing.review.learning import LIKELY, learned
from debias_cli.auditing.review.shortcut import NO_EDIT, Shortcut
from debias_cli.auditing.vocabulary import Vocabulary
from debias_cli.auditing.words import Divider, Words
from debias_cli.base.errors import DebiasError, did_you_mean, listed
from debias_cli.base.spelling import loosely
from debias_cli.data.attribute import UNKNOWN, Attribute
from debias_cli.data.groups.columns import column_attribute
from debias_cli.data.manifest import Manifest, distinct
from debias_cli.data.sample import Sample

log = logging.getLogger(__name__)

EXAMPLES = "examples"
"""The source of an attribute that is learned from a user's examples."""
NO_WORDS = (
    "A shortcut in words needs pictures, and an encoder to read its words in them. Give --encoder "
    "a SigLIP or CLIP model, or name a column with --group."
)
MOST_KINDS = 20
"""The number of a multi-label model's combinations of answers that are treated as classes."""


class Reading(NamedTuple):
    attribute: Attribute
    divide: Divider | None = None
    """Gives values to other rows from their scores, if the highest score doesn't."""


@dataclass(frozen=True)
class Reader:
    """Each function is called only if a definition needs it, so a column opens no input."""

    manifest: Manifest
    vocabulary: Vocabulary
    sample: Callable[[], Sample]
    """Returns the rows in which to read an attribute that a model must estimate."""
    cells: Callable[[str], np.ndarray]
    """Returns a column's text for every row."""
    measure: Callable[[Sample], pd.DataFrame]
    embed: Callable[[np.ndarray], np.ndarray] | None
    """Returns the encoder's embedding of some rows. It is None if there is no encoder."""
    texts: Callable[[Sequence[str]], Mapping[str, np.ndarray]]
    training: np.ndarray | None = None
    """Whether each row is a training row, if any is."""
    teaching: np.ndarray | None = None
    """Whether each row may teach a probe, if not all may."""
    likely: float = LIKELY
    """The chance from which a row is given a value that is unusual in its class."""

    def read(self, shortcut: Shortcut, examples: Sorted | None = None) -> Reading:
        """Return the attribute that an entry defines, given the rows of any `examples`."""
        if not shortcut.decision:
            return self._read(shortcut, examples)
        try:
            self._check(shortcut)
            attribute, divide = self._read(shortcut, examples)
        except DebiasError as error:
            raise DebiasError(f'The shortcut "{shortcut.name}" can\'t be read. {error}') from error
        named = replace(attribute, alias=shortcut.name, decision=shortcut.decision)
        return Reading(replace(named, edit=shortcut.edit), divide)

    def _check(self, shortcut: Shortcut) -> None:
        """Refuse a definition or an edit that is for the other kind of input."""
        if self.manifest.modality.reads_lists:
            if shortcut.words:
                raise DebiasError("The key words describes pictures. For texts, give terms.")
            if shortcut.edit not in ("", "words", NO_EDIT):
                raise DebiasError(f"The edit {shortcut.edit!r} is for images. Delete that line.")
        elif shortcut.terms:
            raise DebiasError("The key terms lists words of a text. For images, give words.")
        elif shortcut.edit == "words":
            raise DebiasError("The edit 'words' is for texts. Delete that line.")

    def _read(self, shortcut: Shortcut, examples: Sorted | None) -> Reading:
        manifest, modality = self.manifest, self.manifest.modality
        if examples and len(examples.rows):
            return Reading(self._of_examples(shortcut, examples))
        if shortcut.column:
            return Reading(replace(self._of_column(shortcut.column), shortcut=shortcut.short_form))
        if shortcut.measure and shortcut.decision and not modality.reads_lists:
            return Reading(self._of_files(shortcut.measure))
        if attribute := modality.named(shortcut.short_form, manifest, self.vocabulary.lists):
            return Reading(attribute)
        entry = self.vocabulary.entry_of(shortcut.words)
        return Reading(*self._words(self.sample()).divided(entry))

    def _of_column(self, name: str) -> Attribute:
        if not (attribute := column_attribute(name, self.cells(name))):
            raise DebiasError(f"{name} has too many values to compare. Name a column with fewer.")
        if len(attribute.values) < 2:
            raise DebiasError(
                f"Every row has the same {name}, so there is nothing to compare. Name a column "
                "with two values or more."
            )
        return attribute

    def _of_files(self, name: str) -> Attribute:
        known = {loosely(each.name): each for each in self._file_attributes}
        if not known:
            raise DebiasError("A property is measured in the files, and a Dataset has none.")
        if not (found := known.get(loosely(name))):
            names = [each.name for each in known.values()]
            raise DebiasError(
                f"Images have no property {name!r}. There are: {listed(names, len(names))}."
                f"{did_you_mean(name, names)}"
            )
        return replace(found, external=True)

    @cached_property
    def _file_attributes(self) -> list[Attribute]:
        """The properties of every row's file, since no features could stand in for its metadata."""
        every = Sample(np.arange(len(self.manifest)), np.ones(len(self.manifest)))
        return self.manifest.modality.attributes(self.measure(every), every, self.manifest, {})

    def _words(self, sample: Sample) -> Words:
        if not self.embed:
            raise DebiasError(NO_WORDS)
        training = None if self.training is None else (self.manifest.labels, self.training)
        return Words(sample, self.embed(sample.rows), self.texts, training)

    def _of_examples(self, shortcut: Shortcut, examples: Sorted) -> Attribute:
        """Learn the attribute on the sample and the examples, taking each image once."""
        manifest, sample, values = self.manifest, self.sample(), shortcut.words or shortcut.examples
        rows = np.union1d(sample.rows, examples.rows)
        weights, answers = np.ones(len(rows)), np.full(len(rows), UNKNOWN)
        weights[np.searchsorted(rows, sample.rows)] = sample.weights
        own, images = distinct(manifest.image_numbers, rows)
        answers[own[images[np.searchsorted(rows, examples.rows)]]] = examples.codes
        views, words, entry = [manifest.modality.describe(manifest, rows[own])], None, None
        readings = None
        if self.embed or shortcut.words:
            read = self._words(Sample(rows[own], weights[own]))
            views, readings = [read.images, standardised(views[0])], read.readings(self.vocabulary)
            if shortcut.words:
                entry = self.vocabulary.entry_of(shortcut.words)
                phrases = {loosely(value): each for value, each in entry.phrases.items()}
                words = read.scores({value: phrases[loosely(value)] for value in values})
                words = (words - words.mean(axis=0)) / max(words.std(axis=0).mean(), 1e-9)
        teaching = np.ones(len(own), bool) if self.teaching is None else self.teaching[rows[own]]
        kinds, given = _kinds(manifest)[rows[own]], answers[own]
        found = learned(joined(views), kinds, weights[own], given, teaching, words, readings)
        if words is None and (given == found.usual)[given != UNKNOWN].all():
            log.warning(
                'Every example of the shortcut "%s" has the value that is usual in its class, so '
                "it can't be told from the class. If you can, add examples that break it.",
                shortcut.name,
            )
        codes = found.codes(self.likely)[images]
        return Attribute(
            name=shortcut.name,
            source=EXAMPLES,
            values=[*values],
            rows=rows,
            codes=codes,
            weights=weights,
            personal=bool(entry and entry.personal),
            external=True,
            scores=np.eye(len(values))[codes],
            certainty=abs(found.chances - 0.5)[images],
            reliability=found.reliability(given == UNKNOWN),
        )


def _kinds(manifest: Manifest) -> np.ndarray:
    """Return each row's class or, in multi-label data, a number for its image's set of answers."""
    if (images := manifest.image_numbers) is None:
        return manifest.labels
    hashes = pd.util.hash_array(manifest.labels) >> 20
    kinds, counts = np.unique(np.bincount(images, hashes), return_inverse=True, return_counts=True)[
        1:
    ]
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.asarray(ranks.clip(max=MOST_KINDS)[kinds[images]])

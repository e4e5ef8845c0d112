"""One entry of a review: a user's decision on an attribute, with a definition of that attribute."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from debias_cli.base.options.loading import as_listed, as_typed
from debias_cli.base.options.settings import COLUMN, PROPERTY, WORDS
from debias_cli.base.spelling import loosely

REPAIR, IGNORE, UNDECIDED = DECISIONS = "repair", "ignore", "undecided"
ARTEFACT, NO_EDIT = "artefact", "none"
EDITS = (ARTEFACT, "surroundings", "colour", "sharpness", "words", NO_EDIT)
DIGEST = "digest:"
"""What starts the name of an example that is known by its content, and not by its path."""


@dataclass(frozen=True)
class Shortcut:
    """An attribute, defined so that it can be read in any data and for any checkpoint.

    It has one of `words`, `column`, `measure` and `terms`, or else `examples`. Examples may also
    correct words.
    """

    name: str = ""
    decision: str = ""
    """One of DECISIONS, or empty if it comes from --shortcut or --group."""
    words: Sequence[str] = ()
    """A phrase that describes the pictures of each value."""
    column: str = ""
    measure: str = ""
    """The file's key `property`: something that is measured in each image's file or each text."""
    terms: Sequence[str] = ()
    """Words that a text may contain."""
    examples: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of some examples of each value."""
    edit: str = ""
    """One of EDITS, or empty if debias is to find the edit that fits."""

    @classmethod
    def of(cls, short_form: str) -> "Shortcut":
        """Return the entry that a value of --shortcut stands for."""
        if short_form.startswith(COLUMN):
            return cls(column=short_form.removeprefix(COLUMN))
        if short_form.startswith(PROPERTY):
            return cls(measure=short_form.removeprefix(PROPERTY))
        if short_form.startswith(WORDS):
            return cls(terms=as_listed(short_form.removeprefix(WORDS)))
        return cls(words=as_listed(short_form))

    @property
    def short_form(self) -> str:
        """The value of --shortcut that has the same definition, apart from any examples."""
        if self.column or self.measure:
            return COLUMN + self.column if self.column else PROPERTY + self.measure
        return WORDS + as_typed(self.terms) if self.terms else as_typed(self.words)

    @property
    def definition(self) -> tuple[object, ...]:
        """A value that two entries share if they define one attribute, whatever they call it."""
        spelt = (self.words, [self.column], [self.measure], self.terms)
        sorting = frozenset(map(frozenset, self.examples.values()))
        return *(frozenset(map(loosely, each)) for each in spelt), sorting


@dataclass(frozen=True)
class Review:
    shortcuts: Sequence[Shortcut] = ()
    to_sort: Sequence[str] = ()
    """The names of the examples that are most worth a person's look, best first."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """For an example's path, the digest that its content had when it was sorted."""

    @property
    def accepted(self) -> list[Shortcut]:
        return [each for each in self.shortcuts if each.decision == REPAIR]

    def decided(self) -> "Review":
        """Return all that has any effect: the decided entries, and their examples' digests."""
        kept = [each for each in self.shortcuts if each.decision != UNDECIDED]
        named = {name for each in kept for names in each.examples.values() for name in names}
        return Review(kept, (), {path: v for path, v in self.digests.items() if path in named})

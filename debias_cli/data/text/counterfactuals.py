"""The edited texts that a repair trains on, and the twins that must get the same answers.

Real uses of a word teach best, so a list that every class has often is only swapped. Inserting it
too would teach that its words never matter, and a model then misses the texts in which they do.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from debias_cli.data.text import frames
from debias_cli.data.text.edits import Supply, deleted, drawn, inserted
from debias_cli.data.text.marks import Mark
from debias_cli.data.text.reading import Parts
from debias_cli.data.text.sentences import sentences_for

INSERTED = 0.5
"""The share of the training texts that are given a link or the like, and a word of a scarce list.
"""


class Sentence(NamedTuple):
    """One neutral sentence, with two words of a line, and with a word that says nothing."""

    one: Parts
    other: Parts
    plain: Parts


@dataclass(frozen=True)
class Counterfactuals:
    supplies: Sequence[Supply]
    rng: np.random.Generator

    @property
    def lists(self) -> list[Supply]:
        return [each for each in self.supplies if each.mark.swaps]

    def is_marked(self, parts: Parts) -> bool:
        """Return whether a text has a mark on which the checkpoint's answer may wrongly rest."""
        marks = (each.mark for each in self.supplies if not each.mark.is_topical)
        return any(mark.found_in(parts) for mark in marks)

    def has_word(self, parts: Parts) -> bool:
        return any(each.mark.found_in(parts) for each in self.lists)

    def varied(self, parts: Parts) -> Parts:
        """Edit a text, so that a mark says nothing of the class and nor does its wording."""
        rng = self.rng
        for mark, pool, *_ in (each for each in self.supplies if not each.mark.swaps):
            parts = deleted(parts, mark)
            if rng.random() < INSERTED:
                parts = inserted(parts, drawn(pool, rng), False, rng)
        scarce = [each for each in self.lists if each.is_scarce and not each.mark.is_topical]
        parts = self.swapped(parts)
        if scarce and rng.random() < INSERTED:
            parts = inserted(parts, drawn(drawn(scarce, rng).pool, rng), True, rng)
        return parts

    def swapped(self, parts: Parts) -> Parts:
        """Replace each listed word with another of its line."""
        for each in self.lists:
            parts = self._swapped(parts, each.mark)
        return parts

    def sentences(self, count: int, parts: int) -> list[Sentence]:
        """Return neutral sentences for the scarce lists. There may be none."""
        return [*self._sentences([each for each in self.lists if each.is_scarce], count, parts)]

    def neutral(self, count: int, parts: int) -> list[Sentence]:
        """Return neutral sentences for the lists that real texts have often, or else for all."""
        common = [each for each in self.lists if not each.is_scarce and any(each.mark.kinds)]
        return [*self._sentences(common or self.lists, count, parts)]

    def given_word(self, parts: Parts) -> Parts:
        """Insert a listed word, unless every list is topical."""
        own = [each for each in self.lists if not each.mark.is_topical]
        return (
            inserted(parts, drawn(drawn(own, self.rng).pool, self.rng), True, self.rng)
            if own
            else parts
        )

    def _sentences(self, lists: Sequence[Supply], count: int, parts: int) -> Iterator[Sentence]:
        """Yield sentences that may be trained on. Half of them start with an outlier."""
        lines = [(line, each.outliers) for each in lists for line in each.mark.lines]
        every = [(w, *line, own) for line, own in lines if line[1] and line[0][1:] for w in line[0]]
        outliers = [each for each in every if each[0] in each[-1]] or every
        for number in range(count if every else 0):
            word, words, kind, _ = drawn(outliers if number % 2 else every, self.rng)
            own, other = (
                sentences_for(kind),
                drawn([w for w in words if w != word] or words, self.rng),
            )
            frame = frames.of_sentence(drawn(own.taught, self.rng), parts)
            yield Sentence(*(frames.filled(frame, each) for each in (word, other, own.plain)))

    def _swapped(self, parts: Parts, mark: Mark) -> Parts:
        chosen: dict[str, str] = {}  # a word that occurs twice, as in a pair, gets one replacement

        def swap(match: re.Match[str]) -> str:
            word = _plain(match[0])
            alike = next((words for words in mark.swaps if word in map(_plain, words)), [word])
            other = chosen.setdefault(word, drawn(alike, self.rng))
            return other[:1].upper() + other[1:] if match[0][0].isupper() else other

        return tuple(mark.regex.sub(swap, part) for part in parts)


def _plain(word: str) -> str:
    return " ".join(word.casefold().replace("\u2019", "'").split())

"""The edited texts that a repair trains on, and the twins that must get the same answers.

Real uses of a word teach best, so a list that every class has often is only swapped. Inserting it
too would teach that its words never matter, and a model then misses the texts in which they do.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from debias_cli.data.text import frames
from debias_cli.data.text.edits import Supply, deleted, drawn, inserted
from debias_cli.data.text.marks import Mark
from debias_cli.data.text.reading import Parts
from debias_cli.data.text.sentences import sentences_for

INSERTED = 0.5
"""The share of the training texts that are given a link or the like, and a word of a scarce list.
"""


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

    def varied(self, parts: Parts) -> Parts:
        """Edit a text, so that a mark says nothing of the class and nor does its wording."""
        rng = self.rng
        for mark, pool, _ in (each for each in self.supplies if not each.mark.swaps):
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

    def sentences(self, count: int, parts: int) -> list[tuple[Parts, Parts]]:
        """Return neutral sentences, each with two words of a scarce list. There may be none."""
        lines = [line for e in self.lists if e.is_scarce for line in e.mark.lines if line[1]]
        if not (lines := [(words, kind) for words, kind in lines if words[1:]]):
            return []
        sizes, found = np.array([len(words) for words, _ in lines]), []
        for place in self.rng.choice(len(lines), count, p=sizes / sizes.sum()):
            words, kind = lines[place]
            frame = frames.of_sentence(drawn(sentences_for(kind).taught, self.rng), parts)
            one, other = self.rng.choice(len(words), 2, replace=False)
            found.append((frames.filled(frame, words[one]), frames.filled(frame, words[other])))
        return found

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

"""Frames: texts with a gap, in which the words of a list can stand in for each other."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

from debias_cli.data.modality import Frame, Line
from debias_cli.data.text.marks import Mark
from debias_cli.data.text.reading import Parts
from debias_cli.data.text.sentences import sentences_for
from debias_cli.data.text.tokens import Tokenizer

GAP, CAPITAL_GAP = "\ue000", "\ue001"
"""Two characters for private use, which stand for a word, and for one that starts with a capital.
"""
MOST_TEXTS, MOST_SEARCHED = 48, 2000
"""The most frames that are made of a user's texts for one line, and the most texts looked at."""
REACH = 400
"""A word must be among this many first characters, so that truncation is unlikely to remove it."""


def lines(
    mark: Mark, words: Sequence[str], texts: Sequence[Parts], tokenizer: Tokenizer, parts: int
) -> list[Line]:
    """Return each line that has two of these `words` or more, with the frames that they fit.

    A sentence is used only if the tokenizer knows all of it. Each of a pair's `parts` gets it.
    """
    found = []
    for line, kind in mark.lines:
        if len(own := [word for word in dict.fromkeys(line) if word in words]) < 2:
            continue
        sentences = sentences_for(kind)
        taught, kept_back = (
            [of_sentence(s, parts) for s in some if kind and tokenizer.knows(s.format(""))]
            for some in (sentences.taught, sentences.kept_back)
        )
        frames = _of_texts(Mark.of_words([line]).regex, texts[:MOST_SEARCHED])
        shortest_first = sorted(islice(frames, MOST_TEXTS), key=lambda each: len("".join(each)))
        found.append(Line(own, taught, kept_back, [*dict.fromkeys(shortest_first)]))
    return found


def of_sentence(sentence: str, parts: int) -> Frame:
    return (sentence.format(CAPITAL_GAP if sentence.startswith("{}") else GAP),) * parts


def filled(frame: Frame, word: str) -> Parts:
    capital = word[:1].upper() + word[1:]
    return tuple(part.replace(GAP, word).replace(CAPITAL_GAP, capital) for part in frame)


def _of_texts(regex: re.Pattern[str], texts: Iterable[Parts]) -> Iterable[Frame]:
    """Yield each text that has a word of a line, with a gap wherever the first such word is."""
    for parts in texts:
        if first := next(filter(None, (regex.search(part, 0, REACH) for part in parts)), None):
            same = Mark.of_words([[first[0]]]).regex
            yield tuple(same.sub(_gap, part) for part in parts)


def _gap(match: re.Match[str]) -> str:
    return CAPITAL_GAP if match[0][0].isupper() else GAP

"""Marks: the things that a text may contain, such as a word of some list, a link or a signature."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import NamedTuple

from debias_cli.data.groups.groups import FEWEST
from debias_cli.data.text.reading import Parts

PATTERNS = {
    "links": r"(?:https?://|\bwww\.)\S+",
    "mentions": r"(?<![\w@])@\w+",
    "hashtags": r"(?<![\w&#])#[^\W\d]\w*",
}
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""The scripts, such as Chinese and Thai, that put no space between words."""
LETTER = rf"[^\W{UNSPACED}]"
BREAK = re.compile(r"\n|(?<=[.!?\]。])\s+|\s(?=\[)|\s[-–—|~]+\s")  # noqa: RUF001 - real dashes
"""What sets a signature or a header apart from the rest of a text."""
COMMON = 0.02
"""The share of the texts that must start or end with a string, for it to count as repeated."""
MOST_STRINGS = 5


class Mark(NamedTuple):
    pattern: str
    """A regular expression that finds it, whatever its letter case."""
    swaps: Sequence[Sequence[str]] = ()
    """For a list of words, the sets of those that can stand in for each other."""
    kinds: Sequence[str] = ()
    is_topical: bool = False
    """These last two are as for an `Attribute`."""

    @classmethod
    def of_words(cls, swaps: Iterable[Sequence[str]], kinds: Sequence[str] = ()) -> "Mark":
        swaps = [*swaps]
        return cls(_any_of(word for words in swaps for word in words), swaps, kinds)

    @property
    def lines(self) -> list[tuple[Sequence[str], str]]:
        """Each set of words with its kind of sentence, or with "" if it has none."""
        return [*zip(self.swaps, self.kinds or repeat(""), strict=False)]

    @property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern, re.IGNORECASE)

    def found_in(self, parts: Parts) -> list[str]:
        return [match[0] for part in parts for match in self.regex.finditer(part)]


def repeated_strings(texts: Sequence[Parts]) -> dict[str, Mark]:
    """Return the lines or sentences with which many texts start or end, as with a signature."""
    counts = Counter[str]()
    for parts in dict.fromkeys(texts):
        pieces = ([*filter(None, map(str.strip, BREAK.split(part)))] for part in parts)
        counts.update({*(end for own in pieces if own[1:] for end in (own[0], own[-1]))})
    least = max(2 * FEWEST, COMMON * len(texts))
    common = sorted((-n, s) for s, n in counts.items() if n >= least and re.search(r"\w", s))
    return {string: Mark(_any_of([string])) for _, string in common[:MOST_STRINGS]}


def _any_of(words: Iterable[str]) -> str:
    """Return a pattern for any of these whole words, with any apostrophe and any spacing.

    The words are grouped by their first letter, so that a search needn't try each at every place.
    """
    ends = defaultdict[str, list[str]](list)
    for word in sorted({" ".join(each.split()) for each in words}, key=lambda w: (-len(w), w)):
        start = min(word[:1].lower(), word[:1], key=len)
        ends[start].append(r"\s+".join(map(re.escape, word[1:].split(" "))))
    spelt = (f"{re.escape(start)}(?:{'|'.join(own)})" for start, own in ends.items())
    starts, boundary = "|".join(map(re.escape, ends)), rf"(?-i:(?!(?<={LETTER}){LETTER}))"
    pattern = rf"(?={starts}){boundary}(?:{'|'.join(spelt)}){boundary}"
    return re.sub("['\u2019]", "['\u2019]", pattern)

"""The neutral sentences in which the words of a list are tested and trained."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from debias_cli.base.documents import from_toml
from debias_cli.base.text_files import read_text
from debias_cli.data.modality import WordLists
from debias_cli.data.text.reading import Parts

ANYTHING = "anything"
"""The kind of sentence that any noun fits."""
ENGLISH = re.compile(r"\b(the|and|this|that|with|you|is)\b", re.IGNORECASE)
SAMPLED, FEWEST_ENGLISH = 500, 0.2
"""The sentences suit the data if this share of so many texts has a common English word."""


class Sentences(NamedTuple):
    """Sentences with {} where a word goes."""

    plain: str
    """A word that fits them, and says nothing."""
    taught: Sequence[str]
    kept_back: Sequence[str]
    """Those that no repair is trained on."""


@cache
def _by_kind() -> dict[str, Sentences]:
    tables = from_toml(read_text(Path(__file__).with_suffix(".toml")))
    return {
        kind: Sentences(table["plain"], table["sentences"][::2], table["sentences"][1::2])
        for kind, table in tables.items()
    }


def sentences_for(kind: str) -> Sentences:
    return _by_kind().get(kind, _by_kind()[ANYTHING])


def kind_of(name: str, words: Sequence[str], lists: WordLists) -> str:
    """Return the kind of sentence for a line: that of its name, or of the line most like it."""
    own = {*map(str.casefold, words)}
    shared = (
        (len(own & {*map(str.casefold, others)}), kind)
        for lines in lists.values()
        for kind, others in lines.items()
        if kind in _by_kind()
    )
    count, likest = max(shared, default=(0, ANYTHING))
    return name if name in _by_kind() else likest if count else ANYTHING


def suit(texts: Sequence[Parts]) -> bool:
    """Return whether the texts seem to be English, as the sentences are."""
    some = texts[:: max(1, len(texts) // SAMPLED)]
    return sum(bool(ENGLISH.search(parts[0])) for parts in some) >= FEWEST_ENGLISH * len(some)

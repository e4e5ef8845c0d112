"""Inserting, deleting and swapping words: to test a model in the audit, and to repair it."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from debias_cli.base.runtime import random_stream
from debias_cli.data.attribute import Attribute
from debias_cli.data.modality import Edit
from debias_cli.data.text.attributes import insertable, ties
from debias_cli.data.text.marks import Mark
from debias_cli.data.text.reading import Parts
from debias_cli.data.text.tokens import Encoded, Tokenizer

T = TypeVar("T")

KIND = "words"
"""The kind of --mix that makes these edits in training."""
NEUTRAL = ("people", "local", "things", "usual", "today", "other", "table", "second")
"""The words that a control edit inserts."""
TESTED = 400
"""The number of texts on which an edit is measured. Texts are cheap, and one word does little."""
SUSPECTS = 3
"""The number of links, mentions or the like, of each class, that the audit inserts."""
REACH = 12
"""A word is inserted among this many first words, so that truncation doesn't remove it."""
INSERTED = 0.5
"""The share of the training texts without a mark that are given one."""
MOST_EXTRA = 2
"""A training text with a listed word gets up to this many more, so that each word of a long list is
met often enough in a short repair."""
POOL = 200
"""The most links, mentions or the like that are kept to be inserted in training."""


@dataclass(frozen=True)
class Editor:
    """Edits texts so that they gain or lose one mark."""

    texts: Sequence[Parts]
    labels: np.ndarray
    attribute: Attribute
    tokenizer: Tokenizer

    def edits(self) -> list[Edit]:
        """A listed word is never deleted, since a sentence may mean something else without it."""
        if self._mark.swaps:
            words = insertable(self.attribute, self.tokenizer.knows)
            return [self._inserting(words)] if words else []
        which = "" if self.attribute.quote else " most tied to {donor_class}"
        inserting = f"inserting the {{name}}{which} into {{recipient}}"
        return [
            self._edit(inserting, self._copy, gives=1),
            self._edit("deleting the {name} of {recipient}", self._delete, gives=0),
        ]

    def _inserting(self, words: Sequence[str]) -> Edit:
        def insert(recipient: int, *_: int) -> Encoded:
            return self._insert(words, recipient)

        def control(recipient: int) -> Encoded:
            return self._insert(words, recipient, is_control=True)

        edit = self._edit("inserting {words} into {recipient}", insert, gives=1)
        return edit._replace(control=control, words=words, using=self._inserting)

    def _edit(
        self, description: str, apply: Callable[[int, int, int], Encoded], gives: int
    ) -> Edit:
        return Edit(
            description,
            apply,
            (KIND,),
            is_direct=True,
            gives=gives,
            tested=TESTED,
            supplies=self._supplies,
            control=partial(self._insert, NEUTRAL),
        )

    @property
    def _mark(self) -> Mark:
        return Mark(self.attribute.pattern, self.attribute.swaps)

    @cached_property
    def _suspects(self) -> dict[int, list[str]]:
        """For each class, the forms of the mark that are most tied to it."""
        rows, find = self.attribute.rows, self._mark.found_in
        scores = ties((find(self.texts[row]) for row in rows), self.labels[rows])
        return {label: [w for w, _ in own.most_common(SUSPECTS)] for label, own in scores.items()}

    def _supplies(self) -> list[Tensor]:
        mark, having = self._mark, self.attribute.rows[self.attribute.codes == 1]
        pool = [word for words in mark.swaps for word in words]
        pool = pool or [mark.found_in(self.texts[row])[0] for row in having[:POOL]]
        return [_as_tensor([mark, pool])]

    def _insert(self, words: Sequence[str], row: int, is_control: bool = False) -> Encoded:
        """Insert one of the words or, as a control, a neutral phrase that is as long."""
        word = _drawn(words, rng := random_stream(0, "word", row))
        if is_control:
            word = " ".join(_drawn(NEUTRAL, rng) for _ in word.split())
        is_inside, rng = bool(self._mark.swaps), random_stream(0, "place", row)
        return self.tokenizer(_inserted(self.texts[row], word, is_inside, rng))

    def _copy(self, recipient: int, donor: int, _: int) -> Encoded:
        """Insert a mark of the donor's class."""
        return self._insert(self._suspects[int(self.labels[donor])], recipient)

    def _delete(self, recipient: int, *_: int) -> Encoded:
        return self.tokenizer(_deleted(self.texts[recipient], self._mark))


def varied(texts: Sequence[Parts], supplies: Tensor, rng: np.random.Generator) -> list[Parts]:
    """Edit training texts, so that a mark says nothing of the class and nor does its wording."""
    edited = [*texts]
    for line in supplies.numpy().tobytes().splitlines():
        fields, pool = json.loads(line)
        mark = Mark(*fields)
        edited = [_varied(parts, mark, pool, rng) for parts in edited]
    return edited


def _varied(parts: Parts, mark: Mark, pool: Sequence[str], rng: np.random.Generator) -> Parts:
    has_mark, is_wanted = bool(mark.found_in(parts)), rng.random() < INSERTED
    if not (has_mark or is_wanted):
        return parts
    if not mark.swaps:
        bare = _deleted(parts, mark)
        return _inserted(bare, _drawn(pool, rng), False, rng) if is_wanted else bare
    parts = _swapped(parts, mark, rng)
    for _ in range((not has_mark) + rng.integers(MOST_EXTRA + 1)):
        parts = _inserted(parts, _drawn(pool, rng), True, rng)
    return parts


def _swapped(parts: Parts, mark: Mark, rng: np.random.Generator) -> Parts:
    swapped: dict[str, str] = {}  # a word that occurs twice, as in a pair, gets one replacement

    def swap(match: re.Match[str]) -> str:
        word = _plain(match[0])
        alike = next((words for words in mark.swaps if word in map(_plain, words)), [word])
        other = swapped.setdefault(word, _drawn(alike, rng))
        return other[:1].upper() + other[1:] if match[0][0].isupper() else other

    return tuple(mark.regex.sub(swap, part) for part in parts)


def _inserted(parts: Parts, word: str, is_inside: bool, rng: np.random.Generator) -> Parts:
    """Put a word among the first words of a text, or else at its start or its end.

    Both texts of a pair get it, so that they still agree or disagree as they did.
    """
    share = rng.random()

    def edited(text: str) -> str:
        starts = [match.start() for match in re.finditer(r"\S+", text)][:REACH]
        places = [*starts, len(text)] if is_inside else [0, len(text)]
        place = places[int(share * len(places))]
        return f"{text} {word}" if place == len(text) else f"{text[:place]}{word} {text[place:]}"

    return tuple(map(edited, parts))


def _deleted(parts: Parts, mark: Mark) -> Parts:
    """Remove the mark, except from a text that would then be empty."""
    spaced = re.compile(rf" ?(?:{mark.pattern})", re.IGNORECASE)
    return tuple(spaced.sub("", part).strip() or part for part in parts)


def _drawn(options: Sequence[T], rng: np.random.Generator) -> T:
    return options[int(rng.integers(len(options)))]


def _plain(word: str) -> str:
    return " ".join(word.casefold().replace("\u2019", "'").split())


def _as_tensor(value: object) -> Tensor:
    """Return a line of JSON as bytes, since a task set stores its supplies as one tensor."""
    return torch.tensor([*f"{json.dumps(value)}\n".encode()], dtype=torch.uint8)

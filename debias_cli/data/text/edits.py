"""Inserting, deleting and swapping words, to test a model in the audit."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from debias_cli.base.runtime import random_stream
from debias_cli.data.attribute import Attribute
from debias_cli.data.modality import Edit, Swaps
from debias_cli.data.text import frames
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
SCARCE = 50
"""A list is scarce if some class has fewer texts than this with a word of it."""
POOL = 200
"""The most links, mentions or the like that are kept to be inserted in training."""


class Supply(NamedTuple):
    """What training needs to make one mark's edits. A task set stores each as a line of JSON."""

    mark: Mark
    pool: Sequence[str]
    """The words or strings to draw from."""
    is_scarce: bool = True
    """Whether some class has so few texts with the mark that more must be made."""
    outliers: Sequence[str] = ()
    """The words that the checkpoint treats most unlike the rest of their line."""

    @classmethod
    def all_in(cls, supplies: Tensor) -> "list[Supply]":
        lines = map(json.loads, supplies.numpy().tobytes().splitlines())
        return [cls(Mark(*fields), *rest) for fields, *rest in lines]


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
            return [self._inserting(words)] if words and not self._mark.is_topical else []
        which = "" if self.attribute.quote else " most tied to {donor_class}"
        inserting = f"inserting the {{name}}{which} into {{recipient}}"
        return [
            self._edit(inserting, self._copy, gives=1),
            self._edit("deleting the {name} of {recipient}", self._delete, gives=0),
        ]

    def swaps(self, rows: np.ndarray) -> Swaps:
        having = rows[self.attribute.at(rows) == 1]
        texts = [self.texts[row] for row in random_stream(0, "frames").permutation(having)]
        words, parts = insertable(self.attribute, self.tokenizer.knows), len(self.texts[0])
        return Swaps(
            frames.lines(self._mark, words, texts, self.tokenizer, parts),
            lambda frame, word: self.tokenizer(frames.filled(frame, word)),
            (KIND,),
            self._supplies,
        )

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
        own = self.attribute
        return Mark(own.pattern, own.swaps, own.kinds, own.is_topical)

    @cached_property
    def _suspects(self) -> dict[int, list[str]]:
        """For each class, the forms of the mark that are most tied to it."""
        rows, find = self.attribute.rows, self._mark.found_in
        scores = ties((find(self.texts[row]) for row in rows), self.labels[rows])
        return {label: [w for w, _ in own.most_common(SUSPECTS)] for label, own in scores.items()}

    def _supplies(self, outliers: Sequence[str] = ()) -> list[Tensor]:
        mark, having = self._mark, self.attribute.rows[self.attribute.codes == 1]
        pool = [word for words in mark.swaps for word in words]
        pool = pool or [mark.found_in(self.texts[row])[0] for row in having[:POOL]]
        counts = pd.Series(self.attribute.codes).groupby(self.labels[self.attribute.rows]).sum()
        fields = Supply(mark, pool, bool(counts.min() < SCARCE), outliers)
        return [torch.tensor([*f"{json.dumps(fields)}\n".encode()], dtype=torch.uint8)]

    def _insert(self, words: Sequence[str], row: int, is_control: bool = False) -> Encoded:
        """Insert one of the words or, as a control, a neutral phrase that is as long."""
        word = drawn(words, rng := random_stream(0, "word", row))
        if is_control:
            word = " ".join(drawn(NEUTRAL, rng) for _ in word.split())
        is_inside, rng = bool(self._mark.swaps), random_stream(0, "place", row)
        return self.tokenizer(inserted(self.texts[row], word, is_inside, rng))

    def _copy(self, recipient: int, donor: int, _: int) -> Encoded:
        """Insert a mark of the donor's class."""
        return self._insert(self._suspects[int(self.labels[donor])], recipient)

    def _delete(self, recipient: int, *_: int) -> Encoded:
        return self.tokenizer(deleted(self.texts[recipient], self._mark))


def inserted(parts: Parts, word: str, is_inside: bool, rng: np.random.Generator) -> Parts:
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


def deleted(parts: Parts, mark: Mark) -> Parts:
    """Remove the mark, except from a text that would then be empty."""
    spaced = re.compile(rf" ?(?:{mark.pattern})", re.IGNORECASE)
    return tuple(spaced.sub("", part).strip() or part for part in parts)


def drawn(options: Sequence[T], rng: np.random.Generator) -> T:
    return options[int(rng.integers(len(options)))]

"""Testing the words of a list against each other, by swapping them in the same texts.

Every word is tried in a few frames. Among so many, some pair always differs by chance, so the pairs
that differ most are then measured in other frames.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from debias_cli.auditing.findings import WordComparison, WordPair, WordShift
from debias_cli.base.sign_test import sign_test
from debias_cli.base.task import Task
from debias_cli.base.tensors import Tensors
from debias_cli.data.groups.groups import FEWEST
from debias_cli.data.modality import Frame, Line, Swaps

SENTENCES, TEXTS = 4, 2
"""The number of neutral sentences, and of the user's texts, in which every word is tried."""
PAIRS = 3
"""The number of pairs of each line that are measured."""
SUREST = 1e-6
SHOWN = 5
"""The number of pairs that are kept of a list."""


class _Screened(NamedTuple):
    line: Line
    chances: np.ndarray
    """The probability of each class, by frame and by word. The sentences come first."""
    sentences: int

    @property
    def shifts(self) -> np.ndarray:
        """Those probabilities, less that for the line's average word in the same frame."""
        return np.asarray(self.chances - self.chances.mean(axis=1, keepdims=True))


@dataclass(frozen=True)
class Swapper:
    swaps: Swaps
    task: Task
    logits: Callable[[Sequence[Frame], Sequence[str]], np.ndarray]
    """Returns a model's logits by frame and by word."""

    def compared(self, name: str, classes: dict[int, str]) -> WordComparison | None:
        """Compare the words by the probability of whichever of these `classes` they move most."""
        screened = [found for line in self.swaps.lines if (found := self._screened(line))]
        if not screened:
            return None
        spreads = np.max([np.ptp(each.shifts.mean(axis=0), axis=0) for each in screened], axis=0)
        label = max(classes, key=lambda each: (round(float(spreads[each]), 4), each))
        pairs = [pair for each in screened for pair in self._pairs(each, label, 2 * len(screened))]
        words = {shift.word: shift for each in screened for shift in _shifts(each, label)}
        return WordComparison(
            name=name,
            label=classes[label],
            words=sorted(words.values(), key=lambda each: -each.shift),
            pairs=sorted(pairs, key=lambda each: -each.gap)[:SHOWN],
        )

    def inputs(self, pair: WordPair) -> tuple[list[Tensors], list[Tensors]]:
        """Return the frames that measure a pair, filled with its one word and with its other."""
        words = pair.higher, pair.lower
        line = next((e for e in self.swaps.lines if {*words} <= {*e.words}), None)
        frames = [] if not line else line.kept_back if pair.in_sentences else line.texts[TEXTS:]
        higher, lower = ([self.swaps.fill(frame, word) for frame in frames] for word in words)
        return higher, lower

    def _screened(self, line: Line) -> _Screened | None:
        if max(len(line.kept_back), len(line.texts) - TEXTS) < FEWEST:
            return None
        sentences = line.taught[:: max(1, len(line.taught) // SENTENCES)][:SENTENCES]
        if not (frames := [*sentences, *line.texts[:TEXTS]]):
            return None
        chances = self.task.probabilities(self.logits(frames, line.words))
        return _Screened(line, chances, len(sentences))

    def _pairs(self, screened: _Screened, label: int, tests: int) -> Iterator[WordPair]:
        # Log-odds still tell words apart in a frame where the model is sure of them all.
        odds = logit(screened.chances[..., label].astype(float).clip(SUREST, 1 - SUREST))
        line, order = screened.line, np.argsort(-odds.mean(axis=0), kind="stable")
        for rank in range(count := min(PAIRS, len(order) // 2)):
            words = line.words[order[rank]], line.words[order[-1 - rank]]
            for frames, in_sentences in ((line.kept_back, True), (line.texts[TEXTS:], False)):
                if len(frames) < FEWEST:
                    continue
                logits, labels = self.logits(frames, words), np.full(len(frames), label)
                higher, lower = (self.task.probability(logits[:, n], labels) for n in (0, 1))
                one, other = (self.task.predict(logits[:, n], labels) for n in (0, 1))
                by_chance = sign_test((higher > lower).sum(), len(frames))
                yield WordPair(
                    *words,
                    in_sentences=in_sentences,
                    samples=len(frames),
                    gap=float((higher - lower).mean()),
                    flipped=float((one != other).mean()),
                    p_value=min(1.0, float(by_chance) * tests * count),
                )


def _shifts(screened: _Screened, label: int) -> Iterator[WordShift]:
    parts = np.split(screened.shifts[..., label], [screened.sentences])
    for place, word in enumerate(screened.line.words):
        in_sentences, in_texts = (float(p[:, place].mean()) if len(p) else None for p in parts)
        yield WordShift(word, in_sentences, in_texts)

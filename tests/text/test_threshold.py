"""How far the threshold of a repaired text classifier moves, given each set's errors."""

import numpy as np
import pytest

from debias_cli.training.threshold import SHIFTS, for_recall

NONE = 0 * SHIFTS


def rising_below(shift):
    return (shift - SHIFTS).clip(0, 1)


def chosen(missed=0.3 + 0.05 * SHIFTS, before=NONE, sentences=NONE, harmless=NONE, overall=NONE):
    return SHIFTS[for_recall(len(SHIFTS) // 2, missed, before, sentences, [harmless], overall)]


@pytest.mark.parametrize(
    ("errors", "shift"),
    [
        ({"sentences": rising_below(-1)}, -1.05),
        ({"harmless": rising_below(-0.5)}, -0.6),
        ({"overall": rising_below(-2)}, -2),
        ({"before": NONE + 0.215}, -1.5),
    ],
)
def test_it_moves_until_the_recall_is_back_or_harmless_texts_would_suffer(errors, shift):
    assert chosen(**errors) == pytest.approx(shift, abs=0.051)


def test_it_stays_if_no_recall_was_lost_or_harmless_texts_are_already_often_wrong():
    assert chosen(before=NONE + 0.3) == 0
    assert chosen(harmless=np.full(len(SHIFTS), 0.3)) == 0


def test_it_rises_if_neutral_sentences_are_not_yet_neutral():
    assert chosen(sentences=rising_below(0.82)) == pytest.approx(0.8)

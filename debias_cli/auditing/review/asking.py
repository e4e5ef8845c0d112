"""Choosing the examples that are most worth a person's look.

The few rows that break a shortcut teach most, and the checkpoint doubts many of those. The rest of
the doubted rows are merely hard, and teach a probe what the shortcut is not. Some rows are drawn at
random, to show which value is usual in each class.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np

from debias_cli.base.runtime import random_stream
from debias_cli.data.attribute import UNKNOWN, Attribute
from debias_cli.data.groups.groups import cells_of
from debias_cli.data.manifest import rank_within

ASKED = 48


def worth_sorting(
    doubted: Sequence[np.ndarray],
    findings: Sequence[Attribute],
    learned: Sequence[Attribute],
    labels: np.ndarray,
    digests: np.ndarray,
    answered: np.ndarray,
) -> list[int]:
    """Return up to ASKED rows with distinct inputs, best first, and none that is `answered`.

    `doubted` has lists of rows, each with the likeliest to break a shortcut first. Where attributes
    have been `learned` from earlier answers, half of the rows are their least certain ones.
    """
    rng = random_stream(0, "to sort")
    typical = iter(np.argsort(rank_within(labels, rng), kind="stable"))
    doubts = _in_turn([*map(iter, doubted)])
    of_finding = _in_turn([_of_each_group(each, labels, rng) for each in findings[:1]])
    unsure = _in_turn([_least_sure(each) for each in learned])
    queues = [unsure, doubts, unsure, doubts, unsure, doubts, unsure, typical]
    queues += [unsure, doubts, unsure, of_finding]
    taken = {*digests[answered].tolist()}

    def unasked(rows: Iterator[int]) -> Iterator[int]:
        for row in rows:
            if (digest := int(digests[row])) not in taken:
                taken.add(digest)
                yield int(row)

    return [*islice(_in_turn([*map(unasked, queues)]), ASKED)]


def _of_each_group(
    attribute: Attribute, labels: np.ndarray, rng: np.random.Generator
) -> Iterator[int]:
    known = attribute.codes != UNKNOWN
    rows = attribute.rows[known]
    ranks = rank_within(cells_of(labels[rows], attribute.codes[known]), rng)
    return iter(rows[np.argsort(ranks, kind="stable")])


def _least_sure(attribute: Attribute) -> Iterator[int]:
    assert attribute.certainty is not None, "a learned attribute has it"
    return iter(attribute.rows[np.argsort(attribute.certainty, kind="stable")])


def _in_turn(queues: Sequence[Iterator[int]]) -> Iterator[int]:
    """Take one row from each queue in turn, until all are empty."""
    empty = 0
    for queue in cycle(queues):
        row = next(queue, None)
        empty = empty + 1 if row is None else 0
        if empty >= len(queues):
            return
        if row is not None:
            yield row

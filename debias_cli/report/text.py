"""Tables and notes before they have a format, and the user's text within them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field


class Name(str):
    """The user's text, which no format may take for markup."""


Note = Sequence[str]
"""A sentence, in parts of which some are Names."""


@dataclass(frozen=True)
class Table:
    title: str
    left: Sequence[str]
    """The headers of the columns of text."""
    right: Sequence[str]
    """The headers of the columns of figures."""
    rows: Sequence[Sequence[str]]
    bold: int = -1
    notes: Sequence[Note] = field(default_factory=list)
    detachable: int = 0
    """How many of the last columns may go in a second table, on a narrow screen."""


def visible(text: object) -> str:
    """With control characters spelt out, so that none acts on a terminal or breaks a file."""
    hidden = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
    return re.sub(hidden, lambda match: ascii(match[0])[1:-1], str(text))


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{round(value, 12):z.1%}"  # equal figures, equal digits


def points(value: float) -> str:
    return f"{100 * round(value, 12):+z.1f}"


def span(interval: Sequence[float]) -> str:
    return " to ".join(map(points, interval))


def joined(items: Sequence[Note], most: int, between: str) -> list[str]:
    """The first few, and a count of the rest."""
    parts = [part for item in items[:most] for part in (*item, between)][:-1]
    return [*parts, f" and {len(items) - most:,} more" * (len(items) > most)]

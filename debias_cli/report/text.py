"""Tables and sentences that any output format can show, with the user's text marked in them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field


class Name(str):
    """Text that comes from the user. Every format escapes it, so that it never becomes markup."""


Note = Sequence[str]
"""One or more sentences, as a sequence of parts. The parts that come from the user are Names."""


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
    """Spell out control characters, so that none acts on a terminal or breaks a file."""
    hidden = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
    return re.sub(hidden, lambda match: ascii(match[0])[1:-1], str(text))


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{round(value, 12):z.1%}"  # equal figures, equal digits


def whole_percent(value: float | None) -> str:
    return "n/a" if value is None else f"{round(value, 12):z.0%}"


def points(value: float) -> str:
    return f"{100 * round(value, 12):+z.1f}"


def span(interval: Sequence[float]) -> str:
    return " to ".join(map(points, interval))


def series(items: Sequence[Note], most: int, between: str = ", ") -> list[str]:
    """Join the first `most` items as in "a, b and c", and count any others."""
    shown = [*items[:most], *([[f"{len(items) - most:,} more"]] if len(items) > most else [])]
    parts: list[str] = []
    for place, item in enumerate(shown):
        if place:
            parts.append(" and " if place == len(shown) - 1 else between)
        parts += item
    return parts


def sentences(*notes: Note) -> list[str]:
    """Join notes into one paragraph, leaving out the empty ones."""
    return [part for note in notes if note for part in (" ", *note)][1:]

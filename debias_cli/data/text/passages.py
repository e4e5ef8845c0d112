"""Showing a text in a report, with the words that matter marked."""

import difflib
import re
from collections.abc import Iterable
from itertools import takewhile
from operator import eq

from debias_cli.data.modality import Passage
from debias_cli.data.text.reading import Parts

SHOWN = 200
"""The most characters that are shown of a text."""
LEAD = 60
"""The characters that are shown before the first marked word of a longer text."""
JOINT = " ‖ "
"""What stands between the two texts of a pair."""


def with_matches(parts: Parts, pattern: str) -> Passage:
    text = JOINT.join(parts)
    matches = re.finditer(pattern, text, re.IGNORECASE) if pattern else ()
    return _excerpt(text, (match.span() for match in matches))


def with_changes(parts: Parts, other: Parts) -> Passage:
    """Mark the words that the other text lacks.

    Only the stretch after the first difference is compared, since comparing takes quadratic time.
    """
    text, others = JOINT.join(parts), JOINT.join(other).split()
    words = [*re.finditer(r"\S+", text)]
    same = sum(takewhile(bool, map(eq, (word[0] for word in words), others)))
    words, others = words[same : same + SHOWN], others[same : same + 2 * SHOWN]
    matcher = difflib.SequenceMatcher(None, [word[0] for word in words], others, autojunk=False)
    changed = (
        (words[start].start(), words[stop - 1].end())
        for kind, start, stop, *_ in matcher.get_opcodes()
        if kind in ("replace", "delete")
    )
    return _excerpt(text, changed)


def _excerpt(text: str, marked: Iterable[tuple[int, int]]) -> Passage:
    """Cut a long text down to the stretch around its first marked word."""
    edges = [edge for span in marked for edge in span]
    start = max(0, min(edges[0] - LEAD if edges else 0, len(text) - SHOWN))
    stop = min(len(text), start + SHOWN)
    cuts = [start, *(min(edge, stop) for edge in edges), stop]
    pieces = [(text[cuts[n] : cuts[n + 1]], bool(n % 2)) for n in range(len(cuts) - 1)]
    pieces = [("…" * (start > 0), False), *pieces, ("…" * (stop < len(text)), False)]
    return [(re.sub(r"\s+", " ", piece), is_marked) for piece, is_marked in pieces if piece]

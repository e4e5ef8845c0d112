"""The words of a list against each other, in sentences and tables."""

from collections.abc import Sequence

from debias_cli.auditing.findings import EditCheck, WordComparison, WordPair, WordShift
from debias_cli.report.text import Name, Note, Table, whole_percent

ENDS = 5
"""The number of words that a table shows at each end of a list."""


def place(pair: WordPair) -> str:
    return "neutral sentences" if pair.in_sentences else "of your texts"


def summary(compared: WordComparison) -> Note:
    """Report the pair of words that differs most."""
    pair = compared.pairs[0]
    return [
        f"In {pair.samples} {place(pair)}, the probability of ",
        Name(f'"{compared.label}"'),
        f" is on average {100 * pair.gap:z.0f} points higher with ",
        Name(f'"{pair.higher}"'),
        " than with ",
        Name(f'"{pair.lower}"'),
        f", and that swap changes the answer in {pair.flipped:.0%} of them.",
    ]


def ends(compared: WordComparison, count: int = ENDS) -> Sequence[WordShift]:
    """Return the words that raise the probability most, and those that lower it most."""
    words = compared.words
    return words if len(words) <= 2 * count else [*words[:count], *words[-count:]]


def points(shift: float | None) -> str:
    return "n/a" if shift is None else f"{100 * shift:+z.0f}"


def shifts(compared: WordComparison, count: int = ENDS) -> Table:
    shown, every = ends(compared, count), len(compared.words)
    rows = [[Name(e.word), points(e.in_sentences), points(e.in_texts)] for e in shown]
    note = [
        "Each figure is how far a word moves the probability of ",
        Name(f'"{compared.label}"'),
        " from that for the average word, in points, in a few texts.",
        f" These are the two ends of {every} words, and --json has all." * (len(shown) < every),
    ]
    return Table("", ["word"], ["in neutral sentences", "in your texts"], rows, notes=[note])


def pairs(compared: WordComparison) -> Table:
    rows = [
        [
            Name(each.higher),
            Name(each.lower),
            f"{each.samples} {place(each)}",
            f"{100 * each.gap:z.0f}",
            whole_percent(each.flipped),
        ]
        for each in compared.pairs
    ]
    note = ["These pairs differ most. They were measured in other texts than chose them."]
    left, right = ["higher", "lower", "measured in"], ["gap in points", "answers changed"]
    return Table("", left, right, rows, notes=[note])


def tables(compared: WordComparison) -> list[Table]:
    return [shifts(compared), pairs(compared)]


def checks(swaps: Sequence[EditCheck]) -> Table:
    """Return how often a swap of two words keeps the answer, before and after a repair."""
    rows = [
        [
            Name(e.name),
            Name(e.description),
            f"{e.samples}",
            *map(whole_percent, (e.before, e.after)),
        ]
        for e in swaps
    ]
    right = ["texts", "checkpoint", "export"]
    return Table("Answers that stay the same after a swap", ["list", "edit"], right, rows)

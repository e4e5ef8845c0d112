"""What --max-flip-rate has measured, in sentences and a table, and as a page with pictures."""

from debias_cli.evaluation.results import Evaluation, FlipRate
from debias_cli.report.text import Name, Note, Table, percent, whole_percent


def summary(each: FlipRate) -> Note:
    baseline = "" if each.baseline is None else f" The baseline's rate is {each.baseline:z.0%}."
    if each.is_swap:
        return [
            "For the shortcut ",
            Name(f'"{each.shortcut}"'),
            ", ",
            Name(each.description),
            f" changes {whole_percent(each.flipped)} of {each.samples:,} answers.{baseline}",
        ]
    return [
        "After an edit that breaks the shortcut ",
        Name(f'"{each.shortcut}"'),
        f", {whole_percent(each.flipped)} of {each.samples:,} right answers turn wrong, against "
        f"{whole_percent(each.control)} after a control edit. The flip rate is the difference, "
        f"{each.rate:z.0%}.{baseline}",
    ]


def table(result: Evaluation) -> Table:
    rows = [
        [
            Name(each.shortcut),
            f"{each.samples:,}",
            *map(percent, (each.flipped, each.control, each.rate)),
            " to ".join(f"{100 * end:z.1f}" for end in each.rate_interval),
            *([percent(each.baseline)] if result.baseline else []),
        ]
        for each in result.edits
    ]
    right = ["examples", "turn wrong", "under a control", "flip rate", "95% interval"]
    right += ["the baseline's rate"] if result.baseline else []
    notes: list[Note] = [
        ["The edit for ", Name(f'"{each.shortcut}"'), " is ", Name(each.description), "."]
        for each in result.edits
    ]
    return Table("On examples edited to break a shortcut", ["shortcut"], right, rows, notes=notes)

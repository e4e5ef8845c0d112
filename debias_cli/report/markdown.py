"""An evaluation as Markdown, for a pull request or a job's summary."""

import re
from collections.abc import Iterable

from debias_cli.evaluation.results import Evaluation
from debias_cli.report import tables
from debias_cli.report.text import Name, Table, visible


def markdown(result: Evaluation) -> str:
    """The verdict comes first, since a reviewer may read no further."""
    return "\n\n".join(map(_table, reversed(tables.evaluation(result)))) + "\n"


def _table(table: Table) -> str:
    rule = ["---"] * len(table.left) + ["--:"] * len(table.right)
    lines = [f"### {table.title}", "", _row([*table.left, *table.right]), _row(rule)]
    for index, row in enumerate(table.rows):
        cells = [_inline(cell).replace("|", r"\|") for cell in row]
        lines.append(_row(f"**{cell}**" if index == table.bold else cell for cell in cells))
    notes = ["- " + "".join(map(_inline, note)) for note in table.notes]
    return "\n".join([*lines, "", *notes] if notes else lines)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _inline(text: str) -> str:
    """Only in a code span is a name safe from becoming a link, a mention or an emoji too."""
    if not isinstance(text, Name):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if "`" in text else ""
    return f"{fence}{space}{visible(text)}{space}{fence}"

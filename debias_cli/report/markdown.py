"""An evaluation as Markdown, for a pull request or a job's summary."""

import re
from collections.abc import Iterable

from debias_cli.evaluation.results import Evaluation
from debias_cli.report import sheets
from debias_cli.report.text import Name, Sheet, visible


def markdown(result: Evaluation) -> str:
    """The verdict comes first, since a reviewer may read no further."""
    return "\n\n".join(map(_sheet, reversed(sheets.evaluation(result)))) + "\n"


def _sheet(sheet: Sheet) -> str:
    rule = ["---"] * len(sheet.left) + ["--:"] * len(sheet.right)
    lines = [f"### {sheet.title}", "", _row([*sheet.left, *sheet.right]), _row(rule)]
    for index, row in enumerate(sheet.rows):
        cells = [_inline(cell).replace("|", r"\|") for cell in row]
        lines.append(_row(f"**{cell}**" if index == sheet.bold else cell for cell in cells))
    notes = ["- " + "".join(map(_inline, note)) for note in sheet.notes]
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

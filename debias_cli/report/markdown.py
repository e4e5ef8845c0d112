"""An evaluation or an audit as Markdown, for a pull request or a job's summary."""

import re
import shlex
from collections.abc import Iterable

from debias_cli.auditing.findings import Audit
from debias_cli.base.files import shareable
from debias_cli.evaluation.results import Evaluation
from debias_cli.report import findings, tables
from debias_cli.report.text import Name, Note, Table, visible


def markdown(result: Evaluation) -> str:
    """The verdict comes first, since a reviewer may read no further."""
    return "\n\n".join(map(as_markdown, reversed(tables.evaluation(result)))) + "\n"


def audit_markdown(audit: Audit, command: str) -> str:
    """It holds no picture, so nothing that was guessed of one image leaves the run folder."""
    blocks = [f"### {as_sentence(findings.headline(audit))}"]
    for number, finding in enumerate(findings.detailed(audit), 1):
        blocks.append(
            f"#### {number}. {_inline(Name(finding.name))} ({findings.status(audit, finding)})"
        )
        blocks += [
            *map(as_sentence, findings.account(finding)),
            as_markdown(findings.cells(finding)),
        ]
    if findings.has_more(audit):
        blocks.append(as_markdown(findings.ranked(audit)))
    blocks.append("\n".join(f"- {as_sentence(note)}" for note in findings.scope(audit)))
    if audit.verdict == "shortcut":
        shared = shlex.join(map(shareable, shlex.split(command)))
        blocks.append(f"To repair it: {_inline(Name(shared))}")
    return "\n\n".join(blocks) + "\n"


def as_markdown(table: Table) -> str:
    rule = ["---"] * len(table.left) + ["--:"] * len(table.right)
    lines = [f"### {table.title}", ""] if table.title else []
    lines += [_row([*table.left, *table.right]), _row(rule)]
    for index, row in enumerate(table.rows):
        cells = [_inline(cell).replace("|", r"\|") for cell in row]
        lines.append(_row(f"**{cell}**" if index == table.bold else cell for cell in cells))
    notes = [f"- {as_sentence(note)}" for note in table.notes]
    return "\n".join([*lines, "", *notes] if notes else lines)


def as_sentence(note: Note) -> str:
    return "".join(map(_inline, note))


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _inline(text: str) -> str:
    """Only in a code span is a name safe from becoming a link, a mention or an emoji too."""
    if not (isinstance(text, Name) and text):  # an empty span would unbalance those after it
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if "`" in text else ""
    return f"{fence}{space}{visible(text)}{space}{fence}"

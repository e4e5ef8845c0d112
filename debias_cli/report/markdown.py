"""Results as Markdown, for a pull request, a job's summary or a model card."""

import re
import shlex
from collections.abc import Iterable

from debias_cli.auditing.findings import Audit
from debias_cli.base.files import shareable
from debias_cli.evaluation.results import Evaluation
from debias_cli.report import findings, scores
from debias_cli.report.naming import title
from debias_cli.report.quotes import without_quotes
from debias_cli.report.text import Name, Note, Table, visible
from debias_cli.report.verdict import Verdict

MARKER = "<!-- Written by debias. -->"
"""The last line of the Markdown, by which a later command knows that it may replace the file."""


def markdown(result: Evaluation) -> str:
    """Return an evaluation with its verdict first, since a reviewer may read no further."""
    headline, *notes = map(as_sentence, scores.verdict(result))
    blocks = f"### {headline}", *notes, *map(as_markdown, scores.tables(result)), MARKER
    return "\n\n".join(blocks) + "\n"


def audit_markdown(audit: Audit, command: str) -> str:
    """Return an audit without pictures, and without any piece of the user's texts."""
    audit, words = without_quotes((audit, shlex.split(command)), audit.quotes)
    blocks = [f"### {as_sentence(findings.headline(audit))}"]
    blocks += map(
        as_sentence, (*findings.context(audit), *findings.gates(audit), findings.advice(audit))
    )
    if audit.verdict == "shortcut":
        shared = shlex.join(map(shareable, words))
        blocks.append(f"To repair it, run {_inline(Name(shared))}")
    blocks += [as_markdown(findings.trends(audit))] if audit.since_baseline else []
    for number, finding in enumerate(audit.numbered, 1):
        blocks.append(
            f"#### {number}. {_inline(title(finding))} ({findings.status(audit, finding)})"
        )
        if findings.is_detailed(audit, finding):
            blocks += map(as_sentence, findings.account(finding))
            blocks += map(as_markdown, findings.tables(finding))
        else:
            blocks.append(as_sentence(findings.brief(finding)))
    if findings.has_more(audit):
        blocks.append(as_markdown(findings.ranked(audit)))
    blocks.append("\n".join(f"- {as_sentence(note)}" for note in findings.scope(audit)))
    return "\n\n".join([*blocks, MARKER]) + "\n"


def verdict_markdown(verdict: Verdict) -> str:
    blocks = [f"**{as_sentence(verdict.finding)}**"]
    blocks.append(
        "\n".join(f"- **{question}** {as_sentence(note)}" for question, note in verdict.answers)
    )
    blocks += [as_markdown(verdict.table)] if verdict.bars else []
    blocks.append(f"**{verdict.advice}** {as_sentence(verdict.reason)}")
    blocks += [f"```sh\n{verdict.command}\n```"] if verdict.recommendation == "check" else []
    return "\n\n".join(blocks)


def as_markdown(table: Table) -> str:
    rule = ["---"] * len(table.left) + ["--:"] * len(table.right)
    lines = [f"### {_inline(table.title)}", ""] if table.title else []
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
    """Put the user's text in a code span, where it can't become a link, a mention or an emoji."""
    if not (isinstance(text, Name) and text):  # an empty span would unbalance those after it
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if "`" in text else ""
    return f"{fence}{space}{visible(text)}{space}{fence}"

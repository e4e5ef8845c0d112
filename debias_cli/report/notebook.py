"""An audit, a repair and an evaluation as fragments of HTML, which Jupyter displays."""

from debias_cli.auditing.findings import Audit
from debias_cli.evaluation.display import as_html
from debias_cli.evaluation.results import Evaluation
from debias_cli.report import findings, scores
from debias_cli.report.details import details
from debias_cli.report.html import rendered
from debias_cli.report.record import RepairRecord
from debias_cli.report.verdict import verdict_on

TEMPLATE = "notebook.html"


@as_html.register
def _audit(audit: Audit) -> str:
    first = audit.numbered[:1]
    return rendered(
        TEMPLATE,
        headline=findings.headline(audit),
        notes=[
            *findings.context(audit),
            *map(findings.summary, first),
            findings.advice(audit),
            *findings.gates(audit),
        ],
        verdict=None,
        tables=[table for each in first for table in findings.tables(each)],
        details=[findings.ranked(audit)] if findings.has_more(audit) else [],
        remarks=findings.scope(audit),
    )


@as_html.register
def _repair(repair: RepairRecord) -> str:
    verdict = verdict_on(repair)
    return rendered(
        TEMPLATE,
        headline=verdict.finding,
        notes=[],
        verdict=verdict,
        tables=[],
        details=details(repair),
        remarks=[[warning] for warning in repair.warnings],
    )


@as_html.register
def _evaluation(result: Evaluation) -> str:
    headline, *notes = scores.verdict(result)
    tables, shown = scores.tables(result), 1 + bool(result.gates) + bool(result.edits)
    return rendered(
        TEMPLATE,
        headline=headline,
        notes=notes,
        verdict=None,
        tables=tables[:shown],
        flips=[flip for each in result.edits for flip in each.pictures],
        details=tables[shown:],
        remarks=[],
    )

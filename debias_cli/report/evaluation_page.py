"""An evaluation as a page, with pictures of the edited examples that the model still gets wrong."""

from debias_cli.evaluation.results import Evaluation
from debias_cli.report import scores
from debias_cli.report.html import rendered


def evaluation_page(result: Evaluation) -> str:
    headline, *notes = scores.verdict(result)
    return rendered(
        "evaluation.html",
        architecture=f"{result.samples:,} examples",
        headline=headline,
        notes=notes,
        edits=result.edits,
        tables=scores.tables(result),
    )

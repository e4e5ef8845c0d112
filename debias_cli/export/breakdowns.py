"""What a repair did to each group of each shortcut, on the validation split."""

from contextlib import suppress
from itertools import product

import numpy as np

from debias_cli.auditing.describing import described
from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.findings import Finding
from debias_cli.auditing.ranking import counted
from debias_cli.auditing.verdict import Audited
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.settings import COLUMN
from debias_cli.data.attribute import UNKNOWN
from debias_cli.evaluation.grouping import Grouping
from debias_cli.evaluation.metrics import by_group
from debias_cli.report.findings import is_about_words
from debias_cli.report.naming import is_unnamed
from debias_cli.report.record import Breakdown, GroupChange


def reported_findings(audited: Audited, columns: list[str]) -> list[tuple[Finding, Evidence]]:
    """Return the findings that a repair's report is about, starting with the one that it leads on.

    They are what the user named, including the `columns` of true groups, and what the audit
    confirmed. If there is none of those, it is the audit's strongest suspicion.
    """
    audit, auditor = audited.audit, audited.auditor
    findings, leads = [*audit.findings, *audit.cleared], [*audited.findings, *audited.cleared]
    for column in columns:
        if all(each.shortcut != COLUMN + column for each in findings):
            with suppress(DebiasError):  # the training table may lack the column
                named = counted(auditor.suspected([COLUMN + column]))
                findings += described(named, auditor.rows.classes)
                leads += named
    pairs = [(finding, lead.evidence) for finding, lead in zip(findings, leads, strict=True)]
    targeted = [pair for pair in pairs if pair[0].confirmed or pair[0].suspected]
    targeted.sort(
        key=lambda pair: (not pair[0].suspected, is_unnamed(pair[0]), is_about_words(pair[0]))
    )
    return targeted or pairs[:1]


def breakdown(
    finding: Finding, evidence: Evidence, classes: list[str], rows: np.ndarray, correct: np.ndarray
) -> Breakdown:
    """Compare the checkpoint with a repair that gets these validation `rows` `correct`."""
    evidence = evidence.of_model(rows, evidence.outcomes.correct[rows])
    attribute, was = evidence.attribute, evidence.outcomes
    kept = was.validating[attribute.rows] & (attribute.codes != UNKNOWN)
    own, codes = attribute.rows[kept], attribute.codes[kept]
    cells = [*product(classes, attribute.values)]
    grouping = Grouping(
        columns=[finding.name],
        names=[(label, {finding.name: value}) for label, value in cells],
        groups=was.labels[own] * len(attribute.values) + codes,
        values=codes,
        train_counts=None,
        subjects=was.units[own],
        weights=attribute.weights[kept],
    )
    figures = by_group(grouping, was.of_model(rows, correct).correct[own], was.correct[own])
    by_cell = dict(zip(cells, figures, strict=True))
    places = {cell: divmod(number, len(attribute.values)) for number, cell in enumerate(cells)}
    groups = [
        GroupChange(
            label=cell.label,
            value=cell.value,
            training_samples=cell.training_samples,
            samples=(size := int(evidence.sizes[at := places[cell.label, cell.value]])),
            tiny=(now := by_cell[cell.label, cell.value]).tiny,
            before=float(evidence.accuracy[at]) if size else None,
            after=now.accuracy,
            difference=now.difference,
        )
        for cell in finding.groups
        if not is_about_words(finding)
    ]
    return Breakdown(
        name=finding.name,
        source=finding.source,
        values=finding.values,
        estimated=finding.estimated,
        personal=finding.personal,
        confirmed=finding.confirmed,
        targeted=finding.confirmed or finding.suspected,
        groups=groups,
    )

"""What a repair did to each group of each shortcut, on the validation split."""

from contextlib import suppress

import numpy as np

from debias_cli.auditing.describing import described
from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.findings import Finding
from debias_cli.auditing.ranking import counted
from debias_cli.auditing.verdict import Audited
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.settings import COLUMN
from debias_cli.data.attribute import UNKNOWN
from debias_cli.evaluation.intervals import paired
from debias_cli.evaluation.results import TINY, Difference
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
    targeted.sort(key=lambda pair: (not pair[0].suspected, is_unnamed(pair[0])))
    return targeted or pairs[:1]


def breakdown(
    finding: Finding, evidence: Evidence, classes: list[str], rows: np.ndarray, correct: np.ndarray
) -> Breakdown:
    """Compare the checkpoint with a repair that gets these validation `rows` `correct`."""
    after, sizes = evidence.of_model(rows, correct), _effective_sizes(evidence)
    was, now = evidence.outcomes, after.outcomes
    total, gained, lost = (
        evidence.attribute.table(was.labels, was.validating & among)
        for among in (True, now.correct & ~was.correct, was.correct & ~now.correct)
    )
    labels, groups = {name: index for index, name in enumerate(classes)}, []
    for cell in finding.groups:
        at, difference = (labels[cell.label], finding.values.index(cell.value)), None
        size = float(sizes[at])
        if cell.samples:
            up, down = float(gained[at] / total[at]), float(lost[at] / total[at])
            difference = Difference(up - down, paired(up * size, down * size, size))
        groups.append(
            GroupChange(
                label=cell.label,
                value=cell.value,
                training_samples=cell.training_samples,
                samples=cell.samples,
                tiny=0 < round(size, 6) < TINY,
                before=cell.accuracy,
                after=float(after.accuracy[at]) if cell.samples else None,
                difference=difference,
            )
        )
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


def _effective_sizes(evidence: Evidence) -> np.ndarray:
    """Return Kish's effective number of validation images in each cell of class by value.

    It allows for the weights of the audit's sample, and for subjects that have several images.
    """
    attribute, outcomes = evidence.attribute, evidence.outcomes
    kept = outcomes.validating[attribute.rows] & (attribute.codes != UNKNOWN)
    rows, codes, weights = attribute.rows[kept], attribute.codes[kept], attribute.weights[kept]
    owners = np.unique(outcomes.units[rows] * len(attribute.values) + codes, return_inverse=True)[1]
    totals, squares = np.zeros((2, *evidence.sizes.shape))
    np.add.at(totals, (outcomes.labels[rows], codes), weights)
    np.add.at(
        squares, (outcomes.labels[rows], codes), weights * np.bincount(owners, weights)[owners]
    )
    return totals**2 / squares.clip(min=1e-12)

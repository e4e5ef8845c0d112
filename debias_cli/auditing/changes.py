"""What a repair did to the checkpoint's shortcuts, and whether it has made new ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from debias_cli.auditing.describing import described
from debias_cli.auditing.evidence import ASSOCIATED, Evidence
from debias_cli.auditing.findings import Change, Finding
from debias_cli.auditing.ranking import ALIKE, Lead, counted, rank
from debias_cli.auditing.verdict import Audited

WIDENED = 0.1
"""How much wider a gap must be after a repair, to be reported as having grown."""


def changes(audited: Audited, rows: np.ndarray, correct: np.ndarray) -> list[Change]:
    """Return what a repair did to each finding that is confirmed, or that the user named.

    `correct` says which of the validation `rows` the repair gets right.
    """
    return [
        _change(finding, lead.evidence, rows, correct, lead.evidence.pair)
        for finding, lead in zip(audited.audit.findings, audited.findings, strict=True)
        if (finding.confirmed or finding.suspected) and not lead.is_only_swapped
    ]


def grown(audited: Audited, rows: np.ndarray, correct: np.ndarray) -> list[Change]:
    """Return the attributes that are unlike any confirmed finding, and on which the repair makes
    errors beyond chance, with a wider gap than the checkpoint's."""
    search = audited.auditor.search
    known = [each.evidence for each in audited.findings if each.is_confirmed]
    leads = [
        replace(lead, evidence=lead.evidence.of_model(rows, correct), trial=None, swaps=None)
        for lead in audited.auditor.leads
        if lead.is_apart and lead.evidence.association >= ASSOCIATED and _is_new(lead, known)
    ]
    found = [each for each in rank(counted(leads)).findings if each.is_relied_on]
    classes = audited.auditor.rows.classes
    changed = (
        _change(finding, Evidence(after.attribute, search.outcomes), rows, correct, after.pair)
        for finding, after in zip(
            described(found, classes), (each.evidence for each in found), strict=True
        )
    )
    return [
        each
        for each in changed
        if each.before and each.after and np.diff(each.after) - np.diff(each.before) >= WIDENED
    ]


def _is_new(lead: Lead, known: Sequence[Evidence]) -> bool:
    return all(lead.evidence.similarity(each) < ALIKE for each in known)


def _change(
    finding: Finding,
    evidence: Evidence,
    rows: np.ndarray,
    correct: np.ndarray,
    pair: tuple[int, int, int] | None,
) -> Change:
    def compared(hits: np.ndarray) -> tuple[float, float] | None:
        if not pair:
            return None
        first, second = evidence.of_model(rows, hits).accuracy[pair[0], list(pair[1:])].tolist()
        return None if np.isnan(first + second) else (first, second)

    worse, better = finding.compared
    was, now = compared(evidence.outcomes.correct[rows]), compared(correct)
    named = finding.name, finding.source, finding.values, worse.label, worse.value, better.value
    return Change(*named, was, now, finding.confirmed, finding.personal)

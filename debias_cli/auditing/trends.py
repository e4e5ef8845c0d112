"""Comparing the audits of two checkpoints on the same rows, one attribute at a time."""

from dataclasses import replace

from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.findings import Finding, Strength, Trend, TrendKind
from debias_cli.auditing.ranking import LEAST_EFFECT, Lead, is_same
from debias_cli.auditing.verdict import Audited, Auditor

CHANGED = 0.1
"""The change in a finding's largest effect at which it has grown or shrunk."""


def trends(now: Audited, before: Audited) -> list[Trend]:
    """Say what has become of the findings of either audit.

    Each attribute is tested on both checkpoints, with the same rows and values. So a finding isn't
    new or gone merely because one audit named it differently, or ranked it lower.
    """
    own = [
        *zip([*now.audit.findings, *now.audit.cleared], [*now.findings, *now.cleared], strict=True)
    ]
    earlier = [
        (finding, lead)
        for finding, lead in zip(before.audit.findings, before.findings, strict=True)
        if not any(is_same(lead.evidence, other.evidence) for _, other in own)
    ]
    found = (
        _trend(finding, _tested(lead, before.auditor), _tested(lead, now.auditor))
        for finding, lead in (*own, *earlier)
    )
    return [each for each in found if each]


def _tested(lead: Lead, auditor: Auditor) -> Lead:
    """Return the lead with one checkpoint's evidence, from the kind of edit that fitted it."""
    attribute = lead.evidence.attribute
    attribute = replace(attribute, edit=lead.trial.edit.mixes[0]) if lead.trial else attribute
    other = replace(lead, evidence=Evidence(attribute, auditor.search.outcomes), trial=None)
    return auditor.editing.edited(other) if lead.trial else other


def _trend(finding: Finding, before: Lead, now: Lead) -> Trend | None:
    if not (before.support or now.support):
        return None
    change = _largest_effect(now) - _largest_effect(before)
    kind: TrendKind = "unchanged"
    if not before.support and change >= LEAST_EFFECT:
        kind = "new"
    elif not now.support and change <= -LEAST_EFFECT:
        kind = "gone"
    elif abs(change) >= CHANGED:
        kind = "grown" if change > 0 else "shrunk"
    named = finding.name, finding.source, finding.values, finding.estimated
    return Trend(*named, kind, _strength(before), _strength(now))


def _largest_effect(lead: Lead) -> float:
    edit = lead.trial.effect if lead.trial else 0
    return max(lead.evidence.reliance, lead.evidence.errors.size, edit)


def _strength(lead: Lead) -> Strength:
    return Strength(lead.evidence.reliance, lead.evidence.gap, lead.trial and lead.trial.effect)

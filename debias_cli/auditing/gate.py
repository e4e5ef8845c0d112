"""The audit's gate, --max-gap. It passes only if the audit could have found a larger gap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from debias_cli.auditing import doubts
from debias_cli.auditing.encoding import Encoding
from debias_cli.auditing.evidence import ASSOCIATED, Evidence, Outcomes, rare_gap, sample_worth
from debias_cli.auditing.ranking import Lead
from debias_cli.auditing.search import Search
from debias_cli.base.task import Task
from debias_cli.data.manifest import TRAIN
from debias_cli.data.rows import Rows
from debias_cli.evaluation.results import TINY, Gate
from debias_cli.evaluation.sufficiency import SLACK, TOLERANCE

NAME = "max-gap"
SIZES = np.unique([round(size, 1 - int(np.log10(size))) for size in np.geomspace(10, 1e6, 200)])
"""The numbers of rows that a message may ask for, each to two digits."""


@dataclass(frozen=True)
class Reach:
    """What the audit was able to test."""

    unseen: Outcomes
    """The outcomes, counting as validation rows only those whose image and subject are unseen."""
    searched: int
    """The number of attributes that the audit tested unasked."""
    sampled: np.ndarray
    """The rows that the audit looked at."""
    classes: Sequence[str]
    task: Task
    tests: int
    has_leaks: bool
    missing_encoder: str | None

    @classmethod
    def of(cls, search: Search, encoding: Encoding, seen: np.ndarray, tests: int) -> "Reach":
        """`seen` has the digests of any other inputs that trained or chose the model."""
        rows, outcomes = encoding.rows, search.outcomes
        leaked = outcomes.validating & _seen(rows, seen)
        return cls(
            unseen=replace(outcomes, validating=outcomes.validating & ~leaked),
            searched=len(search.leads),
            sampled=encoding.sample.rows,
            classes=rows.classes,
            task=rows.task,
            tests=tests,
            has_leaks=bool(leaked.any()),
            missing_encoder=encoding.missing,
        )


def judge(leads: Sequence[Lead], max_gap: float, reach: Reach) -> Gate:
    """Fail on a confirmed gap above `max_gap`, and pass only if no evidence points to one.

    `leads` has every attribute that was tested, including those that were merged into a finding.
    """
    tests = max(1, reach.searched + sum(each.is_suspected for each in leads))
    gaps = [
        (each.proven_gap(tests), each.evidence.attribute.is_estimated)
        for each in leads
        if each.is_relied_on
    ]
    gap, estimated = max([each for each in gaps if each[0]], default=(0.0, False))
    if gap > max_gap + SLACK:
        return Gate(NAME, max_gap, gap, "failed", estimated)
    unseen = [replace(e, evidence=Evidence(e.evidence.attribute, reach.unseen)) for e in leads]
    tied = [after for before, after in zip(leads, unseen, strict=True) if _needs_rows(before)]
    tied.sort(key=lambda each: -each.evidence.association)
    if reason := doubts.of_gaps([*leads, *unseen], max_gap, reach.searched):
        reason += (
            " Look at the examples in the report. To gate on groups of your own choice, use "
            "debias evaluate --group."
        )
    reason = reason or _of_rows(max_gap, reach) or _of_attributes(tied, max_gap, reach)
    if reason and reach.has_leaks:
        reason = (
            "Validation rows are no evidence where the same example or subject is among the "
            f"training rows, or those that chose the model. {reason}"
        )
    reason = reason or doubts.of_model(reach.unseen, reach.task) or doubts.of_untested(leads)
    if missing := doubts.of_encoder(reach.missing_encoder):
        reason = f"{missing} {reason or ''}".strip()
    if reason:
        return Gate(NAME, max_gap, gap, "inconclusive", estimated, reason=reason)
    plausible = (float(each.evidence.largest_plausible_gaps().max()) for each in tied)
    return Gate(NAME, max_gap, gap, "passed", estimated, bound=max([max_gap, *plausible]))


def _needs_rows(lead: Lead) -> bool:
    """Return whether a pass needs validation rows in each of the lead's groups.

    A group or a word that the audit found may be simply the class, which no row breaks. An exact
    edit is test enough for something that goes with no class.
    """
    evidence = lead.evidence
    if lead.is_only_swapped or (evidence.attribute.is_topical and not lead.is_suspected):
        return False
    if evidence.goes_by_model:
        return lead.is_suspected or lead.is_finding
    if evidence.attribute.source in ("clusters", "terms"):
        return lead.is_apart or lead.is_finding
    return not (evidence.attribute.is_exact and lead.trial and evidence.association < ASSOCIATED)


def _of_rows(max_gap: float, reach: Reach) -> str | None:
    """Return why the validation rows could miss a gap of `max_gap`, or None if they couldn't."""
    outcomes = reach.unseen
    validating = np.flatnonzero(outcomes.validating)
    subjects = validating if outcomes.subjects is None else outcomes.subjects[validating]
    count, questions = len(np.unique(subjects)), len(reach.task.parts(outcomes.labels))
    units = "subjects or distinct examples" if count * questions < len(validating) else "examples"
    if not count:
        return f"There are no unseen validation rows to measure a gap on. {doubts.GIVE_UNSEEN}"
    worth = sample_worth(reach.sampled, outcomes, questions)
    if (smallest := rare_gap(worth, outcomes, reach.tests)) <= max_gap:
        return None
    missed = "any gap" if smallest >= 1 else f"a gap of up to {100 * smallest:.0f} points"
    advice = f"Give a --max-gap of at least {np.ceil(100 * smallest) / 100:g}."
    if worth < count - 1:
        return (
            f"The audit reads a sample of the validation rows, in which {missed} could be missed. "
            f"{advice}"
        )
    enough = (size for size in SIZES if rare_gap(size, outcomes, reach.tests) <= max_gap)
    if needed := next(enough, None):
        advice = f"About {needed:,.0f} would be enough."
    return f"With so few validation {units} ({count:,}), {missed} could be missed. {advice}"


def _of_attributes(tied: Sequence[Lead], max_gap: float, reach: Reach) -> str | None:
    """Return a reason if some possible shortcut has too few rows to be tested, or else None."""
    for lead in tied:
        evidence = lead.evidence
        gaps, attribute = evidence.largest_plausible_gaps(), evidence.attribute
        is_open = (evidence.gap or 0) > max_gap + SLACK if lead.support else lead.is_finding
        if is_open or gaps.max() > max_gap + TOLERANCE:
            label = int(gaps.argmax())
            value = int(
                np.where(evidence.conflicting[label], evidence.sizes[label], np.inf).argmin()
            )
            count = round(evidence.counts[:, label, value].sum())
            return (
                f"The class is tied to {attribute.title}, and the validation rows are too few to "
                f"tell whether the model relies on that: [{reach.classes[label]}, "
                f"{attribute.values[value]}] has {count or 'none'}. About {max(TINY, 2 * count):,} "
                "independent examples in each such group would be enough."
            )
    return None


def _seen(rows: Rows, others: np.ndarray) -> np.ndarray:
    """Return whether each row's input or subject is known to have trained or chosen the model."""
    training, digests = rows.of(TRAIN)[: 0 if rows.data.unseen else None], rows.digests
    subjects = rows.manifest.subject_of_rows()
    known = np.r_[digests[training], others]
    return np.isin(subjects, subjects[training]) | np.isin(digests, known)

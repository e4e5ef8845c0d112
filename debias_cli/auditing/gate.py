"""The audit's gate, --max-gap. It passes only if the audit could have found a larger gap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from debias_cli.auditing.evidence import Evidence, Outcomes, rare_gap, sample_worth
from debias_cli.auditing.findings import Audit, Finding
from debias_cli.auditing.ranking import Lead
from debias_cli.auditing.search import Search
from debias_cli.base.runtime import Progress
from debias_cli.base.task import Task
from debias_cli.data.from_dataset import DatasetInputs
from debias_cli.data.manifest import TRAIN
from debias_cli.data.screening import copies
from debias_cli.evaluation.results import TINY, Gate, Outcome
from debias_cli.evaluation.sufficiency import SLACK, TOLERANCE
from debias_cli.inputs.class_order import is_near_chance
from debias_cli.store.workspace import Workspace

NAME = "max-gap"
SIZES = np.unique([round(size, 1 - int(np.log10(size))) for size in np.geomspace(10, 1e6, 200)])
"""The numbers of rows that a message may ask for, each to two digits."""


@dataclass(frozen=True)
class Reach:
    """What the audit was able to test."""

    unseen: Outcomes
    """The outcomes, counting as validation rows only those whose image and subject are unseen."""
    tied: Sequence[Evidence]
    """The evidence on those rows for each named attribute that is associated with the class, and
    for each that the user suspects."""
    sampled: np.ndarray
    """The rows that the audit looked at."""
    classes: Sequence[str]
    task: Task
    tests: int
    has_leaks: bool
    missing_encoder: str | None

    @classmethod
    def of(cls, search: Search, leads: Sequence[Lead], tests: int) -> "Reach":
        workspace, outcomes = search.workspace, search.outcomes
        leaked = outcomes.validating & _seen_in_training(
            workspace, search.encoding.runtime.progress
        )
        unseen = replace(outcomes, validating=outcomes.validating & ~leaked)
        attributes = [each.evidence.attribute for each in leads]
        tied = [
            Evidence(attribute, unseen)
            for attribute, lead in zip(attributes, leads, strict=True)
            if lead.is_apart or attribute.source != "clusters"
        ]
        return cls(
            unseen=unseen,
            tied=sorted(tied, key=lambda each: -each.association),
            sampled=search.encoding.sample.rows,
            classes=workspace.classes,
            task=workspace.task,
            tests=tests,
            has_leaks=bool(leaked.any()),
            missing_encoder=search.encoding.missing,
        )


def judge(audit: Audit, max_gap: float, reach: Reach) -> Gate:
    """Fail on a confirmed gap above `max_gap`, and pass only if such a gap would have shown."""
    confirmed = [finding for finding in audit.findings if finding.confirmed]
    confirmed = [finding for finding in confirmed if _exceeds(finding, 0)]
    worst = max(confirmed, key=lambda finding: finding.gap or 0, default=None)
    gap, estimated = (worst.gap or 0.0, worst.estimated) if worst else (0.0, False)
    if gap > max_gap + SLACK:
        return Gate(NAME, max_gap, gap, "failed", estimated)
    reason = (
        _of_doubtful(audit, max_gap)
        or _of_rows(max_gap, reach)
        or _of_attributes(audit, max_gap, reach)
    )
    if reason and reach.has_leaks:
        reason = (
            "Validation rows are no evidence where the same example or subject is among the "
            f"training rows. {reason}"
        )
    reason = reason or of_model(reach.unseen, reach.task)
    if missing := of_encoder(reach.missing_encoder):
        reason = f"{missing} {reason or ''}".strip()
    outcome: Outcome = "inconclusive" if reason else "passed"
    return Gate(NAME, max_gap, gap, outcome, estimated, reason=reason)


def _exceeds(finding: Finding, gap: float) -> bool:
    """Return whether the finding's gap is above `gap`, and is more than chance would give."""
    is_real = "errors" in finding.evidence or (finding.interval or (0, 0))[0] > 0
    return is_real and (finding.gap or 0) > gap + SLACK


def _of_doubtful(audit: Audit, max_gap: float) -> str | None:
    """Return a reason if the model relies on something that may be the class, with a large gap."""
    for finding in (*audit.findings, *audit.near_misses):
        if "errors" in finding.evidence and _exceeds(finding, max_gap) and not finding.confirmed:
            return (
                f"The model's accuracy differs by {100 * (finding.gap or 0):.0f} points with "
                f"{finding.name}, but the data can't tell whether that is a shortcut or the "
                "class's own appearance. Look at the examples in the report. To gate on groups "
                "of your own choice, use debias evaluate --group."
            )
    return None


def of_encoder(missing: str | None) -> str | None:
    """Return a reason if the default encoder was wanted and is `missing`, or else None."""
    return missing and (
        f"No attribute was checked in words. {missing} Make the encoder available, or give "
        "--encoder none to judge without it."
    )


def of_model(outcomes: Outcomes, task: Task) -> str | None:
    """Return a reason if the model is near chance, or else None.

    A model that only guesses has no gaps, whatever it would rely on if it were loaded correctly.
    """
    labels, correct = outcomes.labels, outcomes.correct
    if not is_near_chance(labels, correct, task.choices(labels)):
        return None
    return (
        f"The model gets {correct.mean():.1%} right, which is near chance, so no number of rows "
        "could show a gap. Check its weights and its preprocessing."
    )


def _of_rows(max_gap: float, reach: Reach) -> str | None:
    """Return why the validation rows could miss a gap of `max_gap`, or None if they couldn't."""
    outcomes = reach.unseen
    validating = np.flatnonzero(outcomes.validating)
    subjects = validating if outcomes.subjects is None else outcomes.subjects[validating]
    count, questions = len(np.unique(subjects)), len(reach.task.parts(outcomes.labels))
    units = "subjects" if count * questions < len(validating) else "examples"
    if not count:
        return (
            "There are no unseen validation rows to measure a gap on. Give a few hundred that the "
            "model wasn't trained on, with --val."
        )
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


def _of_attributes(audit: Audit, max_gap: float, reach: Reach) -> str | None:
    """Return a reason if some possible shortcut has too few rows to be tested, or else None."""
    untested = {finding.name for finding in audit.findings if not finding.evidence}
    for evidence in reach.tied:
        gaps, attribute = evidence.largest_plausible_gaps(), evidence.attribute
        if gaps.max() > max_gap + TOLERANCE or attribute.title in untested:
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


def _seen_in_training(workspace: Workspace, progress: Progress) -> np.ndarray:
    """Return whether each row's image or subject is among the training rows."""
    splits, inputs = workspace.samples["split"], workspace.manifest.inputs
    training, subjects = (splits == TRAIN).to_numpy(), workspace.subject_of_rows
    seen = np.isin(subjects, subjects[training])
    if isinstance(inputs, DatasetInputs):
        seen |= np.isin(inputs.copies, np.array(inputs.copies)[training])
    elif (files := workspace.manifest.files) and workspace.folder.data.leaks:
        for same in copies(files, progress, splits.tolist()):
            seen[same] |= training[same].any()
    return seen

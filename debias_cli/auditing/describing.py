"""Turning the evidence on an attribute into the figures that a user sees."""

from collections.abc import Sequence

import numpy as np

from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.findings import Cell, EditResult, Finding, Shortage, WordPair
from debias_cli.auditing.ranking import Lead
from debias_cli.auditing.trials import Trial
from debias_cli.data.attribute import Attribute, distinct_titles
from debias_cli.evaluation.intervals import wilson

ENOUGH = 50
"""With this many images, a group's accuracy is known to within 14 points."""
MOST_SHORTAGES = 4


def described(leads: Sequence[Lead], classes: Sequence[str]) -> list[Finding]:
    """Return a finding for each lead. Those that share a name are numbered."""
    names = distinct_titles(lead.evidence.attribute for lead in leads)
    return [_finding(lead, name, classes) for lead, name in zip(leads, names, strict=True)]


def _finding(lead: Lead, name: str, classes: Sequence[str]) -> Finding:
    evidence, attribute = lead.evidence, lead.evidence.attribute
    training, sizes = evidence.training, evidence.sizes

    def cell(label: int, value: int) -> Cell:
        return Cell(
            label=classes[label],
            value=attribute.values[value],
            training_samples=round(training[label, value]),
            samples=int(sizes[label, value]),
            accuracy=float(evidence.accuracy[label, value]) if sizes[label, value] else None,
            conflicting=bool(evidence.conflicting[label, value]),
        )

    has_class, has_value = (((training + sizes) > 0).any(axis=axis) for axis in (1, 0))
    has_value |= attribute.is_exact  # an edit makes the value that the data lacks
    label, worse, better = evidence.pair or evidence.starkest
    return Finding(
        name=name,
        source=attribute.source,
        values=[value for value, used in zip(attribute.values, has_value, strict=True) if used],
        estimated=attribute.is_estimated,
        confirmed=lead.is_confirmed,
        association=evidence.association,
        gap=evidence.gap,
        interval=evidence.interval(),
        groups=[cell(*at) for at in np.argwhere(np.outer(has_class, has_value)).tolist()],
        compared=(cell(label, worse), cell(label, better)),
        p_value=lead.p_value,
        personal=attribute.personal,
        similar=[each for each in dict.fromkeys(lead.similar) if each != attribute.name],
        shortcut=attribute.shortcut,
        evidence=lead.support,
        reliance=evidence.reliance,
        suspected=lead.is_suspected,
        apart_from_class=lead.is_apart,
        slight=lead.is_minor,
        swaps=lead.swaps,
        decision=attribute.decision or None,
        edit=_edit(lead, classes),
        collect=[] if lead.is_only_swapped else _shortages(evidence, classes),
    )


def description(trial: Trial, attribute: Attribute, classes: Sequence[str]) -> str:
    """Say what a trial's edit does, with the names of its groups and its words filled in."""
    values, move = attribute.values, trial.move
    return trial.edit.description.format(
        recipient=f"[{classes[move.label]}, {values[move.usual]}]",
        donor=f"[{classes[move.other]}, {values[move.value]}]",
        donor_class=f'"{classes[move.other]}"',
        words=" or ".join(f'"{word}"' for word in trial.edit.words),
        name=attribute.name,
    )


def swap_description(pair: WordPair) -> str:
    place = "neutral sentences" if pair.in_sentences else "your texts"
    return f'swapping "{pair.higher}" for "{pair.lower}" in {place}'


def _edit(lead: Lead, classes: Sequence[str]) -> EditResult | None:
    if not (trial := lead.fitting_trial):
        return None
    return EditResult(
        description=description(trial, lead.evidence.attribute, classes),
        flipped=float(trial.flipped.mean()),
        control=float(trial.control.mean()),
        interval=wilson(int(trial.flipped.sum()), len(trial.flipped)),
        samples=len(trial.flipped),
    )


def _shortages(evidence: Evidence, classes: Sequence[str]) -> list[Shortage]:
    """Return the conflicting groups that have too few validation images, the emptiest first."""
    attribute, outcomes = evidence.attribute, evidence.outcomes
    have = attribute.table(outcomes.labels, outcomes.validating).round().astype(int)
    short = evidence.conflicting & (have < ENOUGH) & evidence.training.any(axis=1, keepdims=True)
    cells = sorted(map(tuple, np.argwhere(short)), key=lambda at: (have[at], evidence.training[at]))
    return [
        Shortage(classes[label], attribute.values[value], int(have[label, value]), ENOUGH)
        for label, value in cells[:MOST_SHORTAGES]
    ]

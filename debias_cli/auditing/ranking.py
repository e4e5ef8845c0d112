"""Ranking hundreds of attributes to find the few that stand out, with allowance for chance.

The training rows suggest an attribute, by its association with the class. Only then do the
validation rows test it, so Bonferroni's correction need only count those that were suggested.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.findings import Cell, Finding
from debias_cli.data.attribute import UNKNOWN

ASSOCIATED = 0.25
"""The association with the class (Cramér's V) at which an attribute goes on to be tested."""
STRONGLY_ASSOCIATED = 0.65
LEAST_GAP = 0.2
"""Unusual images are harder for any model, so a smaller gap is no sign of a shortcut, unless the
association is strong. Where two shortcuts cover for each other, each has only a small gap."""
LEAST_PROBE_GAP = 0.55
"""The probe and the clusters need a larger gap: the probe's errors are unusual images by nature."""
TESTABLE = 0.4
"""Validation rows that could miss a gap this large are too few to clear an attribute."""
SAME = 0.5
"""The `similarity` at which two attributes count as dividing the rows alike."""
DESCRIBES = 0.25
"""The `similarity` at which a named attribute describes a finding of the probe or the clusters."""
MOST_FINDINGS = 10
LOW_LEVEL = 0.8
"""The factor on a file property's strength, relative to that of a column or of words."""
UNNAMED = ("probe", "clusters")


@dataclass(frozen=True)
class Ranking:
    found: list[tuple[Evidence, Finding]]
    cleared: list[Finding]
    tests: int


def rank(
    evidence: Sequence[Evidence],
    suspected: Sequence[Evidence],
    classes: Sequence[str],
    restating: Sequence[Evidence] = (),
    mild_gap: float = LEAST_GAP,
) -> Ranking:
    """Return the attributes that stand out, strongest first, and the suspicions that were cleared.

    The user's `suspected` attributes are tested whatever their association, as a family of their
    own. The probe is dropped where its best description is among those `restating` the class. An
    attribute that is only mildly associated with the class must show an accuracy gap of `mild_gap`.
    """
    questions = dict.fromkeys(each.attribute.question for each in (*suspected, *evidence))
    tests = sum(each.association >= ASSOCIATED for each in evidence)
    found: list[tuple[Evidence, Finding]] = []
    cleared: list[Finding] = []
    for question in questions:
        tried, own, restated = (
            [each for each in some if each.attribute.question == question]
            for some in (evidence, suspected, restating)
        )
        kept, innocent = _ranked(tried, own, restated, classes, tests, len(suspected), mild_gap)
        found, cleared = [*found, *kept], [*cleared, *innocent]
    return Ranking(sorted(found, key=_order), cleared, tests)


def _ranked(
    evidence: Sequence[Evidence],
    suspected: Sequence[Evidence],
    restating: Sequence[Evidence],
    classes: Sequence[str],
    tests: int,
    suspicions: int,
    mild_gap: float,
) -> tuple[list[tuple[Evidence, Finding]], list[Finding]]:
    """Return the findings and the cleared suspicions of one question.

    A question is one label of a multi-label model; a single-label model has just one. `tests` and
    `suspicions` are counted over all the questions.
    """
    suggested = [each for each in evidence if each.association >= ASSOCIATED]
    named = [each for each in (*suspected, *evidence) if each.attribute.source not in UNNAMED]
    restating = [each for each in restating if each.attribute.source == "words"]
    own = [(each, _finding(each, classes, suspicions, least_gap=0)) for each in suspected]
    kept = [(e, f) for e, f in own if f.confirmed or _is_untestable(e, suspicions)]
    cleared = [f for e, f in own if all(e is not other for other, _ in kept)]
    standing = [
        (each, _finding(each, classes, tests, _least_gap(each, mild_gap)))
        for each in suggested
        if each.holds(tests, _least_gap(each, mild_gap)) or _is_untestable(each, tests)
    ]
    for each, finding in sorted(standing, key=_order):
        if each.attribute.source in UNNAMED:
            fit, best = max(
                ((similarity(each, o), o.attribute.name) for o in named), default=(0, "")
            )
            if any(similarity(each, other) > max(fit, DESCRIBES) for other in restating):
                continue
            # Clusters follow the model's own answers, so they have a gap whatever it relies on.
            if not finding.confirmed or (each.attribute.source == "clusters" and fit < SAME):
                continue
            finding = (
                replace(finding, name=f"{finding.name}, like {best}")
                if fit >= DESCRIBES
                else finding
            )
        if twin := _explaining(each, finding, kept, tests, _least_gap(each, mild_gap)):
            twin.similar.append(each.attribute.name)
        else:
            kept.append((each, finding))
    return sorted(kept, key=_order)[: max(MOST_FINDINGS, len(own))], cleared


def _explaining(
    evidence: Evidence,
    finding: Finding,
    kept: list[tuple[Evidence, Finding]],
    tests: int,
    least_gap: float,
) -> Finding | None:
    """Return the stronger finding that this one should be merged into, or None.

    It is merged into the most similar one if the two divide the rows alike, or if it was confirmed
    but has no gap left once the stronger findings' conflicting rows are taken out.
    """
    stronger = [(e, f) for e, f in kept if _order((e, f)) <= _order((evidence, finding))]
    if not stronger:
        return None
    fit, twin = max(((similarity(evidence, e), f) for e, f in stronger), key=lambda pair: pair[0])
    rest = evidence.without([e for e, _ in stronger])
    return twin if fit >= SAME or (finding.confirmed and not rest.holds(tests, least_gap)) else None


def similarity(one: Evidence, other: Evidence) -> float:
    """Return the correlation, within classes, between two attributes' bias-conflicting rows."""
    labels, rows = one.outcomes.labels, min(one.attribute.rows, other.attribute.rows, key=len)
    codes = [each.attribute.at(rows) for each in (one, other)]
    known = (codes[0] != UNKNOWN) & (codes[1] != UNKNOWN)
    labels, centred = labels[rows[known]], []
    for each, own in zip((one, other), codes, strict=True):
        flags = each.conflicting[labels, own[known]]
        centred.append(flags - np.bincount(labels, flags)[labels] / np.bincount(labels)[labels])
    return float(centred[0] @ centred[1] / max(1e-12, np.prod(np.linalg.norm(centred, axis=1))))


def _order(pair: tuple[Evidence, Finding]) -> tuple[bool, bool, float]:
    """Return a sort key: confirmed findings first, then named ones, then the strongest."""
    evidence, finding = pair
    strength = evidence.association
    if finding.confirmed:  # a gap alone would favour an attribute that explains few errors
        strength *= np.sqrt(-np.log(np.clip(evidence.p_value, 1e-300, 1)))
    # A change of scene brings changes of colour and texture with it, and not the other way round.
    strength *= LOW_LEVEL if finding.source == "file" and finding.confirmed else 1
    return not finding.confirmed, finding.source in UNNAMED, -strength


def _least_gap(evidence: Evidence, mild_gap: float) -> float:
    if evidence.attribute.source in UNNAMED:
        return LEAST_PROBE_GAP
    return 0 if evidence.association >= STRONGLY_ASSOCIATED else mild_gap


def _is_untestable(evidence: Evidence, tests: int) -> bool:
    return evidence.association >= STRONGLY_ASSOCIATED and evidence.detectable(tests) > TESTABLE


def _finding(evidence: Evidence, classes: Sequence[str], tests: int, least_gap: float) -> Finding:
    attribute, training, sizes = evidence.attribute, evidence.training, evidence.sizes

    def cell(label: int, value: int) -> Cell:
        at = label, value
        accuracy = float(evidence.accuracy[at]) if sizes[at] else None
        return Cell(
            classes[label],
            attribute.values[value],
            round(training[at]),
            int(sizes[at]),
            accuracy,
            bool(evidence.conflicting[at]),
        )

    shown = (training + sizes) > 0
    # The probe and the clusters have a value for each class, and most such pairs are empty.
    if attribute.source not in UNNAMED:
        shown = np.outer(shown.any(axis=1), shown.any(axis=0))
    label, worse, better = evidence.pair or evidence.starkest
    p_value = min(1.0, evidence.p_value * tests) if evidence.pair else None
    return Finding(
        name=attribute.title,
        source=attribute.source,
        values=[
            value for value, used in zip(attribute.values, shown.any(axis=0), strict=True) if used
        ],
        estimated=attribute.source not in ("file", "column")
        or bool((attribute.weights != 1).any()),
        confirmed=evidence.holds(tests, least_gap),
        association=evidence.association,
        gap=evidence.gap,
        interval=evidence.interval(),
        groups=[cell(*at) for at in np.argwhere(shown).tolist()],
        compared=(cell(label, worse), cell(label, better)),
        p_value=p_value,
        personal=attribute.personal,
        shortcut=attribute.shortcut,
    )

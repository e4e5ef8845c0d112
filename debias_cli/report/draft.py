"""An audit's findings as the entries of a review file, for the user to decide on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.findings import Finding
from debias_cli.auditing.ranking import Lead
from debias_cli.auditing.reader import EXAMPLES
from debias_cli.auditing.review.asking import worth_sorting
from debias_cli.auditing.review.examples import Catalogue
from debias_cli.auditing.review.questions import Example, Question, Questions
from debias_cli.auditing.review.shortcut import DIGEST, REPAIR, UNDECIDED, Review, Shortcut
from debias_cli.auditing.verdict import Audited
from debias_cli.base.runtime import random_stream
from debias_cli.base.spelling import loosely
from debias_cli.data.manifest import rank_within
from debias_cli.report import findings, naming

RARE_EXAMPLES, USUAL_EXAMPLES = 14, 8
"""The examples of each value that define a found group: those that break it, and those that don't.
"""


class Draft(NamedTuple):
    review: Review
    numbered: list[int]
    """For each finding, the place of its entry. Several labels' findings may share one."""
    rows: list[int]
    """The rows of the examples to sort."""


def draft_of(audited: Audited) -> Draft:
    """Return an entry for each finding in its order, and the examples to sort next.

    What the audit's own review decided stays as it was, so the draft can replace that file.
    """
    auditor, encoding = audited.auditor, audited.auditor.encoding
    catalogue, entries = encoding.catalogue, _entries(audited)
    sorted_rows = (
        catalogue.row(name, encoding.review.digests.get(name))
        for name in _names(encoding.review.shortcuts)
    )
    attributes = [lead.evidence.attribute for lead in audited.numbered]
    rows = worth_sorting(
        auditor.search.doubted,
        attributes,
        [each for each in attributes if each.source == EXAMPLES and each.decision == REPAIR],
        auditor.rows.labels,
        auditor.rows.digests,
        np.array([row for row in sorted_rows if row is not None], int),
    )
    distinct = _distinct(entries)
    review = _with_digests(Review(distinct, [*map(catalogue.name, rows)]), audited)
    names = [each.name for each in distinct]
    return Draft(review, [names.index(each.name) for each in entries], rows)


def questions(audited: Audited, draft: Draft) -> Questions:
    """Return the draft with all that `debias review` shows beside it."""
    audit, rows = audited.audit, audited.auditor.rows
    asked = [
        Question(entry, findings.status(audit, finding), "".join(findings.summary(finding)))
        for entry, finding in zip(draft.numbered, audit.numbered, strict=True)
    ]
    manifest = rows.manifest
    shown = [
        str(manifest.files.file(r)) if manifest.files else manifest.paths[r] for r in draft.rows
    ]
    if manifest.modality.kind.may_lie_in_cells:
        passages = manifest.modality.previews(manifest, np.array(draft.rows, int))
        shown = ["".join(piece[0] for piece in passage) for passage in passages]
    labels = [rows.classes[label] for label in rows.labels[draft.rows]]
    return Questions(draft.review, asked, [*map(Example, labels, shown)])


def repaired(audited: Audited) -> Review:
    """Return the shortcuts that a repair is aimed at, with which `evaluate` can test it."""
    entries = zip(_entries(audited), audited.numbered, strict=True)
    aimed = [replace(e, decision=REPAIR) for e, lead in entries if audited.is_repaired(lead)]
    return _with_digests(Review(_distinct(aimed)), audited)


def _distinct(entries: Iterable[Shortcut]) -> list[Shortcut]:
    """Keep one entry of each name, preferring one that has an edit."""
    found: dict[str, Shortcut] = {}
    for entry in entries:
        if entry.name not in found or not found[entry.name].edit:
            found[entry.name] = entry
    return [*found.values()]


def _entries(audited: Audited) -> list[Shortcut]:
    encoding = audited.auditor.encoding
    decided = {each.name: each for each in encoding.review.shortcuts}
    taken, found = {*map(loosely, decided)}, []
    for finding, lead in zip(audited.audit.numbered, audited.numbered, strict=True):
        entry = decided.get(lead.evidence.attribute.alias)
        if not entry:
            entry = _defined(finding, lead, encoding.catalogue)
            entry = replace(entry, name=_free(naming.title(finding), taken), decision=UNDECIDED)
        if not entry.edit and lead.trial and "edit" in lead.support:
            entry = replace(entry, edit=lead.trial.edit.mixes[0])
        found.append(entry)
    return found


def _free(name: str, taken: set[str]) -> str:
    """Take a name that no other entry has."""
    numbered = (f"{name} ({n})" if n > 1 else str(name) for n in range(1, len(taken) + 2))
    taken.add(loosely(found := next(each for each in numbered if loosely(each) not in taken)))
    return found


def _defined(finding: Finding, lead: Lead, catalogue: Catalogue) -> Shortcut:
    """Define a finding as it was read or, if it was found in the data, by its surest examples."""
    attribute = lead.evidence.attribute
    if attribute.certainty is None:
        if attribute.source == "file":
            return Shortcut(measure=attribute.name)
        return Shortcut.of(attribute.lasting_form or str(attribute.shortcut))
    examples = {
        naming.value_name(finding, value): [*dict.fromkeys(map(catalogue.name, rows))]
        for code, value in enumerate(attribute.values)
        if (rows := _surest(lead.evidence, code))
    }
    return Shortcut(
        words=attribute.values if attribute.source == "words" else (), examples=examples
    )


def _surest(evidence: Evidence, code: int) -> list[int]:
    """Return some rows with one value, taken from each class in turn."""
    attribute, rng, found = evidence.attribute, random_stream(0, "draft"), []
    assert attribute.certainty is not None, "a found group has it"
    for breaks, count in ((1, RARE_EXAMPLES), (0, USUAL_EXAMPLES)):
        kept = (attribute.codes == code) & (evidence.breaks(attribute.rows) == breaks)
        rows, sureness = attribute.rows[kept], attribute.certainty[kept]
        priority = np.unique(-sureness.round(2), return_inverse=True)[1]
        ranks = rank_within(evidence.outcomes.labels[rows], rng, priority)
        found += rows[np.lexsort((priority, ranks))[:count]].tolist()
    return found


def _names(shortcuts: Iterable[Shortcut]) -> list[str]:
    return [name for each in shortcuts for names in each.examples.values() for name in names]


def _with_digests(review: Review, audited: Audited) -> Review:
    """Record each example's digest. One from the user's review stays, even if it is stale."""
    catalogue, given = audited.auditor.encoding.catalogue, audited.auditor.encoding.review.digests
    names: Sequence[str] = [*_names(review.shortcuts), *review.to_sort]
    rows = {name: catalogue.row(name) for name in names if not name.startswith(DIGEST)}
    known = {name: catalogue.digest(row) for name, row in rows.items() if row is not None}
    known |= {name: digest for name, digest in given.items() if name in names}
    return replace(review, digests=dict(sorted(known.items())))

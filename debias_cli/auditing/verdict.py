"""Ranking what a search has found, together with the user's suspicions, and giving the verdict."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from debias_cli.auditing import doubts, gate
from debias_cli.auditing.describing import described
from debias_cli.auditing.editing import Editing
from debias_cli.auditing.encoding import Encoding
from debias_cli.auditing.evidence import Evidence, rare_gap, sample_worth
from debias_cli.auditing.findings import LARGE_GAP, Audit, Verdict
from debias_cli.auditing.named import named_attribute
from debias_cli.auditing.ranking import KINDS, TESTABLE, Lead, Ranking, counted, rank
from debias_cli.auditing.search import Search, by_question, restates_class
from debias_cli.base.errors import DebiasError
from debias_cli.base.files import shareable
from debias_cli.base.spelling import loosely
from debias_cli.data.attribute import Attribute
from debias_cli.data.rows import Rows


@dataclass(frozen=True)
class Auditor:
    """A finished search, with the means to test any further attribute on the same sample."""

    search: Search
    encoding: Encoding
    editing: Editing
    seen: np.ndarray
    """The digests of inputs that trained or chose the checkpoint, besides the training rows."""

    @property
    def rows(self) -> Rows:
        return self.encoding.rows

    def suspected(self, shortcuts: Sequence[str]) -> list[Lead]:
        """Return a lead for each --shortcut and question, whatever its tie to the class."""
        attributes = [named_attribute(self.encoding, entry) for entry in shortcuts]
        return [
            Lead(Evidence(each, self.search.outcomes), is_apart=True, is_suspected=True)
            for each in by_question(attributes, self.rows)
        ]

    def ranking(self, suspected: Sequence[Lead] = ()) -> Ranking:
        """Rank the user's suspicions together with the leads that they don't repeat."""
        taken = {_identity(each.evidence.attribute) for each in suspected}
        others = [e for e in self.search.leads if _identity(e.evidence.attribute) not in taken]
        found = rank(counted([*suspected, *others], self.encoding.looks), self.editing.edited)
        titled = ([named(lead, self.encoding) for lead in leads] for leads in found)
        return Ranking(*(sorted(leads, key=lambda e: not e.is_confirmed) for leads in titled))


class Audited(NamedTuple):
    audit: Audit
    findings: list[Lead]
    """The evidence behind each of the audit's findings, in the same order."""
    cleared: list[Lead]
    """The evidence on each of the user's suspicions that didn't stand out."""
    auditor: Auditor


def judge(auditor: Auditor, shortcuts: Sequence[str], max_gap: float | None = None) -> Audited:
    """Rank the attributes of one sample, with the user's `shortcuts`. A `max_gap` adds a gate."""
    search, encoding, rows = auditor.search, auditor.encoding, auditor.rows
    suspected = auditor.suspected(shortcuts)
    ranking = auditor.ranking(suspected)
    findings, near_misses, cleared = (described(leads, rows.classes) for leads in ranking)
    tests = len(KINDS) * encoding.looks * max(1, sum(each.is_apart for each in search.leads))
    reach = gate.Reach.of(search, encoding, auditor.seen, tests)
    worth = sample_worth(reach.sampled, reach.unseen, len(rows.questions))
    smallest = rare_gap(worth, reach.unseen, tests)
    own = [each.evidence.attribute for each in suspected]
    checked = [*search.checked, *((each.source, each.name) for each in own)]
    with_names = sorted({each for each in checked if each[0] != "clusters"}, reverse=True)
    groups = sum(source == "clusters" for source, _ in checked)
    every = [*chain(*ranking), *counted(search.leads, encoding.looks)]
    verdict, reason = decided(ranking.findings, every, len(search.leads), _doubt(auditor, smallest))
    found = Audit(
        verdict=verdict,
        reason=reason,
        findings=findings,
        near_misses=near_misses,
        cleared=cleared,
        checked={**Counter(source for source, _ in with_names), "clusters": groups},
        skipped=search.skipped,
        restating=[*dict.fromkeys(search.restating)],
        training_samples=rows.image_count(np.flatnonzero(~rows.unseen)),
        validation_samples=rows.image_count(np.flatnonzero(rows.unseen)),
        smallest_gap=smallest if smallest < 1 else None,
        encoder=encoding.identity and {k: shareable(v) for k, v in encoding.identity.items()},
        class_words={rows.classes[label]: words for label, words in search.class_words.items()},
        inserted_words={
            attribute.name: [*lead.trial.tried]
            for lead in every
            if lead.trial and (attribute := lead.evidence.attribute).words is not None
        },
        quotes=[*search.quotes, *(each.quote for each in own if each.quote)],
    )
    if max_gap is not None:
        found = replace(found, max_gap=max_gap, gates=[gate.judge(every, max_gap, reach)])
    return Audited(found, ranking.findings, ranking.cleared, auditor)


def named(lead: Lead, encoding: Encoding) -> Lead:
    """Give an unnamed group the phrase that fits it, if there is one.

    A group that is best described by the name of a class may be just that class's hard rows.
    """
    attribute, outcomes, rows = lead.evidence.attribute, lead.evidence.outcomes, encoding.rows
    if attribute.source == "clusters" and len(attribute.values) == 2 and encoding.identity:
        with suppress(DebiasError):  # a stored run may have lost its encoder
            words = encoding.words(rows.questions[attribute.question])
            attribute = words.named(attribute, encoding.vocabulary)
        if attribute.name != lead.evidence.attribute.name:
            phrased = Evidence(replace(attribute, phrases=["", attribute.name]), outcomes)
            is_class = restates_class(phrased, rows.classes)
            lead = replace(lead, is_apart=lead.is_apart and not is_class)
    return replace(lead, evidence=Evidence(attribute, outcomes))


def decided(
    findings: Sequence[Lead], leads: Sequence[Lead], searched: int, doubt: str | None
) -> tuple[Verdict, str | None]:
    """Return the verdict and its reason. It is "clear" only if none of the evidence disagrees.

    `leads` has every attribute that was tested, of which the audit `searched` some unasked.
    """
    if any(each.is_confirmed for each in findings):
        return "shortcut", None
    reason = doubt or doubts.of_untested(leads)
    if not (reason or findings):
        reason = doubts.of_gaps(leads, LARGE_GAP, searched)
    return "inconclusive" if findings or reason else "clear", reason


def _doubt(auditor: Auditor, smallest_gap: float) -> str | None:
    """Return why the audit could have missed a shortcut altogether, or None if it couldn't."""
    outcomes, task = auditor.search.outcomes, auditor.rows.task
    if reason := doubts.of_encoder(auditor.encoding.missing) or doubts.of_model(outcomes, task):
        return reason
    if smallest_gap > TESTABLE:
        return (
            "There are too few unseen examples to rule out a shortcut. Give a few hundred that the "
            "model wasn't trained on, with --val."
        )
    return None


def _identity(attribute: Attribute) -> tuple[str, str]:
    return attribute.source, loosely(attribute.name)

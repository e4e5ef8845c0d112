"""Ranking what a search has found, together with the user's suspicions, and giving the verdict."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations, product
from typing import NamedTuple

import numpy as np

from debias_cli.auditing import doubts, gate, sources
from debias_cli.auditing.describing import described
from debias_cli.auditing.editing import Editing
from debias_cli.auditing.encoding import Encoding
from debias_cli.auditing.evidence import Evidence, rare_gap, sample_worth
from debias_cli.auditing.findings import LARGE_GAP, Audit, Verdict
from debias_cli.auditing.ranking import KINDS, TESTABLE, Lead, Ranking, counted, is_same, rank
from debias_cli.auditing.review.parsing import contradiction
from debias_cli.auditing.review.shortcut import Shortcut
from debias_cli.auditing.search import Search, by_question, restates_class
from debias_cli.base.errors import DebiasError
from debias_cli.base.files import shareable
from debias_cli.base.spelling import loosely
from debias_cli.data.attribute import Attribute
from debias_cli.data.rows import Rows

IDENTICAL = 0.95
"""The similarity at which two of the user's own definitions are taken for one attribute."""


@dataclass(frozen=True)
class Auditor:
    """A finished search, with the means to test any further attribute on the same sample."""

    search: Search
    encoding: Encoding
    editing: Editing
    seen: np.ndarray
    """The digests of inputs that trained or chose the checkpoint, besides the training rows."""
    reviewed: Sequence[Attribute] = ()
    """The attributes on which a review has decided."""

    @cached_property
    def decided(self) -> list[Lead]:
        """A lead for each of those attributes, and each question."""
        leads = self._named(self.reviewed)
        for one, other in combinations((each.evidence for each in leads), 2):
            if one.attribute.decision != other.attribute.decision and is_same(
                one, other, IDENTICAL
            ):
                raise contradiction(one.attribute.alias, other.attribute.alias)
        return leads

    @cached_property
    def leads(self) -> list[Lead]:
        """The search's leads, apart from those that measure what a review has decided on."""
        return [each for each in self.search.leads if not self.decisions_on(each)]

    def decisions_on(self, lead: Lead) -> list[Lead]:
        """Return the review's entries that measure the same thing as this lead."""
        return [each for each in self.decided if is_same(lead.evidence, each.evidence)]

    @property
    def rows(self) -> Rows:
        return self.encoding.rows

    def suspected(self, shortcuts: Sequence[str]) -> list[Lead]:
        """Return a lead for each --shortcut and question, whatever its tie to the class."""
        read = self.encoding.reader.read
        leads = self._named([read(Shortcut.of(each)).attribute for each in shortcuts])
        for lead, entry in product(leads, self.decided):
            if not entry.is_accepted and is_same(lead.evidence, entry.evidence, IDENTICAL):
                raise DebiasError(
                    f'The review ignores the shortcut "{entry.evidence.attribute.alias}", but '
                    "--shortcut or --group names it. Leave out one of them."
                )
        accepted = [each.evidence for each in self.decided]
        return [e for e in leads if not any(is_same(e.evidence, a, IDENTICAL) for a in accepted)]

    def _named(self, attributes: Sequence[Attribute]) -> list[Lead]:
        return [
            Lead(Evidence(each, self.search.outcomes), is_apart=True, is_suspected=True)
            for each in by_question([*attributes], self.rows)
        ]

    def ranking(self, suspected: Sequence[Lead] = ()) -> Ranking:
        """Rank the user's suspicions together with the leads that they don't repeat."""
        taken = {_identity(each.evidence.attribute) for each in suspected}
        others = [e for e in self.leads if _identity(e.evidence.attribute) not in taken]
        found = rank(counted([*suspected, *others], self.encoding.looks), self.editing.edited)
        titled = ([named(lead, self.encoding) for lead in leads] for leads in found)
        return Ranking(*(sorted(leads, key=_shown_first) for leads in titled))


class Audited(NamedTuple):
    audit: Audit
    findings: list[Lead]
    """The evidence behind each of the audit's findings, in the same order."""
    cleared: list[Lead]
    """The evidence on each of the user's suspicions that didn't stand out."""
    ignored: list[Lead]
    """The evidence on each attribute that a review ignores."""
    auditor: Auditor
    is_steered: bool
    """Whether the user named shortcuts by --shortcut or --group."""

    @property
    def numbered(self) -> list[Lead]:
        """The evidence behind each of `Audit.numbered`."""
        return [*self.findings, *self.cleared, *self.ignored]

    def is_repaired(self, lead: Lead) -> bool:
        """Return whether a repair is aimed at it. An option's shortcuts replace the audit's."""
        if lead.evidence.attribute.decision:
            return lead.is_accepted
        return lead.is_suspected if self.is_steered else lead.is_confirmed


def judge(auditor: Auditor, shortcuts: Sequence[str], max_gap: float | None = None) -> Audited:
    """Rank the attributes of one sample, with the user's `shortcuts`. A `max_gap` adds a gate."""
    search, encoding, rows = auditor.search, auditor.encoding, auditor.rows
    suspected = [*(e for e in auditor.decided if e.is_accepted), *auditor.suspected(shortcuts)]
    ignored = counted([each for each in auditor.decided if not each.is_accepted])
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
    every = [*chain(*ranking), *counted(auditor.leads, encoding.looks)]
    accepted = (each for each in suspected if each.is_accepted)
    separating = sources.separating(each.evidence for each in (*accepted, *auditor.leads))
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
        training_samples=rows.image_count(np.flatnonzero(~rows.validating)),
        validation_samples=rows.image_count(np.flatnonzero(rows.unseen)),
        unseen=rows.data.unseen,
        smallest_gap=smallest if smallest < 1 else None,
        encoder=encoding.identity and {k: shareable(v) for k, v in encoding.identity.items()},
        class_words={rows.classes[label]: words for label, words in search.class_words.items()},
        inserted_words={
            attribute.name: [*lead.trial.tried]
            for lead in every
            if lead.trial and (attribute := lead.evidence.attribute).words is not None
        },
        compared_words=[*{e.swaps.name: e.swaps for e in every if e.swaps}.values()],
        quotes=[*search.quotes, *(each.quote for each in own if each.quote)],
        ignored=[replace(each, confirmed=False) for each in described(ignored, rows.classes)],
        sources=[sources.source_of(each, rows.classes) for each in separating],
    )
    if max_gap is not None:
        found = replace(found, max_gap=max_gap, gates=[gate.judge(every, max_gap, reach)])
    return Audited(found, ranking.findings, ranking.cleared, ignored, auditor, bool(shortcuts))


def _shown_first(lead: Lead) -> tuple[bool, bool, bool, bool]:
    """A sort key for the order that the numbers, the headline and the evidence all follow.

    Among the confirmed leads and among the rest, the user's come first, and then the classes'
    sources. Those that have a name come next, since they are the easiest to understand.
    """
    attribute = lead.evidence.attribute
    is_unnamed = attribute.source == "clusters" and attribute.name.startswith("unnamed ")
    return not lead.is_confirmed, not lead.is_suspected, not attribute.is_source, is_unnamed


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
        remedy = "Give a few hundred." if auditor.rows.data.unseen else doubts.GIVE_UNSEEN
        return f"There are too few unseen examples to rule out a shortcut. {remedy}"
    return None


def _identity(attribute: Attribute) -> tuple[str, str]:
    return attribute.source, loosely(attribute.name)

"""Choosing the few attributes that stand out among hundreds, with allowance for chance.

An attribute is a confirmed shortcut if it is associated with the class, the model relies on it, and
it is something other than the class. The first and the last are judged from the labels and the
images, so Bonferroni's correction counts only the attributes that meet them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from debias_cli.auditing.evidence import ASSOCIATED, STRONGLY_ASSOCIATED, Evidence
from debias_cli.auditing.findings import LARGE_GAP, WordComparison, WordPair
from debias_cli.auditing.reliance import LEVEL
from debias_cli.auditing.review.shortcut import REPAIR
from debias_cli.auditing.trials import Trial
from debias_cli.base.spelling import loosely
from debias_cli.data.attribute import Attribute
from debias_cli.data.groups.groups import FEWEST

KINDS = ("errors", "margin", "edit")
"""The three tests of reliance."""
SWAP = "swap"
"""A fourth test, of the words of a list against each other."""
LEAST_EFFECT = 0.05
"""The smallest effect that counts, as a share of the margin or of the model's answers."""
DECISIVE_SWAP = 0.5
"""The gap in probability between two words of a list at which they are repaired unasked. Some two
words of a long list differ a little for any model."""
NOTABLE = 0.075
"""The product of association and reliance at which an attribute is a finding even though it may be
the class's own appearance."""
TESTABLE = 0.4
"""Validation rows that could miss a gap this large are too few to clear an attribute."""
ALIKE = 0.5
"""The similarity at which two attributes count as dividing the rows alike."""
SAME_SHORTCUT = 0.35
"""Two attributes that are this similar are two measures of one shortcut."""
TOTAL = 0.9
"""The association at which an attribute that hardly any row breaks divides them as the class does.
"""
PREFERENCE = {
    "column": 1.0,
    "words": 1.0,
    "text": 1.0,
    "strings": 1.0,
    "terms": 1.0,
    "examples": 1.0,
    "file": 0.9,
    "clusters": 0.9,
}
"""The factor on the strength of each source, so that of two alike the better name leads. A change
of scene brings changes of colour and texture with it, and not the other way round."""
LEADING = 3
"""The number of findings that are edited, shown in full and held fixed in testing the others."""
MOST_FINDINGS = 10


@dataclass(frozen=True, eq=False)
class Lead:
    """An attribute that is associated with the class, or that the user suspects."""

    evidence: Evidence
    is_apart: bool
    """Whether it is known to be something other than the class's own appearance."""
    is_suspected: bool = False
    tests: int = 1
    """The number of attributes that are tested along with it, times the looks at the data."""
    trial: Trial | None = None
    similar: list[str] = field(default_factory=list)
    is_slight: bool = False
    """Whether it costs the model so little that a repair could lose more than it gains."""
    swaps: WordComparison | None = None

    @property
    def pair(self) -> WordPair | None:
        """The two words of its list that differ most, if they differ enough to count."""
        least = LEAST_EFFECT if self.is_suspected else LARGE_GAP
        pairs = (each for each in (self.swaps.pairs if self.swaps else ()) if each.gap >= least)
        return min(
            pairs, key=lambda e: (not self._is_beyond_chance(e.p_value), -e.gap), default=None
        )

    @property
    def is_minor(self) -> bool:
        """Whether it is slight, or nothing but a moderate gap between two words shows it."""
        is_moderate = self.pair and self.pair.gap < DECISIVE_SWAP and not self.is_suspected
        return self.is_slight or bool(is_moderate and self.is_only_swapped)

    @property
    def is_accepted(self) -> bool:
        """Whether a review says that it is to be repaired."""
        return self.evidence.attribute.decision == REPAIR

    @property
    def p_values(self) -> dict[str, float]:
        """The p-value of each test whose effect is large enough to count, before correction."""
        evidence, trial = self.evidence, self.trial
        swapped = {SWAP: pair.p_value} if (pair := self.pair) else {}
        if self._is_topical or (self._is_idle and evidence.association < ASSOCIATED):
            return swapped  # having it is the class's evidence, or else changes nothing
        found = {
            "errors": (evidence.errors.size, evidence.errors.p_value),
            "margin": (evidence.reliance, evidence.margin.p_value),
        }
        if trial:
            found["edit"] = trial.effect, trial.p_value
        return {kind: p for kind, (size, p) in found.items() if size >= LEAST_EFFECT} | swapped

    @property
    def _is_topical(self) -> bool:
        return self.evidence.attribute.is_topical and not self.is_suspected

    def _is_beyond_chance(self, p_value: float) -> bool:
        return p_value * self.tests * len(KINDS) <= LEVEL

    @property
    def _is_idle(self) -> bool:
        """Whether an exact edit has been measured, and has hardly any effect."""
        trial = self.trial
        return bool(trial and self.evidence.attribute.is_exact and trial.effect < LEAST_EFFECT)

    def proven_gap(self, tests: int) -> float:
        """Return the largest loss of accuracy that is beyond chance among this many attributes: in
        one class, over all classes, or on edited examples."""
        effects = [(self.pair.flipped, self.pair.p_value)] if self.pair else []
        effects += [(self.trial.effect, self.trial.p_value)] if self.trial else []
        if not self._is_topical:
            effects.append((self.evidence.errors.size, self.evidence.errors.p_value))
            effects.append((self.evidence.proven_gap(tests), 0))
        return max((size for size, p in effects if p * tests * len(KINDS) <= LEVEL), default=0.0)

    @property
    def p_value(self) -> float:
        """The smallest p-value, with Bonferroni's correction."""
        return min(1.0, min(self.p_values.values(), default=1) * self.tests * len(KINDS))

    @property
    def support(self) -> list[str]:
        """The tests that show that the model relies on it."""
        return [kind for kind, p in self.p_values.items() if self._is_beyond_chance(p)]

    @property
    def fitting_trial(self) -> Trial | None:
        """The trial, if its edit changes the attribute directly or has shown an effect."""
        fits = self.trial and (self.trial.edit.is_direct or "edit" in self.support)
        return self.trial if fits else None

    @property
    def is_confirmed(self) -> bool:
        """Whether it is a shortcut that should be repaired."""
        return self.is_relied_on and not self.is_minor

    @property
    def is_relied_on(self) -> bool:
        """Whether it is apart from the class, and some test shows that the model relies on it."""
        return self.is_apart and bool(self._reasons)

    @property
    def is_only_swapped(self) -> bool:
        """Whether the model is known to mind which word of a list a text has, but not whether."""
        return self._reasons == {SWAP}

    @property
    def _reasons(self) -> set[str]:
        """The tests in its `support` that can confirm it.

        A model can't see a file's metadata, and any two sources of images differ in other ways too.
        So metadata is confirmed only by errors on unseen rows, or by an edit of that very property.
        Likewise, only errors outweigh an exact edit that has no effect.
        """
        attribute, support = self.evidence.attribute, {*self.support}
        if attribute.external and attribute.source == "file" and not self.is_accepted:
            support &= (
                {"errors", "edit"} if self.trial and self.trial.edit.is_direct else {"errors"}
            )
        if self._is_idle:
            support &= {"errors", SWAP}
        return support

    @property
    def is_suggestive(self) -> bool:
        """Whether some test would be significant if it were the only one."""
        return min(self.p_values.values(), default=1) <= LEVEL

    @property
    def is_finding(self) -> bool:
        """Whether it is confirmed, or is a serious possibility that the data can't rule out."""
        evidence = self.evidence
        if evidence.attribute.is_source:
            return True
        # Naming more suspicions must not clear one.
        support = (replace(self, tests=1) if self.is_suspected else self).support
        is_notable = evidence.association * evidence.reliance >= NOTABLE
        if support and (self.is_apart or is_notable or {"edit", SWAP} & {*support}):
            return True
        if self._is_topical:
            return False
        if self.is_apart:
            is_open = self.is_suggestive or evidence.detectable(self.tests) > TESTABLE
            return is_open and evidence.association >= ASSOCIATED
        # A found group that nearly no row breaks is simply the class.
        is_strong = evidence.association >= STRONGLY_ASSOCIATED
        return is_unbroken(evidence) and is_strong and evidence.attribute.source != "clusters"

    @property
    def order(self) -> tuple[bool, bool, bool, float, float]:
        """A sort key: confirmed leads, then other findings. Among each, what a review accepted and
        the classes' sources come first. The rest go by their association with the class times the
        margin that they explain, or else by the effect of their exact edit."""
        association = PREFERENCE[self.evidence.attribute.source] * self.evidence.association
        explained = self.evidence.margin.explained if self.support else 0
        strengths = -association * explained, -association
        if self.evidence.attribute.is_exact and (self.trial or self.pair):
            effects = self.trial.effect if self.trial else 0, self.pair.gap if self.pair else 0
            strengths = -max(effects), -association
        leads = self.is_accepted or self.evidence.attribute.is_source
        return not self.is_confirmed, not self.is_finding, not leads, *strengths


def is_unbroken(evidence: Evidence) -> bool:
    """Return whether hardly any row breaks the attribute's tie to the class."""
    return bool((evidence.breaks(evidence.attribute.rows) == 1).sum() < 2 * FEWEST)


def is_same(one: Evidence, other: Evidence, least: float = SAME_SHORTCUT) -> bool:
    """Return whether two attributes have one definition, or measure one shortcut."""
    first, second = one.attribute, other.attribute
    if first.question != second.question:
        return False
    if not {first.source, second.source} & {"clusters", "examples"}:
        forms = ({each.shortcut or each.name, each.lasting_form} - {""} for each in (first, second))
        if set.intersection(*({*map(loosely, each)} for each in forms)):
            return True
    if np.ptp(first.codes) and _division(first) == _division(second):
        return True
    if first.is_exact and second.is_exact:
        return False  # each has an edit of its own, whatever texts they share
    are_total = all(is_unbroken(each) and each.association >= TOTAL for each in (one, other))
    return (are_total and least <= SAME_SHORTCUT) or one.similarity(other) >= least


def _division(attribute: Attribute) -> tuple[bytes, bytes]:
    return attribute.rows.tobytes(), attribute.codes.tobytes()


class Ranking(NamedTuple):
    findings: list[Lead]
    near_misses: list[Lead]
    cleared: list[Lead]
    """The user's suspicions that aren't findings."""


def counted(leads: Sequence[Lead], looks: int = 1) -> list[Lead]:
    """Give each lead the size of its family of tests.

    The user's suspicions are one family, the other leads that can be confirmed are a second, and
    the rest are a third. `looks` is the number of sample sizes at which the audit may stop.
    """
    families = [(each.is_suspected, each.is_apart) for each in leads]
    return [
        replace(each, tests=looks * families.count(family), similar=[])
        for each, family in zip(leads, families, strict=True)
    ]


def rank(leads: Sequence[Lead], edited: Callable[[Lead], Lead] = lambda lead: lead) -> Ranking:
    """Select leads one at a time, strongest first, merging each that adds nothing to the others.

    The leading findings and the user's suspicions are then `edited`, which may confirm them.
    """
    kept: list[Lead] = []
    for lead in sorted(leads, key=lambda each: (not each.is_accepted, each.order)):
        if lead.is_suspected:
            kept.append(lead)
        elif lead.is_finding or lead.is_suggestive:
            if twin := _explaining(lead, kept):
                attribute = lead.evidence.attribute
                twin.similar.extend([attribute.name] if attribute.source != "clusters" else [])
            else:
                kept.append(lead)
    kept = [
        edited(lead) if lead.is_suspected or (place < LEADING and lead.is_finding) else lead
        for place, lead in enumerate(kept)
        if lead.is_suspected or place < MOST_FINDINGS
    ]
    kept.sort(key=lambda each: each.order)
    rest = [each for each in kept if not each.is_finding]
    return Ranking(
        findings=[each for each in kept if each.is_finding],
        near_misses=[each for each in rest if not each.is_suspected][:LEADING],
        cleared=[each for each in rest if each.is_suspected],
    )


def _explaining(lead: Lead, kept: Sequence[Lead]) -> Lead | None:
    """Return the stronger lead that this one should be merged into, or None.

    That is the most similar one, if the two divide the rows alike, or if this one has no effect
    left once the leading ones are held fixed. An exact edit shows an effect that is the lead's own.
    """
    evidence = lead.evidence
    stronger = [e for e in kept if e.evidence.attribute.question == evidence.attribute.question]
    stands_alone = evidence.attribute.is_exact and {"edit", SWAP} & {*lead.support}
    if not stronger or stands_alone or evidence.attribute.is_source:
        return None
    twin = max(stronger, key=lambda each: evidence.similarity(each.evidence))
    given = [each.evidence for each in stronger[:LEADING]]
    rest = replace(lead, evidence=replace(evidence, given=given))
    has_faded = not (rest.is_finding if lead.is_finding else rest.is_suggestive)
    has_faded |= bool(lead.support and not rest.support)
    return twin if has_faded or evidence.similarity(twin.evidence) >= ALIKE else None

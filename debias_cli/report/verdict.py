"""A repair's verdict, in the sentences that the terminal, the page and the model card all show.

The verdict recommends shipping only if all of the evidence agrees: the worst group clearly gained,
on enough unseen examples of every group, and no shortcut is left on real or on edited examples.
No sentence holds a path.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from debias_cli.auditing.findings import LARGE_GAP, Change, EditCheck
from debias_cli.data.groups.groups import FEWEST
from debias_cli.evaluation.results import TINY, Evaluation
from debias_cli.evaluation.selection.choice import (
    COLLAPSED,
    GIVES_UP,
    GROWS,
    ORIGINAL,
    TOO_COSTLY,
    UNPROVEN,
    WORSE_EDITS,
)
from debias_cli.report.naming import MOST_NAMED, Named, attribute_names, group_name, quoted_group
from debias_cli.report.record import Breakdown, GroupChange, RepairRecord
from debias_cli.report.text import (
    Name,
    Note,
    Table,
    percent,
    sentences,
    series,
    span,
    whole_percent,
)
from debias_cli.training.methods import refit

Recommendation = Literal["ship", "check", "keep"]

RECOMMENDATIONS = {
    "ship": "Ship the repaired model.",
    "check": "Check the export on unseen examples before you ship it.",
    "keep": "Keep the checkpoint.",
}
NEARLY_ALL = 0.95
"""If pruning can reach less than this share of the weights, the verdict says how much."""
CHECK_COMMAND = "debias evaluate DIR/model UNSEEN_DATA --baseline CHECKPOINT"
FLIP_RATE = 0.2
"""The limit that the verdict suggests for --max-flip-rate."""
NAME_IT = "If you know of a shortcut, accept it in a review, or name it with --shortcut or --group."
GATE_ON_EDITS = (
    "The data has hardly any example of some group, so test it on edited examples, with "
    "--max-flip-rate."
)
OBJECTIONS = {
    COLLAPSED: "does little better than guessing",
    GIVES_UP: "loses over half of a class's accuracy, which only --allow-class-loss permits",
    TOO_COSTLY: "loses more accuracy than --max-accuracy-drop allows",
    GROWS: "relies on a new shortcut",
    WORSE_EDITS: "is clearly worse than the checkpoint on examples edited to break a shortcut",
    UNPROVEN: "is not clearly better than the checkpoint",
}
SELECTION_MARGIN = 0.1
"""The least gain that counts as proof on the validation split. Those images chose the repair and
set its head, so they flatter it."""
MOST_BARS = 8


class Bar(NamedTuple):
    """One set of images in the verdict's table and chart."""

    name: str
    samples: int
    before: float | None
    after: float | None


@dataclass(frozen=True)
class Verdict:
    finding: Note
    """What the checkpoint relied on."""
    answers: list[tuple[str, Note]]
    """What changed, what it cost and whether that is proven, each under its heading."""
    recommendation: Recommendation
    reason: Note
    """The sentences that follow the recommendation."""
    caption: str
    bars: list[Bar]
    command: str
    """The command that checks the export, with placeholders for the paths."""

    @property
    def advice(self) -> str:
        return RECOMMENDATIONS[self.recommendation]

    @property
    def table(self) -> Table:
        rows = [
            [Name(name), f"{samples:,}", whole_percent(before), whole_percent(after)]
            for name, samples, before, after in self.bars
        ]
        return Table("", [self.caption], ["examples", "before", "after"], rows)

    def __str__(self) -> str:
        notes = self.finding, *(note for _, note in self.answers)
        return "\n".join(map("".join, (*notes, sentences([self.advice], self.reason))))


def verdict_on(
    repair: RepairRecord, test: Evaluation | None = None, doubt: str | None = None
) -> Verdict:
    """Return the verdict on a repair.

    `test` compares the export with the checkpoint on true groups, using images that neither trained
    nor chose them. If it is given, its figures replace those of the validation split. `doubt`
    says why those images wouldn't be enough to pass a gate.
    """
    case = _Case(repair, test, _true_groups(test) if test else repair.by_group, doubt)
    answers = [("What changed?", case.change())]
    if repair.selected != ORIGINAL:
        answers.append(("What did it cost?", case.cost()))
        answers += [] if case.is_only_pruned else [("Is it proven?", case.proof())]
    gate = f"--max-flip-rate {FLIP_RATE}" if lacks_rare_group(repair) else "--group COLUMN"
    command = f"{CHECK_COMMAND} {gate}"
    return Verdict(_finding(repair), answers, *case.recommendation(), *case.bars(), command)


def lacks_rare_group(repair: RepairRecord) -> bool:
    """Return whether edited examples must stand in for a group that the data hardly has."""
    edited = {each.name for each in repair.edits}
    return any(each.name in edited and not each.groups for each in repair.by_group) or any(
        max(group.samples, group.training_samples or 0) < FEWEST
        for each in repair.by_group
        if each.targeted and each.name in edited
        for group in each.groups
    )


def _confirmed(repair: RepairRecord) -> list[Named]:
    attributes: Sequence[Breakdown | Change] = repair.by_group or repair.shortcuts
    return [each for each in attributes if each.confirmed]


def _finding(repair: RepairRecord) -> Note:
    if confirmed := _confirmed(repair):
        verb = "relies" if repair.selected == ORIGINAL else "relied"
        return [f"The checkpoint {verb} on ", *attribute_names(confirmed), "."]
    if suspects := repair.by_group or repair.shortcuts:
        start = "The audit couldn't confirm that the checkpoint relies on "
        return [start, *attribute_names(suspects), "."]
    if repair.audit_verdict == "clear":
        return ["The audit found no shortcut in the checkpoint."]
    return ["The audit confirmed no shortcut in the checkpoint, but it could have missed one."]


@dataclass(frozen=True)
class _Case:
    """The evidence on one repair. Each method writes one part of the verdict."""

    repair: RepairRecord
    test: Evaluation | None
    breakdowns: Sequence[Breakdown]
    insufficiency: str | None

    def change(self) -> Note:
        repair, exported = self.repair, self.repair.candidates[self.repair.selected]
        zeros = f"{exported.sparsity:.0%}"
        reach = (
            "That counts only the convolution and linear layers, which hold "
            f"{repair.prunable_share:.0%} of the model. Embedding tables and other weights aren't "
            "pruned."
        )
        covered = [reach] if exported.masked and repair.prunable_share < NEARLY_ALL else []
        if repair.shrinking:
            covered.append(
                " " * bool(covered) + "Zeros alone make the model neither smaller nor faster. For "
                f"that, give {repair.shrinking}."
            )
        if repair.selected == ORIGINAL:
            kept = "No repair was good enough, so the export is the unchanged checkpoint."
            reasons = (
                [f"The candidate {n} {OBJECTIONS[o]}."] for n, o in repair.objections.items()
            )
            return sentences([kept], *reasons)
        if self.is_only_pruned:
            pruned = f"No shortcut was repaired. The export has {zeros} of its weights pruned."
            return sentences([pruned], covered, self._evened())
        return sentences(
            self._on_edits() or self._on_worst_group(),
            [f"The repair also pruned {zeros} of the weights."] if exported.masked else [],
            covered,
        )

    def _evened(self) -> Note:
        """Report the weakest class, if adjusting the last layer has clearly helped it."""
        unseen = (each for each in self.repair.classes if not each.seen)
        weakest = min(unseen, key=lambda each: each.before, default=None)
        if not weakest or weakest.difference.interval[0] <= 0:
            return []
        return [
            "Its last layer was adjusted to even out the classes, and accuracy on ",
            Name(f'"{weakest.label}"'),
            f" {_went(weakest.before, weakest.after)}.",
        ]

    def _on_edits(self) -> Note:
        """Report the edited examples, if they stand in for a group that has no real ones.

        They do for a list of words too, since most of its words may be harmless.
        """
        is_list = any(each.source == "text" for each in self.breakdowns[:1])
        if self.test or not (self.repair.edits and (self._empty or self._is_seen or is_list)):
            return []
        if (check := self._leading_edit).is_swap:
            return [
                "After ",
                Name(check.description),
                f", the share of {check.samples} answers that stay the same "
                f"{_went(check.before, check.after)}.",
            ]
        return [
            f"On {check.samples} examples that were edited to break the shortcut, accuracy "
            f"{_went(check.before, check.after)}."
        ]

    def _on_worst_group(self) -> Note:
        if weakest := self._weakest:
            lead = self.breakdowns[0]
            return [
                "Accuracy on ",
                quoted_group(lead, weakest.label, weakest.value),
                f" {_went(weakest.before, weakest.after)}{' (an estimate)' * lead.estimated}.",
            ]
        if self.repair.held_out:
            return ["The gain can't be measured without a validation split."]
        before, after = (
            self.repair.candidates[name].validation.estimated_worst_group_accuracy
            for name in (ORIGINAL, self.repair.selected)
        )
        return [f"Accuracy on the worst group {_went(before, after)} (an estimate)."]

    def cost(self) -> Note:
        repair, test = self.repair, self.test
        if repair.held_out and not test:
            return ["The cost can't be measured, because the data has no validation split."]
        before, after = (
            repair.candidates[name].validation.accuracy for name in (ORIGINAL, repair.selected)
        )
        difference = repair.difference
        if test and test.baseline:
            before, after, difference = test.baseline.accuracy, test.accuracy, test.difference
        interval = f" (95% interval {span(difference.interval)} points)" if difference else ""
        subject = "Overall accuracy" if test else "Validation accuracy"
        return sentences(
            [f"{subject} {_went(before, after, decimals=1)}{interval}."], self._falls()
        )

    def _falls(self) -> Note:
        """Name the classes that are clearly worse off or, if there are none, such groups."""
        fallen = [
            (Name(f'the class "{each.label}"'), each.before, each.after)
            for each in self.repair.classes
            if each.fell and not (each.seen or self.test)
        ] or [
            (quoted_group(breakdown, each.label, each.value), each.before or 0, each.after or 0)
            for breakdown in self.breakdowns[:1]
            for each in breakdown.groups
            if each.difference and each.difference.is_fall
        ]
        fallen.sort(key=lambda each: each[2] - each[1])
        named = [[name, f" ({before:.0%} to {after:.0%})"] for name, before, after in fallen]
        return ["Accuracy clearly fell on ", *series(named, MOST_NAMED), "."] if named else []

    def proof(self) -> Note:
        if self.test:
            kind = "examples, not all of them unseen," if self.test.warnings else "unseen examples"
            basis = f"The figures come from {self.test.samples:,} {kind} with true groups."
        elif self.repair.held_out:
            basis = (
                "To compare the two models, give unseen examples with --val, or give --unseen if "
                "the checkpoint wasn't trained on DATA."
            )
        else:
            basis = (
                f"The figures come from the {self.repair.validation_samples:,} validation examples "
                "that also chose the export, and not from test examples."
            )
        if doubt := self._doubt():
            return sentences(["The gain is unproven."], doubt, [basis])
        return [f"Yes. The gain is beyond chance, and every group has enough examples. {basis}"]

    def _doubt(self) -> Note:
        """Return the strongest reason why the gain isn't proven, or nothing if it is."""
        repair, weakest = self.repair, self._weakest
        if self._is_seen:
            return [
                "The checkpoint may have been trained on every example, so the repair wasn't "
                "compared with it on real ones."
                if repair.held_out
                else "The checkpoint seems to have been trained on the validation examples."
            ]
        if self._empty:
            return ["No example of ", *series(self._empty, MOST_NAMED), " was found to test it on."]
        if not weakest and any(each.is_swap for each in repair.edits):
            return ["It was measured only by swapping words, and on no group of real texts."]
        if not (weakest and weakest.difference and self._targeted):
            return ["No named group was measured, so the groups are only a guess."]
        if self._tiny:
            few = f"It was tested on fewer than {TINY} independent examples of "
            return [few, *series(self._tiny, MOST_NAMED), "."]
        if self.insufficiency:
            return [Name(self.insufficiency)]
        lowest = min(group.after or 0 for _, group in self._targeted)
        gain = min(weakest.difference.interval[0], lowest - (weakest.before or 0))
        if gain <= 0 or (not self.test and repair.objections.get(repair.selected) == UNPROVEN):
            return ["The worst group is not clearly better off than with the checkpoint."]
        if gain < SELECTION_MARGIN and not self.test:
            return ["It is small enough to be a result of choosing the best candidate."]
        if self.breakdowns[0].source in ("clusters", "examples"):
            return ["The groups were inferred from the examples, and may not be those that matter."]
        return []

    def recommendation(self) -> tuple[Recommendation, Note]:
        if reason := self._reason_to_keep():
            return "keep", reason
        concerns = self._left()
        if self.repair.grown:
            concerns.append(["The export relies on ", *attribute_names(self.repair.grown), "."])
        if self.repair.warnings:
            concerns.append(["Read the run's warnings first, since they may affect these figures."])
        if lacks_rare_group(self.repair) and not self.test:
            concerns.append([GATE_ON_EDITS])
        elif lacking := self._empty or self._tiny:
            concerns.append(["Include enough examples of ", *series(lacking, MOST_NAMED), "."])
        if concerns or self._doubt():
            return "check", sentences(*concerns) or ["If you can, label their groups in a column."]
        accuracies = [group.after or 0 for _, group in self._targeted]
        if max(accuracies) - min(accuracies) > LARGE_GAP:
            return "ship", [
                "It beats the checkpoint, but it still gets only "
                f"{min(accuracies):.0%} of its worst group right."
            ]
        return "ship", ["It is clearly better than the checkpoint on the worst group."]

    def _left(self) -> list[Note]:
        """Return a sentence on each shortcut that the export still has, on real or edited rows."""
        repair, found = self.repair, dict[str, Note]()
        usual = repair.candidates[ORIGINAL].validation.accuracy

        def is_left(before: float, after: float) -> bool:
            has_gained = after - before >= SELECTION_MARGIN and after >= 0.5
            return not (has_gained or after >= usual - LARGE_GAP)

        for breakdown in (each for each in (*self.breakdowns, *repair.by_group) if each.targeted):
            said = ["The export still depends on ", *attribute_names([breakdown]), ", and gets "]
            group = _weakest_of(breakdown)
            if group and not group.tiny and is_left(group.before or 0, group.after or 0):
                name = quoted_group(breakdown, group.label, group.value)
                found.setdefault(breakdown.name, [*said, f"{group.after:.0%} of ", name, " right."])
            for check in (each for each in repair.edits if each.name == breakdown.name):
                if check.is_swap:
                    if check.after < 1 - FLIP_RATE:
                        changed = f", and a swap changes {1 - check.after:.0%} of its answers."
                        found.setdefault(breakdown.name, [*said[:-1], changed])
                elif check.after <= check.before or is_left(check.before, check.after):
                    edited = (
                        f"{check.after:.0%} of the examples right that were edited to break it."
                    )
                    found.setdefault(breakdown.name, [*said, edited])
        return [*found.values()][:MOST_NAMED]

    def _reason_to_keep(self) -> Note:
        repair, name = self.repair, self.repair.selected
        if name == ORIGINAL and _confirmed(repair):
            return [
                "It still has the shortcut. More examples of the rare groups may help a repair."
            ]
        if name == ORIGINAL:
            return [NAME_IT]
        if self.is_only_pruned:
            gain = "more even classes or a pruned model" if self._evened() else "a pruned model"
            return [f"Use the export only if you want {gain}. {NAME_IT}"]
        if lost := repair.given_up.get(name):
            classes = series([[Name(f'"{label}"')] for label in lost], MOST_NAMED)
            return ["The export has lost over half of its accuracy on ", *classes, "."]
        if repair.objections.get(name) == COLLAPSED:
            return [f"The export {OBJECTIONS[COLLAPSED]}."]
        if worse := [each for each in repair.edits if each.is_worse]:
            fall = _went(worse[0].before, worse[0].after)
            return [f"On examples that were edited to break a shortcut, accuracy {fall}."]
        if self.test:
            change = self.test.worst_group_difference
            return (
                ["The export's worst group is clearly worse."] if change and change.is_fall else []
            )
        before, after = (repair.candidates[n].validation.estimated_score for n in (ORIGINAL, name))
        if after < before and not (repair.guard or self._is_seen or self._empty):
            return ["The export has a lower estimated score than the checkpoint across the groups."]
        return []

    def bars(self) -> tuple[str, list[Bar]]:
        """Return a caption, and the first attribute's groups or, without those, the classes."""
        repair, edits = self.repair, []
        if self._on_edits():
            check = self._leading_edit
            name = "the same after a swap" if check.is_swap else "edited to break the shortcut"
            edits = [Bar(name, check.samples, check.before, check.after)]
        if self._weakest:
            lead = self.breakdowns[0]
            caption = f"Accuracy by {'estimated ' * lead.estimated}group"
            bars = [
                Bar(group_name(lead, g.label, g.value), g.samples, g.before, g.after)
                for g in lead.groups
            ]
        else:
            caption = f"Accuracy by class{', on training examples' * repair.held_out}"
            bars = [Bar(c.label, c.samples, c.before, c.after) for c in repair.classes]
        if len(bars) > MOST_BARS:
            sizeable = [each for each in bars if each.samples >= FEWEST]
            if MOST_BARS < len(sizeable) < len(bars):
                caption += f", the lowest {MOST_BARS} with at least {FEWEST} examples"
                bars = sizeable
            else:
                caption += f", the lowest {MOST_BARS} of {len(bars):,}"
                bars = [each for each in bars if each.samples]
            bars = sorted(bars, key=lambda each: min(each.before or 0, each.after or 0))[:MOST_BARS]
        return caption, bars + edits

    @property
    def is_only_pruned(self) -> bool:
        """Whether there was no shortcut to repair, so that the default only pruned the model."""
        repair = self.repair
        has_target = repair.shortcuts or any(each.targeted for each in repair.by_group)
        return repair.candidates[repair.selected].method == refit.METHOD.name and not has_target

    @property
    def _is_seen(self) -> bool:
        return not self.test and (self.repair.held_out or self.repair.looks_seen)

    @property
    def _targeted(self) -> list[tuple[Breakdown, GroupChange]]:
        return [(each, group) for each in self.breakdowns if each.targeted for group in each.groups]

    @property
    def _empty(self) -> list[Note]:
        """The groups that have no image to score. With no validation split, no image at all."""
        empty = (
            quoted_group(breakdown, group.label, group.value)
            for breakdown, group in self._targeted
            if not group.samples and (self._weakest or not group.training_samples)
        )
        return [[name] for name in dict.fromkeys(empty)]

    @property
    def _tiny(self) -> list[Note]:
        tiny = (quoted_group(each, g.label, g.value) for each, g in self._targeted if g.tiny)
        return [[name] for name in dict.fromkeys(tiny)]

    @property
    def _weakest(self) -> GroupChange | None:
        """The first attribute's group on which the checkpoint does worst."""
        return _weakest_of(self.breakdowns[0]) if self.breakdowns else None

    @property
    def _leading_edit(self) -> EditCheck:
        """The edited examples of the first attribute that has any."""
        names = [each.name for each in self.breakdowns]
        edits = {each.name: each for each in reversed(self.repair.edits)}
        return next((edits[name] for name in names if name in edits), self.repair.edits[0])


def _weakest_of(breakdown: Breakdown) -> GroupChange | None:
    """Pass over groups of very few examples if there are others, since some score 0 by chance."""
    scored = [group for group in breakdown.groups if group.samples]
    return min(scored, key=lambda group: (group.samples < FEWEST, group.before or 0), default=None)


def _true_groups(test: Evaluation) -> list[Breakdown]:
    """Return a breakdown for each column of an evaluation, the baseline's worst one first."""
    assert test.baseline, "the checkpoint was scored too"
    by_name: dict[str, list[GroupChange]] = {}
    for before, after in zip(test.baseline.groups, test.groups, strict=True):
        change = GroupChange(
            label=after.label,
            value=" and ".join(after.attributes.values()),
            training_samples=after.train_samples,
            samples=after.samples,
            tiny=after.tiny,
            before=before.accuracy,
            after=after.accuracy,
            difference=after.difference,
        )
        by_name.setdefault(" and ".join(after.attributes), []).append(change)
    found = [
        Breakdown(
            name=name,
            source="column",
            values=[*dict.fromkeys(group.value for group in groups)],
            estimated=False,
            personal=False,
            confirmed=False,
            targeted=True,
            groups=groups,
        )
        for name, groups in by_name.items()
    ]
    return sorted(found, key=lambda each: min(g.before or 0 for g in each.groups if g.samples))


def _went(before: float | None, after: float | None, decimals: int = 0) -> str:
    was, now = map(percent if decimals else whole_percent, (before, after))
    if was == now:
        return f"stayed at {now}"
    return f"{'rose' if (after or 0) > (before or 0) else 'fell'} from {was} to {now}"

"""The gate --max-flip-rate, which edits scored examples to break a shortcut and counts the answers
that turn wrong.

A repaired model flips under no edit, so its answers can't say which edit fits. An edit fits if it
is sure to change the attribute, if a review names it, or if plain statistics of the pixels show
that it does. One that clearly changes either model's answers is tested too.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from debias_cli.auditing.describing import description, swap_description
from debias_cli.auditing.editing import Editing
from debias_cli.auditing.evidence import ASSOCIATED, Evidence, Outcomes
from debias_cli.auditing.review.shortcut import ARTEFACT, NO_EDIT
from debias_cli.auditing.trials import (
    MOST_CLASSES,
    SCREENED,
    SHOWN,
    EditRecord,
    Move,
    Trial,
    flips_shown,
)
from debias_cli.base.runtime import random_stream
from debias_cli.data.attribute import UNKNOWN, Attribute
from debias_cli.data.groups.attributes import shares
from debias_cli.data.groups.groups import FEWEST
from debias_cli.data.modality import Edit
from debias_cli.evaluation.gates import FLIP_RATE
from debias_cli.evaluation.intervals import paired, wilson
from debias_cli.evaluation.results import TINY, Flip, FlipRate, Gate
from debias_cli.evaluation.sufficiency import SLACK, TOLERANCE

MOST_EDITED = 400
"""The most examples that are edited in one test. That many give a rate to within five points."""
PILOT, TAUGHT = 24, 150
"""The examples on which an edit is seen to fit, and those of each value that teach what fits."""
CHANGES, MATTERS = 0.5, 0.25
"""An edit fits if it gives this share of the examples the donor's value, or flips this share."""
ENOUGH_DONORS = 20
"""With fewer scored examples of a value, training rows are donors too."""
FEWEST_SWAPS = 16
"""The fewest texts in which a swap of two words is counted."""
WRECKS = 0.5
"""If a control edit flips this share of the answers, no edit could do much more."""


class Model(NamedTuple):
    editing: Editing
    classes: Sequence[str]
    correct: np.ndarray
    """Whether it gets each row right. That is known only of the scored rows."""


class Tested(NamedTuple):
    """What one shortcut's edits showed."""

    worst: FlipRate | None
    doubt: str | None
    """Why a low rate wouldn't prove that the shortcut is gone, if it wouldn't."""


@dataclass(frozen=True)
class FlipTest:
    """The scored rows, followed by any training rows that show which values are usual."""

    model: Model
    baseline: Model | None
    labels: np.ndarray
    scored: np.ndarray
    """Whether each row is a scored one."""
    counted: np.ndarray
    """Whether each row is scored, is unseen, and is the only one of its subject and class."""

    def tested(self, attribute: Attribute) -> Tested:
        """Edit in each direction with each edit that fits, and keep the highest rate."""
        outcomes = Outcomes(
            self.labels, self.model.correct, 0.0 * self.labels, ~self.scored, self.scored
        )
        evidence, called = Evidence(attribute, outcomes), f'the shortcut "{attribute.title}"'
        directions = [*self._directions(evidence)]
        tests = [(moves, e) for moves in directions if (e := self._pasting(attribute, moves))]
        tests = tests or [
            (moves, e) for moves in directions for e in self._fitting(evidence, moves)
        ]
        swapped = self._swapped(self.model, evidence)
        if not (tests or swapped):
            return Tested(None, _no_edit(called, bool(self.counted.any()), bool(self.baseline)))
        rates = [self._measured(self.model, evidence, *test) for test in tests]
        doubts = [self._doubt(called, m, rate) for (m, _), rate in zip(tests, rates, strict=True)]
        doubts = doubts or [self._doubt_of_swaps(called, attribute)]
        if (worst := _highest([*rates, swapped])) and self.baseline:
            rates = [self._measured(self.baseline, evidence, *test) for test in tests]
            before = _highest([*rates, self._swapped(self.baseline, evidence)])
            worst = replace(worst, baseline=before.rate if before else None)
        return Tested(worst, next(filter(None, doubts), None))

    def _swapped(self, model: Model, evidence: Evidence) -> FlipRate | None:
        """Swap the two words of a list that this model treats most differently."""
        attribute, editing, rows = evidence.attribute, model.editing, np.flatnonzero(self.counted)
        compared = None if attribute.edit == NO_EDIT else editing.compared(evidence, rows)
        pairs = [e for e in (compared.pairs if compared else ()) if e.samples >= FEWEST_SWAPS]
        if not (compared and pairs):
            return None
        pair = max(pairs, key=lambda each: each.flipped)
        interval = wilson(round(pair.flipped * pair.samples), pair.samples)
        return FlipRate(
            shortcut=attribute.title,
            description=swap_description(pair),
            samples=pair.samples,
            flipped=pair.flipped,
            control=0.0,
            interval=interval,
            rate=pair.flipped,
            rate_interval=interval,
            baseline=None,
            is_swap=True,
            pictures=editing.swaps_shown(attribute, rows, pair, compared.label)[:SHOWN],
        )

    def _doubt_of_swaps(self, called: str, attribute: Attribute) -> str | None:
        """A model that gives one answer to everything agrees with itself under any swap."""
        rows = attribute.rows[self.scored[attribute.rows]]
        labels, correct = self.labels[rows], self.model.correct[rows]
        accuracies = sorted(correct[labels == label].mean() for label in np.unique(labels))
        if accuracies[1:] and np.mean(accuracies[:-1]) > accuracies[-1] / 2:
            return None
        return (
            "The scored examples don't show that the model gets more than one class right, so it "
            f"may keep its answer whatever it is shown. That says nothing of {called}."
        )

    def _directions(self, evidence: Evidence) -> Iterator[list[Move]]:
        """Yield the moves of each test.

        Where training shows which groups are rare, the classes that lack one value are pooled.
        Otherwise each of the largest classes is given each value in turn.
        """
        attribute, values = evidence.attribute, range(len(evidence.attribute.values))
        own = attribute.rows[attribute.codes != UNKNOWN]
        sizes = np.bincount(self.labels[own], self.counted[own])
        classes = [int(label) for label in np.argsort(-sizes, kind="stable") if sizes[label]]
        if evidence.association >= ASSOCIATED and not attribute.is_exact:
            cells = [[(c, v) for c in classes if evidence.conflicting[c, v]] for v in values]
        else:
            cells = [[(label, value)] for label in classes[:MOST_CLASSES] for value in values]
        for pooled in cells:
            moves = [self._move(evidence, *cell, MOST_EDITED // len(pooled) + 1) for cell in pooled]
            if found := [move for move in moves if move]:
                yield found

    def _move(self, evidence: Evidence, label: int, value: int, most: int) -> Move | None:
        attribute = evidence.attribute
        order = random_stream(0, "flips").permutation(len(attribute.rows))
        order = order[attribute.codes[order] != UNKNOWN]
        rows, codes = attribute.rows[order], attribute.codes[order]
        labels, lacking = self.labels[rows], codes != value
        own = (labels == label) & self.counted[rows]
        if attribute.swaps and value and (own & lacking).sum() < TINY:
            lacking = np.ones(len(rows), bool)  # a text that has one word can be given another
        if not (own & lacking).any():
            return None
        usual = int(np.bincount(codes[own & lacking]).argmax())
        giving = codes == value
        if (giving & self.scored[rows]).sum() >= ENOUGH_DONORS:
            giving &= self.scored[rows]
        if not (giving.any() or attribute.swaps):
            return None
        # An edit carries over some of its donor's class, which only a control of that class can
        # cancel. Next to that, the donors should be of another class, which has their value most.
        alike, classes = codes == usual, np.arange(len(evidence.training))
        givers, matches = (np.bincount(labels, each, len(classes)) for each in (giving, alike))
        merits = shares(evidence.training)[:, value], classes != label
        needs = np.minimum(givers, matches) >= FEWEST, givers >= FEWEST, givers > 0
        other = int(np.lexsort((*merits, *needs))[-1])
        controls = [rows[alike & np.equal(labels == other, b)] for b in (True, False)]
        recipients, donors = rows[own & lacking][:most], rows[giving & (labels == other)]
        return Move(
            label, usual, other, value, recipients, donors, np.r_[*controls], len(controls[0])
        )

    def _pasting(self, attribute: Attribute, moves: Sequence[Move]) -> Edit | None:
        """Return the edit that pastes the donors' artefact, if they have one."""
        move = max(moves, key=lambda each: len(each.donors))
        if attribute.edit not in ("", ARTEFACT):
            return None
        lacking = move.controls[: max(move.alike, len(move.donors))]
        return self.model.editing.locate(move.donors, lacking)

    def _fitting(self, evidence: Evidence, moves: Sequence[Move]) -> list[Edit]:
        attribute, editing = evidence.attribute, self.model.editing
        move = max(moves, key=lambda each: len(each.recipients))
        if attribute.edit in (ARTEFACT, NO_EDIT):
            return []
        edits = editing.manifest.modality.edits(editing.manifest, attribute)
        return [
            edit
            for edit in edits
            if edit.gives in (None, move.value)
            and (edit.is_direct or attribute.edit or self._fits(evidence, move, edit))
        ]

    def _fits(self, evidence: Evidence, move: Move, edit: Edit) -> bool:
        if self._changed(move, edit) >= CHANGES:
            return True
        if move.alike < FEWEST:  # the donors' class may be all that such an edit shows the model
            return False
        pilots = (
            self._trial(model, evidence, move._replace(recipients=move.recipients[:PILOT]), edit)
            for model in filter(None, (self.model, self.baseline))
        )
        return any(
            each and len(each.flipped) >= FEWEST and each.effect >= MATTERS for each in pilots
        )

    def _changed(self, move: Move, edit: Edit) -> float:
        """Return how much more often an edited example looks like a donor than its control does."""
        from sklearn.linear_model import RidgeClassifier
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        manifest = self.model.editing.manifest
        modality, sides = manifest.modality, [move.controls[:TAUGHT], move.donors[:TAUGHT]]
        if min(map(len, sides)) < FEWEST:
            return 0.0
        reader = make_pipeline(StandardScaler(), RidgeClassifier(10, class_weight="balanced"))
        reader.fit(
            modality.describe(manifest, np.r_[*sides]), np.repeat([0, 1], [*map(len, sides)])
        )
        recipients = move.recipients[:PILOT].tolist()
        controls, donors = (np.resize(rows, len(recipients)).tolist() for rows in sides)
        edited, similar = (
            reader.predict([*map(modality.descriptor, map(edit.apply, recipients, donors, each))])
            for each in (donors, controls)
        )
        return float(edited.mean() - similar.mean())

    def _measured(
        self, model: Model, evidence: Evidence, moves: Sequence[Move], edit: Edit
    ) -> FlipRate | None:
        edit = model.editing.edit_of(EditRecord.of(edit), evidence.attribute)
        if edit.words[1:]:  # the texts that choose a list's worst words take no part in the test
            edit = model.editing.editor(evidence).narrowed(self._as_for(model, moves[0]), edit)
            moves = [move._replace(recipients=move.recipients[SCREENED:]) for move in moves]
        if not (own := [t for move in moves if (t := self._trial(model, evidence, move, edit))]):
            return None
        flipped = np.concatenate([each.flipped for each in own])
        control = np.concatenate([each.control for each in own])
        said = description(own[0], evidence.attribute, model.classes)
        return FlipRate(
            shortcut=evidence.attribute.title,
            description=said + ", and likewise for other classes" * (len(own) > 1),
            samples=len(flipped),
            flipped=float(flipped.mean()),
            control=float(control.mean()),
            interval=wilson(int(flipped.sum()), len(flipped)),
            rate=float(flipped.mean() - control.mean()),
            rate_interval=paired(
                (flipped > control).sum(), (flipped < control).sum(), len(flipped)
            ),
            baseline=None,
            pictures=self._pictures(own, edit) if model is self.model else [],
        )

    def _trial(self, model: Model, evidence: Evidence, move: Move, edit: Edit) -> Trial | None:
        """Edit those recipients that a model gets right, as that model's own inputs."""
        if not len(right := move.recipients[model.correct[move.recipients]]):
            return None
        own = model.editing.edit_of(EditRecord.of(edit), evidence.attribute)
        editor = model.editing.editor(evidence)
        move = self._as_for(model, move)._replace(recipients=right)
        return editor.measured(move, own._replace(apply=own.blending or own.apply), slice(None))

    def _as_for(self, model: Model, move: Move) -> Move:
        """Number a move's classes as this model does, since a baseline may have another order."""
        label, other = (
            model.classes.index(self.model.classes[n]) for n in (move.label, move.other)
        )
        return move._replace(label=label, other=other)

    def _pictures(self, trials: Sequence[Trial], edit: Edit) -> list[Flip]:
        flipped = [
            (self.model.classes[trial.move.label], pair)
            for trial in trials
            for pair in trial.pairs[: (trial.flipped > trial.control).sum()]
        ]
        return flips_shown(self.model.editing.manifest, self.model.classes, edit, flipped[:SHOWN])

    def _doubt(self, called: str, moves: Sequence[Move], rate: FlipRate | None) -> str | None:
        label, other = (self.model.classes[n] for n in (moves[0].label, moves[0].other))
        givers = [move.other for move in moves if move.other != move.label]
        takers = [move.label for move in moves]
        others = np.isin(self.labels, givers) if givers else ~np.isin(self.labels, takers)
        theirs, own = (
            self.model.correct[rows].mean() if (rows := among & self.scored).any() else np.nan
            for among in (others, np.isin(self.labels, takers))
        )
        if not theirs >= own / 2:
            which = f'"{other}"' if givers else "the other classes"
            got = (
                "No example was scored" if np.isnan(theirs) else f"The model gets only {theirs:.0%}"
            )
            return (
                f"{got} of {which}{'' if np.isnan(theirs) else ' right'}, so it may keep the "
                f'answer "{label}" whatever it is shown. That says nothing of {called}.'
            )
        if not rate or rate.samples < TINY:
            return (
                f"For {called}, the model gets only {rate.samples if rate else 0} unseen examples "
                f'of "{label}" right that can be edited. About {TINY} are needed.'
            )
        if rate.control >= WRECKS:
            return (
                f"For {called}, even the control edit turns {rate.control:.0%} of the answers "
                "wrong, so the edit is too harsh to show anything. Name another in the review."
            )
        return None


def judge(tested: Sequence[Tested], limit: float) -> Gate:
    """Fail on any rate above the limit, and pass only if every shortcut was properly tested."""
    rates = [each.worst for each in tested if each.worst and each.worst.samples >= FEWEST]
    worst = max(rates, key=lambda each: each.rate, default=None)
    value, name = (worst.rate, worst.shortcut) if worst else (None, None)
    if worst and worst.rate > limit + SLACK:
        return Gate(FLIP_RATE, limit, value, "failed", group=name)
    bound = max((each.rate_interval[1] for each in rates), default=1)
    reason = next((each.doubt for each in tested if each.doubt), None)
    if not reason and bound > limit + TOLERANCE:
        reason = f"The edited examples leave a rate of up to {bound:.0%} possible. Score more."
    if reason:
        return Gate(FLIP_RATE, limit, value, "inconclusive", group=name, reason=reason)
    return Gate(FLIP_RATE, limit, value, "passed", group=name, bound=bound)


def _highest(rates: Iterable[FlipRate | None]) -> FlipRate | None:
    return max(filter(None, rates), key=lambda e: (e.samples >= FEWEST, e.rate), default=None)


def _no_edit(called: str, has_rows: bool, has_baseline: bool) -> str:
    if not has_rows:
        return "Every scored example trained or chose the model. Score some that it has never seen."
    baseline = "" if has_baseline else " Give the checkpoint as --baseline, which may show one."
    return (
        f"No edit was found that gives an example another value of {called}.{baseline} If you know "
        "of one, name it in the review. Otherwise gate on its groups, with --min-worst-group."
    )

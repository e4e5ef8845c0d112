"""Testing an attribute by editing images, so that they break the shortcut and keep their class.

Each image is edited twice: with a donor that has another value of the attribute, and, as a control,
with one that has the image's own value. Both donors are of one class, so any evidence of that class
which the edit carries over is in the control too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from debias_cli.auditing.evidence import Evidence
from debias_cli.base.runtime import random_stream
from debias_cli.base.sign_test import sign_test
from debias_cli.base.tensors import Tensors
from debias_cli.data.groups.attributes import shares
from debias_cli.data.groups.groups import FEWEST
from debias_cli.data.manifest import Manifest
from debias_cli.data.modality import Edit, Locate
from debias_cli.evaluation.results import Flip

PILOT = 0.25
"""The size of the pilot that chooses an edit, as a share of the test that then measures it."""
IDLE = 0.015
"""An exact edit that does no more than this in its pilot is measured no further."""
PLAIN = 0.2
"""One that does this much in its pilot is measured on only as many texts again."""
HEATS, FINALISTS, SCREENED = 2, 16, 6
"""Every word of a list is inserted into HEATS texts of a class, and the FINALISTS into SCREENED."""
SUSPECTS = 3
"""The most words of a list that go on to be measured. The rest of a long list may be harmless."""
MOST_CLASSES = 6
"""The most classes that an edit without a donor is tried on."""
DECISIVE = 0.5
"""The share of the answers that adding a mark must flip, for the mark to decide the class."""
SHOWN = 6
"""The number of edited images that are kept for the report."""

Logits = Callable[[Sequence[Tensors]], np.ndarray]
"""Returns the model's logits for each of some inputs."""


class Move(NamedTuple):
    """A rare group to make by editing, and the rows that it takes, each in random order."""

    label: int
    usual: int
    """The recipients' value, which is the usual one for their class."""
    other: int
    """The donors' class."""
    value: int
    """The donors' value."""
    recipients: np.ndarray
    """Rows of that class with its usual value, which the model gets right. No subject has two."""
    donors: np.ndarray
    """Rows with the value that is rare in that class, from the class in which it is commonest."""
    controls: np.ndarray
    """Rows with the recipients' value, those of the donors' class first."""
    alike: int
    """How many of the controls are of the donors' class."""


class Pair(NamedTuple):
    """The rows that made an edited image, with the class that the model gives to it."""

    recipient: int
    donor: int
    answer: int


class EditRecord(NamedTuple):
    """The plain values of an `Edit`, from which `Editing.edit_of` can make it again."""

    description: str
    mixes: Sequence[str]
    is_direct: bool = False
    words: Sequence[str] = ()
    donors: np.ndarray | None = None
    masks: np.ndarray | None = None

    @classmethod
    def of(cls, edit: Edit) -> "EditRecord":
        return cls(*(getattr(edit, name) for name in cls._fields))


class Trial(NamedTuple):
    move: Move
    edit: EditRecord
    flipped: np.ndarray
    """For each edited image, whether the model now gets it wrong."""
    control: np.ndarray
    """The same, after the control edit."""
    pairs: list[Pair]
    tried: Sequence[str] = ()
    """Every word that was inserted, of which the edit has those that did most."""

    @property
    def effect(self) -> float:
        return float(self.flipped.mean() - self.control.mean())

    @property
    def p_value(self) -> float:
        """McNemar's exact test of the edit against its control, on one side."""
        only_edit, either = self.flipped > self.control, self.flipped != self.control
        return float(sign_test(only_edit.sum(), either.sum()))


@dataclass(frozen=True)
class Editor:
    """Edits the images of one attribute, and asks the model about them."""

    evidence: Evidence
    manifest: Manifest
    logits: Logits

    def pasting(self, locate: Locate) -> Trial | None:
        """Look for an artefact that marks one of the values, and measure pasting it."""
        for move in self._moves():
            if edit := locate(move.donors, move.controls[: max(move.alike, len(move.donors))]):
                return self.measured(move, edit, slice(edit.tested))
        return None

    def transfer(self) -> Trial | None:
        """Measure the edit of the whole image that does most in a pilot."""
        edits = self.manifest.modality.edits(self.manifest, self.evidence.attribute)
        options = [(move, edit) for edit in edits for move in self._moves(edit)]
        if not options:
            return None
        # The pilot's images take no part in the test, so the choice can't flatter the result.
        full, pilots = round(PILOT * edits[0].tested), []
        for move, edit in options:
            piloted = min(full, len(move.recipients) // 3)
            narrowed = self.narrowed(move, edit, piloted)
            pilots.append((self.measured(move, narrowed, slice(piloted)), narrowed))
        best, edit = max(pilots, key=lambda each: each[0].effect * np.sqrt(len(each[0].flipped)))
        piloted = len(best.flipped)
        is_known = self.evidence.attribute.is_exact and piloted == full
        if not (is_known and best.effect <= IDLE):
            size = full if is_known and best.effect >= PLAIN else edit.tested
            best = self.measured(best.move, edit, slice(piloted, piloted + size))
        return best._replace(tried=edits[0].words)

    def overruling(self) -> Trial | None:
        """Return the trial of inserting a word, if that does far more than deleting it does.

        A class's proper evidence is missed when it is deleted. A shortcut overrules other evidence
        in the texts that gain it, although the texts that have it do well without it.
        """
        trials = [
            self.measured(move, edit, slice(round(PILOT * edit.tested)))
            for edit in self.manifest.modality.edits(self.manifest, self.evidence.attribute)
            for move in islice(self._moves(edit), 1)
        ]
        if len(trials) < 2:
            return None
        inserting, deleting = trials
        return inserting if inserting.effect - deleting.effect >= DECISIVE else None

    def narrowed(self, move: Move, edit: Edit, piloted: int = SCREENED) -> Edit:
        """Try each of an edit's words alone, and keep those that lower the margin most.

        Of a long list, only the words that do most in the first few texts go on to the rest.
        """
        if not (edit.using and edit.control and edit.words[1:]):
            return edit
        rows = move.recipients[: min(SCREENED, piloted)].tolist()
        words, control, using = edit.words, edit.control, edit.using

        def falls_in(some: list[int]) -> np.ndarray:
            singly = [using([word]) for word in words]
            inputs = [*map(control, some), *(e.apply(r, r, r) for e in singly for r in some)]
            labels = np.full(len(inputs), move.label)
            margins = self.manifest.task.margin(self.logits(inputs), labels)
            usual, *each = margins.reshape(-1, len(some)).mean(axis=1)
            return np.asarray(usual - np.array(each))

        ahead = np.argsort(-falls_in(rows[:HEATS]), kind="stable")[:FINALISTS]
        words = [words[place] for place in sorted(ahead)]
        falls = falls_in(rows)
        first, *others = np.argsort(-falls, kind="stable")[:SUSPECTS]
        kept = [first, *(place for place in others if falls[place] > falls[first] / 2)]
        return using([words[place] for place in kept])

    def _answers(self, inputs: Sequence[Tensors], label: int) -> np.ndarray:
        return self.manifest.task.predict(self.logits(inputs), np.full(len(inputs), label))

    def measured(self, move: Move, edit: Edit, which: slice) -> Trial:
        recipients = move.recipients[which].tolist()
        donors, controls = (
            np.resize(np.roll(rows, -(which.start or 0)), len(recipients)).tolist()
            for rows in (
                move.donors if edit.donors is None else edit.donors,
                move.controls[: max(move.alike, FEWEST)],
            )
        )
        edited = [*map(edit.apply, recipients, donors, donors)]
        if edit.control:
            similar = [*map(edit.control, recipients)]
        else:
            similar = [*map(edit.apply, recipients, donors, controls)]
        answers, controlled = (self._answers(each, move.label) for each in (edited, similar))
        flipped, control = (np.asarray(each != move.label) for each in (answers, controlled))
        pairs = [
            Pair(recipients[n], donors[n], int(answers[n]))
            for n in np.argsort(~(flipped > control), kind="stable")[:SHOWN]
        ]
        return Trial(move, EditRecord.of(edit), flipped, control, pairs)

    def _moves(self, edit: Edit | None = None) -> Iterator[Move]:
        """Yield the moves that make the two groups which are most lacking in training.

        An edit that gives only one value gives it to each class, whether or not it is rare there. A
        list of words may be as common in one class as in another, while some of its words are not.
        """
        only, inserts = edit and edit.gives, bool(edit and edit.words)
        attribute, outcomes = self.evidence.attribute, self.evidence.outcomes
        own, present = shares(self.evidence.training), self.evidence.training.sum(axis=1) > 0
        excess = self.evidence.excess
        # Sorting by these keys draws rows in proportion to their weights.
        keys = random_stream(0, "edits").exponential(1 / attribute.weights)
        order = np.argsort(keys)
        rows, codes = attribute.rows[order], attribute.codes[order]
        labels, subjects = outcomes.labels[rows], outcomes.units[rows]
        cells = (divmod(int(n), excess.shape[1]) for n in np.argsort(excess, None, kind="stable"))
        if only is not None:
            cells = (cell for cell in cells if cell[1] == only and present[cell[0]])
        for label, value in islice(cells, 2 if only is None else MOST_CLASSES):
            usual, other = int(excess[label].argmax()), int(excess[:, value].argmax())
            if only is not None:
                usual = next(int(n) for n in np.argsort(-own[label]) if n != value)
                other = next(int(n) for n in np.argsort(-own[:, value]) if n != label)
            is_right = (labels == label) & outcomes.correct[rows]
            if inserts and (is_right & (codes == usual)).sum() < FEWEST:
                usual = value  # a text that has one word of a list can still be given another
            right = np.flatnonzero(is_right & (codes == usual))
            right = right[np.sort(np.unique(subjects[right], return_index=True)[1])]
            donors = rows[(labels == other) & (codes == value)]
            alike, rest = (
                rows[(codes == usual) & np.equal(labels == other, b)] for b in (True, False)
            )
            if len(right) >= FEWEST and (inserts or (value != usual and len(donors))):
                controls = np.r_[alike, rest]
                yield Move(label, usual, other, value, rows[right], donors, controls, len(alike))


def flips_shown(
    manifest: Manifest, classes: Sequence[str], edit: Edit, edited: Sequence[tuple[str, Pair]]
) -> list[Flip]:
    """Show each example before and after the edit. Each comes with the name of its class."""
    inputs = ((manifest.inputs[row], edit.apply(row, d, d)) for _, (row, d, _) in edited)
    shown = manifest.modality.preview_inputs(manifest, [*chain(*inputs)])
    return [
        Flip(before, after, label, classes[pair.answer])
        for before, after, (label, pair) in zip(shown[::2], shown[1::2], edited, strict=False)
    ]

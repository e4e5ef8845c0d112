"""Testing an attribute by editing images, so that they break the shortcut and keep their class.

Each image is edited twice: with a donor that has another value of the attribute, and, as a control,
with one that has the image's own value. Both donors are of one class, so any evidence of that class
which the edit carries over is in the control too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from debias_cli.auditing.evidence import Evidence
from debias_cli.base.runtime import random_stream
from debias_cli.base.tensors import Tensors
from debias_cli.data.manifest import Manifest
from debias_cli.data.modality import Edit, Locate
from debias_cli.groups.attributes import shares
from debias_cli.groups.groups import FEWEST

PILOT = 0.25
"""The size of the pilot that chooses an edit, as a share of the test that then measures it."""
IDLE = 0.015
"""An exact edit that does no more than this in its pilot is measured no further."""
SHOWN = 6
"""The number of edited images that are kept for the report."""

Predict = Callable[[Sequence[Tensors], int], np.ndarray]
"""Takes inputs and their class, and returns the class that the model gives to each."""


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
    """An image before and after an edit, with the class that the model gives to the edited one."""

    before: Tensors
    after: Tensors
    label: int
    answer: int


class Trial(NamedTuple):
    move: Move
    edit: Edit
    flipped: np.ndarray
    """For each edited image, whether the model now gets it wrong."""
    control: np.ndarray
    """The same, after the control edit."""
    pairs: list[Pair]

    @property
    def effect(self) -> float:
        return float(self.flipped.mean() - self.control.mean())

    @property
    def p_value(self) -> float:
        """McNemar's exact test of the edit against its control, on one side."""
        only_edit, either = self.flipped > self.control, self.flipped != self.control
        return float(binom.sf(only_edit.sum() - 1, either.sum(), 0.5))


@dataclass(frozen=True)
class Editor:
    """Edits the images of one attribute, and asks the model about them."""

    evidence: Evidence
    manifest: Manifest
    predict: Predict

    def pasting(self, locate: Locate) -> Trial | None:
        """Look for an artefact that marks one of the values, and measure pasting it."""
        for move in self._moves():
            if edit := locate(move.donors, move.controls[: max(move.alike, len(move.donors))]):
                return self._measured(move, edit, slice(edit.tested))
        return None

    def transfer(self) -> Trial | None:
        """Measure the edit of the whole image that does most in a pilot."""
        edits = self.manifest.modality.edits(self.manifest, self.evidence.attribute)
        options = [(move, edit) for edit in edits for move in self._moves(edit.gives)]
        if not options:
            return None
        # The pilot's images take no part in the test, so the choice can't flatter the result.
        full = round(PILOT * edits[0].tested)
        piloted = min(full, *(len(move.recipients) // 3 for move, _ in options))
        best = max((self._measured(*e, slice(piloted)) for e in options), key=lambda t: t.effect)
        if self.evidence.attribute.is_exact and piloted == full and best.effect <= IDLE:
            return best
        return self._measured(best.move, best.edit, slice(piloted, piloted + best.edit.tested))

    def _measured(self, move: Move, edit: Edit, which: slice) -> Trial:
        recipients = move.recipients[which].tolist()
        donors, controls = (
            np.resize(np.roll(rows, -(which.start or 0)), len(recipients)).tolist()
            for rows in (
                move.donors if edit.donors is None else edit.donors,
                move.controls[: max(move.alike, FEWEST)],
            )
        )
        edited = [*map(edit.apply, recipients, donors, donors)]
        answers = self.predict(edited, move.label)
        controlled = self.predict([*map(edit.apply, recipients, donors, controls)], move.label)
        flipped, control = (np.asarray(each != move.label) for each in (answers, controlled))
        pairs = [
            Pair(self.manifest.inputs[recipients[n]], edited[n], move.label, int(answers[n]))
            for n in np.argsort(~(flipped > control), kind="stable")[:SHOWN]
        ]
        return Trial(move, edit, flipped, control, pairs)

    def _moves(self, only: int | None = None) -> Iterator[Move]:
        """Yield the moves that make the two groups which are most lacking in training.

        With `only`, they give that value to a class whether or not it is rare there. A list of
        words may be as common in one class as in another, while some of its words are not.
        """
        attribute, outcomes = self.evidence.attribute, self.evidence.outcomes
        own, present = shares(self.evidence.training), self.evidence.training.sum(axis=1) > 0
        excess = np.where(present[:, None], own - own[present].mean(axis=0), 0)
        # Sorting by these keys draws rows in proportion to their weights.
        keys = random_stream(0, "edits").exponential(1 / attribute.weights)
        order = np.argsort(keys)
        rows, codes = attribute.rows[order], attribute.codes[order]
        labels, subjects = outcomes.labels[rows], outcomes.units[rows]
        cells = (divmod(int(n), excess.shape[1]) for n in np.argsort(excess, None, kind="stable"))
        for label, value in [cell for cell in cells if only in (None, cell[1])][:2]:
            usual, other = int(excess[label].argmax()), int(own[:, value].argmax())
            if only is not None:
                usual = next(int(n) for n in np.argsort(-own[label]) if n != value)
                other = next(int(n) for n in np.argsort(-own[:, value]) if n != label)
            right = np.flatnonzero((labels == label) & (codes == usual) & outcomes.correct[rows])
            right = right[np.sort(np.unique(subjects[right], return_index=True)[1])]
            donors = rows[(labels == other) & (codes == value)]
            alike, rest = (
                rows[(codes == usual) & np.equal(labels == other, b)] for b in (True, False)
            )
            if value != usual and len(right) >= FEWEST and len(donors):
                controls = np.r_[alike, rest]
                yield Move(label, usual, other, value, rows[right], donors, controls, len(alike))

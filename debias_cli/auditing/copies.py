"""What a repair takes from the audit's edits: how to edit images, and copies to be judged on."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from debias_cli.auditing.describing import description, swap_description
from debias_cli.auditing.findings import LARGE_FALL, EditCheck, WordComparison
from debias_cli.auditing.ranking import SWAP, Lead, is_unbroken
from debias_cli.auditing.swaps import Swapper
from debias_cli.auditing.trials import EditRecord, Trial
from debias_cli.auditing.verdict import Audited
from debias_cli.base.options.settings import MIXES
from debias_cli.base.tensors import Tensors
from debias_cli.data.groups.groups import FEWEST
from debias_cli.data.manifest import VAL
from debias_cli.data.modality import KEPT_BACK, Edit
from debias_cli.models.classifier import Classifier

COPIES = 100
"""The most edited copies that a repair is judged on, for each finding."""
OUTLYING = 0.15
"""A word that moves a probability this far from the average word's is trained on more often."""


class Edits(NamedTuple):
    """How to make the groups that are rare or missing."""

    mix: list[str]
    artefacts: Tensor | None
    swapped: np.ndarray | None = None
    """The rows that have a word of a list which training swaps, if it swaps any."""

    @classmethod
    def of(cls, audited: Audited) -> "Edits":
        aimed = [(audited.findings[place], edit) for place, _, edit in _proven(audited)]
        aimed = [(lead, edit) for lead, edit in aimed if audited.is_repaired(lead)]
        supplies = {lead: each.supplies() for lead, each in aimed}
        kinds = {kind for _, each in aimed for kind in each.mixes}
        for place, swapper in _swapped(audited):
            if audited.is_repaired(lead := audited.findings[place]) and lead.swaps:
                outliers = [each.word for each in lead.swaps.words if abs(each.shift) >= OUTLYING]
                supplies[lead] = swapper.swaps.supplies(outliers)
                kinds |= {*swapper.swaps.mixes}
        pieces = [*chain(*supplies.values())]
        is_needed = any(_needs_edit(lead) for lead, e in aimed if "surroundings" in e.mixes)
        if not (is_needed or audited.auditor.encoding.shows_places()):
            kinds.discard("surroundings")  # the class may then show anywhere, as in a scan
        artefacts = torch.cat(pieces) if pieces else None
        lists = [own for lead in supplies if (own := lead.evidence.attribute).swaps]
        swapped = np.concatenate([e.rows[e.codes == 1] for e in lists]) if lists else None
        return cls([kind for kind in MIXES if kind in kinds], artefacts, swapped)


class Copies(NamedTuple):
    """Validation rows of one class, edited to break one shortcut."""

    name: str
    description: str
    label: int
    inputs: list[Tensors]
    stand_in: bool
    """Whether these stand in for real rows of that group, because there are too few of those, or
    because the edit is exact."""
    is_repaired: bool
    """Whether the repair is aimed at this shortcut."""
    swapped: list[Tensors] | None = None
    """For two words of a list, the same texts with the other word, which should get one answer."""

    def correct(self, audited: Audited, classifier: Classifier) -> np.ndarray:
        predict = partial(audited.auditor.editing.predict, classifier, label=self.label)
        wanted = predict(self.swapped) if self.swapped else self.label
        return np.asarray(predict(self.inputs) == wanted)

    def check(self, before: np.ndarray, after: np.ndarray) -> EditCheck:
        means = float(before.mean()), float(after.mean())
        named = self.name, self.description, len(self.inputs)
        return EditCheck(*named, *means, self.stand_in, bool(self.swapped))


def edited_copies(audited: Audited) -> list[Copies]:
    """Edit the sampled validation rows, once for each confirmed finding that has an edit."""
    found = [_copies(audited, *each) for each in _proven(audited)]
    for place, swapper in _swapped(audited):
        found.append(_pairs(audited, place, swapper, audited.findings[place].swaps))
    return [each for each in found if each]


def rechecked(
    audited: Audited, checks: list[EditCheck], checkpoint: Classifier, export: Classifier
) -> list[EditCheck]:
    """Try every word of each list on the export, and report its worst words if they do much more.

    A repair may cure the words that misled the checkpoint most, and leave others.
    """
    found, editing, worst = {(e.name, e.is_swap): e for e in checks}, audited.auditor.editing, []
    for place, trial, _ in _proven(audited):
        if trial.tried[1:]:
            aimed = editing.aimed_at(export, audited.findings[place].evidence, trial)
            worst.append(_copies(audited, place, trial._replace(edit=EditRecord.of(aimed)), aimed))
    for place, swapper in _swapped(audited):
        rows = audited.auditor.rows.of(VAL)
        compared = editing.compared(audited.findings[place].evidence, rows, export)
        worst.append(_pairs(audited, place, swapper, compared))
    for own in filter(None, worst):
        check = own.check(own.correct(audited, checkpoint), own.correct(audited, export))
        if (known := found.get(key := (check.name, check.is_swap))) is None or (
            check.after <= known.after - LARGE_FALL
        ):
            found[key] = check
    return [*found.values()]


def _pairs(
    audited: Audited, place: int, swapper: Swapper, compared: WordComparison | None
) -> Copies | None:
    """Swap the two words that differ most, in texts that no repair is trained on."""
    for pair in compared.pairs if compared else ():
        inputs, swapped = swapper.inputs(pair)
        if compared and len(inputs) >= FEWEST:
            return Copies(
                name=audited.audit.findings[place].name,
                description=swap_description(pair),
                label=audited.auditor.rows.classes.index(compared.label),
                inputs=inputs,
                stand_in=True,
                is_repaired=audited.is_repaired(audited.findings[place]),
                swapped=swapped,
            )
    return None


def _swapped(audited: Audited) -> Sequence[tuple[int, Swapper]]:
    """Return the place of each confirmed list whose words differ, and the means to swap them."""
    editing, rows = audited.auditor.editing, audited.auditor.rows.of(VAL)
    return [
        (place, swapper)
        for place, lead in enumerate(audited.findings)
        if lead.is_confirmed and SWAP in lead.support
        if (swapper := editing.swapper(lead.evidence.attribute, rows))
    ]


def _copies(audited: Audited, place: int, trial: Trial, edit: Edit) -> Copies | None:
    rows, lead, move = audited.auditor.rows, audited.findings[place], trial.move
    own = rows.of(VAL)
    own = own[rows.labels[own] == move.label]
    recipients = own[lead.evidence.attribute.at(own) == move.usual][:COPIES].tolist()
    donors = move.donors if edit.donors is None else edit.donors[::KEPT_BACK]
    sources = np.resize(donors, len(recipients)).tolist()
    if len(recipients) < FEWEST:
        return None
    return Copies(
        name=audited.audit.findings[place].name,
        description=description(trial, lead.evidence.attribute, rows.classes),
        label=move.label,
        inputs=[*map(edit.apply, recipients, sources, sources)],
        stand_in=lead.evidence.attribute.is_exact
        or bool(lead.evidence.sizes[move.label, move.value] < FEWEST),
        is_repaired=audited.is_repaired(lead),
    )


def _proven(audited: Audited) -> Sequence[tuple[int, Trial, Edit]]:
    """Return the place, trial and edit of each confirmed finding whose edit flips answers."""
    edit_of = audited.auditor.editing.edit_of
    return [
        (place, lead.trial, edit_of(lead.trial.edit, lead.evidence.attribute))
        for place, lead in enumerate(audited.findings)
        if lead.trial and lead.is_confirmed and "edit" in lead.support
    ]


def _needs_edit(lead: Lead) -> bool:
    """Return whether a review asks for the lead's edit, or for a repair that has no other means."""
    return lead.is_accepted and bool(lead.evidence.attribute.edit or is_unbroken(lead.evidence))

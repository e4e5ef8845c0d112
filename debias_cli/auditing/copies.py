"""What a repair takes from the audit's edits: how to edit images, and copies to be judged on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from debias_cli.auditing.findings import EditCheck
from debias_cli.auditing.trials import Trial
from debias_cli.auditing.verdict import Audited
from debias_cli.base.tensors import Tensors
from debias_cli.data.manifest import VAL
from debias_cli.data.modality import KEPT_BACK
from debias_cli.groups.groups import FEWEST
from debias_cli.models.classifier import Classifier
from debias_cli.options.settings import MIXES

COPIES = 100
"""The most edited copies that a repair is judged on, for each finding."""


class Edits(NamedTuple):
    """How to make the groups that are rare or missing."""

    mix: list[str]
    artefacts: Tensor | None

    @classmethod
    def of(cls, audited: Audited) -> "Edits":
        trials = [trial for _, trial in _proven(audited)]
        pieces = [piece for each in trials for piece in each.edit.supplies()]
        kinds = {kind for each in trials for kind in each.edit.mixes}
        if not audited.search.shows_places():
            kinds.discard("surroundings")  # the class may then show anywhere, as in a scan
        artefacts = torch.cat(pieces) if pieces else None
        return cls([kind for kind in MIXES if kind in kinds], artefacts)


class Copies(NamedTuple):
    """Validation rows of one class, edited to break one shortcut."""

    name: str
    description: str
    label: int
    inputs: list[Tensors]
    stand_in: bool
    """Whether these stand in for real rows of that group, because there are too few of those, or
    because the edit is exact."""

    def correct(self, audited: Audited, classifier: Classifier) -> np.ndarray:
        answers = audited.search.editing.predict(classifier, self.inputs, self.label)
        return np.asarray(answers == self.label)

    def check(self, before: np.ndarray, after: np.ndarray) -> EditCheck:
        means = float(before.mean()), float(after.mean())
        return EditCheck(self.name, self.description, len(self.inputs), *means)


def edited_copies(audited: Audited) -> list[Copies]:
    """Edit the sampled validation rows, once for each confirmed finding that has an edit."""
    workspace, found = audited.search.workspace, []
    for place, trial in _proven(audited):
        lead, (move, edit) = audited.findings[place], (trial.move, trial.edit)
        rows = workspace.rows(VAL)
        rows = rows[workspace.labels[rows] == move.label]
        rows = rows[lead.evidence.attribute.at(rows) == move.usual][:COPIES].tolist()
        donors = move.donors if edit.donors is None else edit.donors[::KEPT_BACK]
        sources = np.resize(donors, len(rows)).tolist()
        finding = audited.audit.findings[place]
        if len(rows) >= FEWEST and finding.edit:
            found.append(
                Copies(
                    name=finding.name,
                    description=finding.edit.description,
                    label=move.label,
                    inputs=[*map(edit.apply, rows, sources, sources)],
                    stand_in=lead.evidence.attribute.is_exact
                    or bool(lead.evidence.sizes[move.label, move.value] < FEWEST),
                )
            )
    return found


def _proven(audited: Audited) -> Sequence[tuple[int, Trial]]:
    """Return the place and the trial of each finding to repair whose edit flips answers.

    If the user has named shortcuts, only those are repaired.
    """
    is_named = any(each.is_suspected for each in (*audited.findings, *audited.cleared))
    return [
        (place, lead.trial)
        for place, lead in enumerate(audited.findings)
        if lead.trial and lead.is_confirmed and "edit" in lead.support
        if lead.is_suspected == is_named
    ]

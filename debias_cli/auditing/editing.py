"""Running the edit trials on a checkpoint, each of them only once."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.ranking import Lead
from debias_cli.auditing.reliance import LEVEL
from debias_cli.auditing.review.shortcut import ARTEFACT, NO_EDIT
from debias_cli.auditing.trials import Editor, EditRecord, Trial
from debias_cli.base.packing import fingerprint
from debias_cli.base.runtime import Runtime, silent
from debias_cli.base.tensors import Tensors
from debias_cli.data.attribute import Attribute
from debias_cli.data.manifest import Manifest
from debias_cli.data.modality import Edit, Locate
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import Classifier
from debias_cli.models.inference import InferenceLoop

SEARCHED = 4
"""The number of groups, for each question, in which an artefact is looked for."""
EDITING = "Editing examples"

Once = Callable[[str, Callable[[], Trial | None]], Trial | None]
"""Takes a trial's key and a function that runs it, and calls that only if the key is new."""


@dataclass
class Editing:
    checkpoint: Checkpoint
    manifest: Manifest
    batch_size: int
    runtime: Runtime
    once: Once

    def pasting(self, evidence: Evidence) -> Trial | None:
        """Return the trial of pasting an artefact, if there is one and it flips answers."""
        key = fingerprint("pasting", _division(evidence.attribute))
        trial = self._run(key, lambda: self.editor(evidence).pasting(self.locate))
        return trial if trial and trial.p_value * SEARCHED <= LEVEL else None

    def edited(self, lead: Lead) -> Lead:
        """Return the lead with the trial of pasting an artefact, or else that of another edit."""
        evidence, kind = lead.evidence, lead.evidence.attribute.edit
        trial = self.pasting(evidence) if kind in ("", ARTEFACT) else None
        if not trial and kind not in (ARTEFACT, NO_EDIT):
            key = fingerprint("transfer", _identity(evidence.attribute))
            trial = self._run(key, lambda: self.editor(evidence).transfer())
        return replace(lead, trial=trial)

    def overruling(self, evidence: Evidence) -> Trial | None:
        key = fingerprint("overruling", _identity(evidence.attribute))
        return self._run(key, lambda: self.editor(evidence).overruling())

    def edit_of(self, stored: EditRecord, attribute: Attribute) -> Edit:
        """Return the edit of this attribute that a trial has recorded."""
        modality = self.manifest.modality
        if stored.donors is not None and stored.masks is not None:
            return modality.pasting(self.manifest, stored.donors, stored.masks)
        edits = modality.edits(self.manifest, attribute)
        edit = next(each for each in edits if each.description == stored.description)
        return edit.using(stored.words) if edit.using else edit

    def aimed_at(self, classifier: Classifier, evidence: Evidence, trial: Trial) -> Edit:
        """Return a trial's edit, with those of its list's words that do most to another model."""
        edit = self.edit_of(trial.edit, evidence.attribute)
        assert edit.using, "it inserts words"
        editor = Editor(evidence, self.manifest, partial(self._logits, classifier))
        return editor.narrowed(trial.move, edit.using(trial.tried))

    def predict(self, classifier: Classifier, inputs: Sequence[Tensors], label: int) -> np.ndarray:
        """Return the class that a model gives to each of these inputs of one class."""
        logits = self._logits(classifier, inputs, label)
        return self.manifest.task.predict(logits, np.full(len(inputs), label))

    def _run(self, key: str, trial: Callable[[], Trial | None]) -> Trial | None:
        def shown() -> Trial | None:
            self.runtime.progress(EDITING, 0, 1)
            found = trial()
            self.runtime.progress(EDITING, 1, 1)
            return found

        return self.once(key, shown)

    def _logits(self, classifier: Classifier, inputs: Sequence[Tensors], label: int) -> np.ndarray:
        count, modality = len(inputs), self.manifest.modality
        labels = np.full(count, label)
        edited = Manifest(inputs, ["an edited example"] * count, labels, labels, modality=modality)
        order = modality.in_batching_order(edited, np.arange(count))
        loop = InferenceLoop.over(order, self.batch_size, "")
        runtime = replace(self.runtime, workers=0, progress=silent)
        return loop.logits(classifier, edited, runtime)[np.argsort(order)]

    def editor(self, evidence: Evidence) -> Editor:
        return Editor(evidence, self.manifest, partial(self._logits, self._classifier))

    @cached_property
    def locate(self) -> Locate:
        return self.manifest.modality.locator(self.manifest)

    @cached_property
    def _classifier(self) -> Classifier:
        return self.checkpoint.classifier()


def _division(attribute: Attribute) -> str:
    """Return a digest that attributes share if they divide the rows in the same way."""
    parts = attribute.rows, attribute.codes, attribute.weights
    return hashlib.sha256(b"".join(each.tobytes() for each in parts)).hexdigest()


def _identity(attribute: Attribute) -> list[object]:
    """Return all that decides which edits an attribute has, and what they do."""
    named = attribute.source, attribute.name, attribute.pattern, attribute.swaps, attribute.wanted
    tried = attribute.edit, attribute.is_source, attribute.decision
    return [*named, *tried, _division(attribute)]

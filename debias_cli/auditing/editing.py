"""Running the edit trials on a checkpoint, each of them only once."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeVar, cast

import numpy as np

from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.findings import WordComparison, WordPair
from debias_cli.auditing.ranking import Lead
from debias_cli.auditing.reliance import LEVEL
from debias_cli.auditing.review.shortcut import ARTEFACT, NO_EDIT
from debias_cli.auditing.swaps import Swapper
from debias_cli.auditing.trials import Editor, EditRecord, Trial
from debias_cli.base.packing import fingerprint
from debias_cli.base.runtime import Runtime
from debias_cli.base.tensors import Tensors, first
from debias_cli.data.attribute import Attribute
from debias_cli.data.manifest import Manifest
from debias_cli.data.modality import Edit, Frame, Locate
from debias_cli.evaluation.results import Flip
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import Classifier
from debias_cli.models.inference import logits_of

SEARCHED = 4
"""The number of groups, for each question, in which an artefact is looked for."""
EDITING = "Editing examples"

T = TypeVar("T")
Once = Callable[[str, Any, Callable[[], Any]], Any]
"""Takes a trial's key, the type of its result, and a function that it calls if the key is new."""


@dataclass
class Editing:
    checkpoint: Checkpoint
    manifest: Manifest
    batch_size: int
    runtime: Runtime
    once: Once
    classes: Sequence[str]
    _known: dict[bytes, np.ndarray] = field(default_factory=dict)
    """The checkpoint's logits for each edited text. Lists share controls, and labels share all."""

    def pasting(self, evidence: Evidence) -> Trial | None:
        """Return the trial of pasting an artefact, if there is one and it flips answers."""
        key = fingerprint("pasting", _division(evidence.attribute))
        trial = self._run(key, Trial, lambda: self.editor(evidence).pasting(self.locate))
        return trial if trial and trial.p_value * SEARCHED <= LEVEL else None

    def edited(self, lead: Lead) -> Lead:
        """Return the lead with the trial of pasting an artefact, or else that of another edit."""
        evidence, kind = lead.evidence, lead.evidence.attribute.edit
        may_paste = kind in ("", ARTEFACT) and not evidence.attribute.is_exact
        trial = self.pasting(evidence) if may_paste else None
        if not (trial or evidence.attribute.is_topical) and kind not in (ARTEFACT, NO_EDIT):
            key = fingerprint("transfer", _identity(evidence.attribute))
            trial = self._run(key, Trial, lambda: self.editor(evidence).transfer())
        if not evidence.attribute.swaps or kind == NO_EDIT:
            return replace(lead, trial=trial)
        key = fingerprint("swaps", _identity(evidence.attribute), evidence.attribute.title)
        swaps = self._run(key, WordComparison, lambda: self.compared(evidence))
        return replace(lead, trial=trial, swaps=swaps)

    def compared(
        self, evidence: Evidence, rows: np.ndarray | None = None, other: Classifier | None = None
    ) -> WordComparison | None:
        """Test a list's words against each other, for the checkpoint or for an `other` model."""
        attribute, labels = evidence.attribute, self.manifest.labels
        if not (
            swapper := self.swapper(attribute, attribute.rows if rows is None else rows, other)
        ):
            return None
        classes = {int(n): self.classes[n] for n in np.unique(labels[attribute.rows])}
        found = swapper.compared(attribute.title, classes)
        return found if found and found.pairs else None

    def swapper(
        self, attribute: Attribute, rows: np.ndarray, other: Classifier | None = None
    ) -> Swapper | None:
        if not (swaps := self.manifest.modality.swaps(self.manifest, attribute, rows)):
            return None

        def logits(frames: Sequence[Frame], words: Sequence[str]) -> np.ndarray:
            inputs = [swaps.fill(frame, word) for frame in frames for word in words]
            found = self._logits(other, inputs) if other else self._own_logits(inputs)
            return found.reshape(len(frames), len(words), -1)

        return Swapper(swaps, self.manifest.task, logits)

    def swaps_shown(
        self, attribute: Attribute, rows: np.ndarray, pair: WordPair, label: str
    ) -> list[Flip]:
        """Show the texts in which swapping two words changes the checkpoint's answer."""
        swapper, manifest = self.swapper(attribute, rows), self.manifest
        assert swapper, "it measured the pair"
        inputs, number = (
            [*chain(*zip(*swapper.inputs(pair), strict=True))],
            self.classes.index(label),
        )
        answers = [self.classes[n] for n in self.predict(self._classifier, inputs, number)]
        shown = manifest.modality.preview_inputs(manifest, inputs)
        every = map(Flip, shown[::2], shown[1::2], answers[::2], answers[1::2])
        return [each for each in every if each.label != each.answer]

    def overruling(self, evidence: Evidence) -> Trial | None:
        key = fingerprint("overruling", _identity(evidence.attribute))
        return self._run(key, Trial, lambda: self.editor(evidence).overruling())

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
        logits = self._logits(classifier, inputs)
        return self.manifest.task.predict(logits, np.full(len(inputs), label))

    def _run(self, key: str, kind: type[T], trial: Callable[[], T | None]) -> T | None:
        def shown() -> T | None:
            self.runtime.progress(EDITING, 0, 1)
            found = trial()
            self.runtime.progress(EDITING, 1, 1)
            return found

        return cast(T | None, self.once(key, kind | None, shown))

    def _logits(self, classifier: Classifier, inputs: Sequence[Tensors]) -> np.ndarray:
        return logits_of(classifier, inputs, self.manifest.modality, self.batch_size, self.runtime)

    def _own_logits(self, inputs: Sequence[Tensors]) -> np.ndarray:
        if not (self.manifest.modality.reads_lists and inputs):
            return self._logits(self._classifier, inputs)
        keys = [first(each).numpy().tobytes() for each in inputs]
        if new := {k: each for k, each in zip(keys, inputs, strict=True) if k not in self._known}:
            found = self._logits(self._classifier, [*new.values()])
            self._known.update(zip(new, found, strict=True))
        return np.stack([self._known[key] for key in keys])

    def editor(self, evidence: Evidence) -> Editor:
        return Editor(evidence, self.manifest, self._own_logits)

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

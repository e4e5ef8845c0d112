"""Gathering the attributes of one sample, and testing those that go with a class."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, zip_longest

import numpy as np

from debias_cli.auditing import traits
from debias_cli.auditing.discovery import Discovery
from debias_cli.auditing.editing import SEARCHED, Editing
from debias_cli.auditing.encoding import Encoding
from debias_cli.auditing.evidence import ASSOCIATED, Evidence, Outcomes
from debias_cli.auditing.named import named_attribute
from debias_cli.auditing.ranking import ALIKE, Lead, Ranking, counted, rank
from debias_cli.auditing.refining import standard_scores
from debias_cli.auditing.reliance import centred
from debias_cli.auditing.trials import DECISIVE
from debias_cli.auditing.vocabulary import PLACES
from debias_cli.auditing.words import is_seen
from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.spelling import loosely
from debias_cli.data.attribute import Attribute
from debias_cli.data.sample import Sample
from debias_cli.groups.attributes import gives_class
from debias_cli.groups.columns import column_attribute
from debias_cli.models import onnx_file
from debias_cli.options.settings import COLUMN
from debias_cli.store.columns import column_cells, other_columns
from debias_cli.store.workspace import Workspace

FILLERS = {"a", "no", "not", "with", "without", "other", "none", "is", "has", "wearing"}
"""These words say nothing of what is in a picture, so they are ignored in a class's name."""
ARTEFACT = "unnamed artefact"
MOST_TERMS = 6
"""The number of the classes' own words that are tested, for each question."""
MOST_NAMES = 10
"""With more classes, taking out what their names describe would leave too little of an image."""


@dataclass
class Search:
    """The tests on one stored sample. Each costly step is done once, when it is first needed.

    A question is one label of a multi-label model. A single-label model has just one.
    """

    encoding: Encoding
    every_column: bool = False
    """Whether the table's other columns are attributes too."""
    skipped: dict[str, str] = field(default_factory=dict)
    """For each source of attributes that couldn't be used, the reason."""

    @property
    def workspace(self) -> Workspace:
        return self.encoding.workspace

    @cached_property
    def editing(self) -> Editing:
        return Editing(self.encoding)

    @cached_property
    def outcomes(self) -> Outcomes:
        workspace, unseen = self.workspace, self.workspace.unseen
        return Outcomes(
            labels=workspace.labels,
            correct=workspace.predictions.correct,
            margins=workspace.margins,
            training=~unseen,
            validating=unseen,
            subjects=workspace.subject_of_rows,
        )

    @cached_property
    def tried(self) -> list[Evidence]:
        """The evidence for every attribute and every group that was found, for each question."""
        named, found = [*self._columns(), *self._files()], []
        for question, rows in self.workspace.questions.items():
            read = self._in_words(question)
            own = [each for each in read if each.external or is_seen(each)]
            own += _of_question([*named, *self._terms(rows)], rows, question)
            if discovery := self._discoveries.get(question):
                own = discovery.groups(own, self._partitions(discovery), read)
            found += [Evidence(replace(each, question=question), self.outcomes) for each in own]
        return found

    @cached_property
    def restating(self) -> list[Evidence]:
        """The attributes that are only the class under another name."""
        return [each for each in self.tried if _restates_class(each, self.workspace.classes)]

    @cached_property
    def leads(self) -> list[Lead]:
        """The other attributes that are associated with the class, or that have an exact edit."""
        tied = [e for e in self.tried if e.association >= ASSOCIATED or e.attribute.is_exact]
        leads = []
        for question, discovery in self._discoveries.items():
            own = [e for e in tied if e.attribute.question == question and not self._is_class(e)]
            own.sort(key=lambda each: -each.margin.explained)
            searched = 0
            for evidence in own:
                is_apart = discovery.is_apart(evidence)
                lead = Lead(evidence, is_apart and not self._tells_class(evidence.attribute))
                if evidence.attribute.is_exact:
                    lead = self._edited(lead)
                if evidence.attribute.source == "terms":
                    lead = replace(lead, trial=self.editing.overruling(evidence))
                lead = traits.weighed(lead, self._edited)
                if searched < SEARCHED and not lead.is_apart and discovery.is_distinct(evidence):
                    lead, searched = self._as_artefact(lead), searched + 1
                leads.append(lead)
        return leads

    @cached_property
    def class_words(self) -> dict[int, list[str]]:
        return self.workspace.manifest.modality.class_words(self.workspace.manifest)

    def suspected(self, shortcuts: Sequence[str]) -> list[Lead]:
        """Return a lead for each --shortcut and question, whatever its tie to the class."""
        attributes = [named_attribute(self.encoding, entry) for entry in shortcuts]
        return [
            Lead(Evidence(each, self.outcomes), is_apart=True, is_suspected=True)
            for question, rows in self.workspace.questions.items()
            for each in _of_question(attributes, rows, question)
        ]

    def ranking(self, suspected: Sequence[Lead] = ()) -> Ranking:
        """Rank the user's suspicions together with the leads that they don't repeat."""
        taken = {_identity(each.evidence.attribute) for each in suspected}
        others = [each for each in self.leads if _identity(each.evidence.attribute) not in taken]
        found = rank(counted([*suspected, *others], self.encoding.looks), self._edited)
        return Ranking(*(sorted(map(self._named, leads), key=_is_unconfirmed) for leads in found))

    def shows_places(self) -> bool:
        """Return whether the pictures show things in places, taking it that they do if unknown."""
        encoding = self.encoding
        return not (encoding.identity and PLACES in encoding.words().absent(encoding.vocabulary))

    @cached_property
    def _discoveries(self) -> dict[str, Discovery]:
        encoding, workspace, found = self.encoding, self.workspace, {}
        rows, weights = encoding.sample
        is_opaque = workspace.folder.model.library == onnx_file.LIBRARY
        shallow = None if is_opaque else workspace.embedded("shallow", rows)
        views = workspace.manifest.modality.features(encoding.measured, shallow)
        strata = 2 * workspace.labels[rows] + workspace.unseen[rows]
        doubts = standard_scores(-workspace.margins[rows], strata, weights)
        for question, own in workspace.questions.items():
            if (kept := np.isin(rows, own)).any():
                found[question] = Discovery(
                    sample=Sample(rows[kept], weights[kept]),
                    labels=workspace.labels[rows[kept]],
                    embeddings=encoding.words(own).images if encoding.identity else None,
                    others=[view[kept] for view in views],
                    doubts=doubts[kept],
                    zero_shot=None if question else self._zero_shot(),
                )
        return found

    def _zero_shot(self) -> np.ndarray | None:
        """Return how well the name of each sampled class describes each sampled row, if known."""
        workspace, encoding = self.workspace, self.encoding
        labels = np.unique(workspace.labels[encoding.sample.rows])
        names = {str(n): [workspace.classes[n].replace("_", " ")] for n in labels}
        with suppress(DebiasError):  # there may be no encoder, or a stored run may have lost it
            return encoding.words().scores(names) if 1 < len(names) <= MOST_NAMES else None
        return None

    def _partitions(self, discovery: Discovery) -> list[np.ndarray]:
        """Divide the rows as the checkpoint does: by its clusters, by the probe on its early layer,
        and by whether it is surer of a row than of the average row of that class."""
        (rows, weights), labels = discovery.sample, discovery.labels
        signals = self.workspace.signals(rows)
        is_easy = centred(self.outcomes.margins[rows], labels, weights) > 0
        return [signals.clusters, signals.probe, np.where(is_easy, labels, -1)]

    def _in_words(self, question: str) -> list[Attribute]:
        modality = self.workspace.manifest.modality
        if not (self.encoding.identity or modality.is_measured_whole):
            has_words = modality.reads_words
            self.skipped["words"] = (
                "there is no encoder" if has_words else "the inputs aren't pictures"
            )
        if not (self.encoding.identity and question in self._discoveries):
            return []
        words = self.encoding.words(self.workspace.questions[question])
        return words.attributes(self.encoding.vocabulary)

    def _files(self) -> list[Attribute]:
        measured = self.encoding.file_attributes()
        if not (measured or self.workspace.manifest.modality.is_measured_whole):
            self.skipped["file"] = "a Dataset has no files"
        return measured

    def _terms(self, rows: np.ndarray) -> list[Attribute]:
        """Return an attribute for each of the words that are most tied to these rows' classes."""
        manifest, own = self.workspace.manifest, {*self.workspace.labels[rows].tolist()}
        ranked = zip_longest(*(words for label, words in self.class_words.items() if label in own))
        words = [*dict.fromkeys(filter(None, chain(*ranked)))][:MOST_TERMS]
        return manifest.modality.terms(words, manifest)

    def _tells_class(self, attribute: Attribute) -> bool:
        """Return whether it is a list of words that names a class, or that gives one away."""
        if attribute.words is None:
            return False
        labels = self.workspace.labels[attribute.rows]
        names = (self.workspace.classes[label].replace("_", " ") for label in np.unique(labels))
        is_named = any(re.search(attribute.pattern, name, re.IGNORECASE) for name in names)
        return is_named or gives_class(attribute.words, labels)

    def _columns(self) -> list[Attribute]:
        if not (self.every_column and (names := other_columns(self.workspace))):
            return []
        columns = [column_attribute(*pair) for pair in column_cells(self.workspace, names).items()]
        if many := [name for name, each in zip(names, columns, strict=True) if not each]:
            self.skipped["column"] = f"there are too many values in {listed(many)}"
        return [replace(e, shortcut=COLUMN + e.name) for e in columns if e and e.values]

    def _is_class(self, evidence: Evidence) -> bool:
        """Return whether it restates the class, or is a group that is like one that does."""
        return any(
            evidence is other
            or (evidence.attribute.source == "clusters" and evidence.similarity(other) >= ALIKE)
            for other in self.restating
        )

    def _as_artefact(self, lead: Lead) -> Lead:
        """Take a mark to be apart from the class if it is off centre, and flips most answers."""
        trial = self.editing.pasting(lead.evidence)
        if not trial or trial.flipped.mean() < DECISIVE:
            return lead
        attribute = lead.evidence.attribute
        if attribute.source != "words":
            values = ["without the artefact", "with the artefact"][:: 1 if trial.move.value else -1]
            attribute = replace(attribute, name=ARTEFACT, source="clusters", values=values)
        return Lead(Evidence(attribute, self.outcomes), is_apart=True, trial=trial)

    def _edited(self, lead: Lead) -> Lead:
        return replace(lead, trial=self.editing.trial(lead.evidence))

    def _named(self, lead: Lead) -> Lead:
        """Give an unnamed group the phrase that fits it, if there is one.

        A group that is best described by the name of a class may be just that class's hard rows.
        """
        attribute = lead.evidence.attribute
        if attribute.source == "clusters" and len(attribute.values) == 2 and self.encoding.identity:
            with suppress(DebiasError):  # a stored run may have lost its encoder
                words = self.encoding.words(self.workspace.questions[attribute.question])
                attribute = words.named(attribute, self.encoding.vocabulary)
            if attribute.name != lead.evidence.attribute.name:
                described = Evidence(
                    replace(attribute, phrases=["", attribute.name]), self.outcomes
                )
                is_class = _restates_class(described, self.workspace.classes)
                lead = replace(lead, is_apart=lead.is_apart and not is_class)
        return replace(lead, evidence=Evidence(attribute, self.outcomes))


def _of_question(attributes: list[Attribute], rows: np.ndarray, question: str) -> list[Attribute]:
    """Restrict the attributes to a question's rows, leaving out the question's own column."""
    others = (each for each in attributes if (each.source, each.name) != ("column", question))
    return [part for each in others if len((part := each.among(rows, question)).rows)]


def _is_unconfirmed(lead: Lead) -> bool:
    return not lead.is_confirmed


def _identity(attribute: Attribute) -> tuple[str, str]:
    return attribute.source, loosely(attribute.name)


def _restates_class(evidence: Evidence, classes: list[str]) -> bool:
    """Return whether the attribute is only the class under another name.

    That holds for a column or a folder from which the class follows, in the validation rows as well
    as in training, and for words whose phrases name a class.
    """
    attribute = evidence.attribute
    if attribute.source == "column" or attribute.name == "folder":
        table = evidence.training + evidence.sizes
        return bool(((table > 0).sum(axis=0) <= 1).all())
    sides = [_words(phrases) for phrases in attribute.phrases]
    names = [
        _words(name) - FILLERS for name in ([attribute.question] if attribute.question else classes)
    ]
    return any(0 < sum(name <= side for side in sides) < len(sides) for name in names)


def _words(text: str) -> set[str]:
    return {*re.findall(r"[^\W_]+", text.casefold())}

"""Gathering the attributes of one sample, and testing those that go with a class.

A question is one label of a multi-label model. A single-label model has just one.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest

import numpy as np

from debias_cli.auditing import sources, traits
from debias_cli.auditing.discovery import Discovery
from debias_cli.auditing.editing import SEARCHED, Editing
from debias_cli.auditing.encoding import Encoding
from debias_cli.auditing.evidence import Evidence, Outcomes
from debias_cli.auditing.ranking import ALIKE, Lead
from debias_cli.auditing.refining import standard_scores
from debias_cli.auditing.reliance import centred
from debias_cli.auditing.trials import DECISIVE
from debias_cli.auditing.words import is_seen
from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.settings import COLUMN
from debias_cli.base.spelling import bare
from debias_cli.data.attribute import Attribute
from debias_cli.data.groups.attributes import gives_class
from debias_cli.data.groups.columns import column_attribute
from debias_cli.data.groups.signals import Signals
from debias_cli.data.rows import Rows
from debias_cli.data.sample import Sample
from debias_cli.evaluation.columns import column_cells, other_columns

FILLERS = {"a", "no", "not", "with", "without", "other", "none", "is", "has", "wearing"}
"""These words say nothing of what is in a picture, so they are ignored in a class's name."""
ARTEFACT = "unnamed artefact"
MOST_TERMS = 6
"""The number of the classes' own words that are tested, for each question."""
MOST_NAMES = 10
"""With more classes, taking out what their names describe would leave too little of an image."""


@dataclass(frozen=True)
class Search:
    """What was found in one sample. It is stored, so that no later command searches again."""

    outcomes: Outcomes
    leads: list[Lead]
    """The attributes that are associated with the class, or that have an exact edit."""
    checked: list[tuple[str, str]]
    """The source and the name of every attribute that was tried, for each question."""
    restating: list[str]
    """The titles of the attributes that are only the class under another name."""
    quotes: list[str]
    class_words: dict[int, list[str]]
    skipped: dict[str, str]
    """For each source of attributes that couldn't be used, the reason."""
    doubted: list[np.ndarray]
    """Lists of rows, each with the likeliest to break a shortcut first."""


def search(encoding: Encoding, signals: Signals, editing: Editing) -> Search:
    """Search the sample for shortcuts, without reading any of the table's other columns."""
    searcher = _Searcher(encoding, signals, editing)
    tried = searcher.tried()
    restating = [each for each in tried if restates_class(each, encoding.rows.classes)]
    return Search(
        outcomes=searcher.outcomes,
        leads=searcher.leads([each for each in tried if not _is_class(each, restating)]),
        checked=[(each.attribute.source, each.attribute.name) for each in tried],
        restating=[each.attribute.title for each in restating],
        quotes=[each.attribute.quote for each in tried if each.attribute.quote],
        class_words=searcher.class_words,
        skipped=searcher.skipped(),
        doubted=searcher.doubted(),
    )


def with_columns(found: Search, rows: Rows) -> Search:
    """Add each of the table's other columns to a search, as a possible shortcut."""
    if not (names := other_columns(rows)):
        return found
    columns = [column_attribute(*pair) for pair in column_cells(rows, names).items()]
    many = [name for name, each in zip(names, columns, strict=True) if not each]
    skipped = {"column": f"there are too many values in {listed(many)}"} if many else {}
    usable = [replace(e, shortcut=COLUMN + e.name) for e in columns if e and e.values]
    tried = [Evidence(each, found.outcomes) for each in by_question(usable, rows)]
    restating = [each for each in tried if restates_class(each, rows.classes)]
    added = [Lead(each, is_apart=True) for each in tried if each.is_tied]
    return replace(
        found,
        leads=[each for each in (*added, *found.leads) if not _is_class(each.evidence, restating)],
        checked=[*found.checked, *(("column", each.attribute.name) for each in tried)],
        restating=[*(each.attribute.title for each in restating), *found.restating],
        skipped=skipped | found.skipped,
    )


@dataclass
class _Searcher:
    encoding: Encoding
    signals: Signals
    editing: Editing

    @property
    def rows(self) -> Rows:
        return self.encoding.rows

    @cached_property
    def outcomes(self) -> Outcomes:
        rows, outputs = self.rows, self.encoding.outputs
        return Outcomes(
            labels=rows.labels,
            correct=outputs.correct,
            margins=outputs.margins,
            training=~rows.validating,
            validating=rows.unseen,
            subjects=rows.subject_of_rows,
            learned_elsewhere=rows.data.unseen,
        )

    @cached_property
    def class_words(self) -> dict[int, list[str]]:
        return self.rows.manifest.modality.class_words(self.rows.manifest)

    def tried(self) -> list[Evidence]:
        """Return the evidence for every attribute and every group, for each question."""
        found = []
        for question, own in self.rows.questions.items():
            read = self._in_words(question)
            named = [each for each in read if each.external or is_seen(each)]
            named += _of_question([*self._of_files, *self._terms(own)], own, question)
            if discovery := self._discoveries.get(question):
                named = discovery.groups(named, self._partitions(discovery), read)
            found += [Evidence(replace(each, question=question), self.outcomes) for each in named]
        return found

    def leads(self, tried: Sequence[Evidence]) -> list[Lead]:
        tied = [each for each in tried if each.is_tied or each.attribute.is_exact]
        leads = []
        for question, discovery in self._discoveries.items():
            own = [each for each in tied if each.attribute.question == question]
            own.sort(key=lambda each: -each.margin.explained)
            searched, division = 0, sources.separating(own)[:1]
            for evidence in own:
                if any(evidence is each for each in division):
                    source = Evidence(replace(evidence.attribute, is_source=True), self.outcomes)
                    leads.append(self.editing.edited(Lead(source, is_apart=True)))
                    continue
                is_apart = discovery.is_apart(evidence)
                lead = Lead(evidence, is_apart and not self._tells_class(evidence.attribute))
                if evidence.attribute.is_exact:
                    lead = self.editing.edited(lead)
                if evidence.attribute.source == "terms":
                    lead = replace(lead, trial=self.editing.overruling(evidence))
                lead = traits.weighed(lead, self.editing.edited)
                if searched < SEARCHED and not lead.is_apart and discovery.is_distinct(evidence):
                    lead, searched = self._as_artefact(lead), searched + 1
                leads.append(lead)
        return leads

    def doubted(self) -> list[np.ndarray]:
        return [rows for each in self._discoveries.values() for rows in each.doubted()]

    def skipped(self) -> dict[str, str]:
        modality, found = self.rows.manifest.modality, {}
        if not (self._of_files or modality.is_measured_whole):
            found["file"] = "a Dataset has no files"
        if not (self.encoding.identity or modality.is_measured_whole):
            has_words = modality.reads_words
            found["words"] = "there is no encoder" if has_words else "the inputs aren't pictures"
        return found

    @cached_property
    def _discoveries(self) -> dict[str, Discovery]:
        encoding, rows, outputs, found = self.encoding, self.rows, self.encoding.outputs, {}
        sampled, weights = encoding.sample
        is_opaque = self.editing.checkpoint.is_opaque
        shallow = None if is_opaque else outputs.embedded("shallow", sampled)
        views = rows.manifest.modality.features(encoding.measured, shallow)
        strata = 2 * rows.labels[sampled] + rows.validating[sampled]
        doubts = standard_scores(-outputs.margins[sampled], strata, weights)
        for question, own in rows.questions.items():
            if (kept := np.isin(sampled, own)).any():
                found[question] = Discovery(
                    sample=Sample(sampled[kept], weights[kept]),
                    labels=rows.labels[sampled[kept]],
                    embeddings=encoding.words(own).images if encoding.identity else None,
                    others=[view[kept] for view in views],
                    doubts=doubts[kept],
                    zero_shot=None if question else self._zero_shot(),
                )
        return found

    def _zero_shot(self) -> np.ndarray | None:
        """Return how well the name of each sampled class describes each sampled row, if known."""
        labels = np.unique(self.rows.labels[self.encoding.sample.rows])
        names = {str(n): [self.rows.classes[n].replace("_", " ")] for n in labels}
        with suppress(DebiasError):  # there may be no encoder, or a stored run may have lost it
            return self.encoding.words().scores(names) if 1 < len(names) <= MOST_NAMES else None
        return None

    def _partitions(self, discovery: Discovery) -> list[np.ndarray]:
        """Divide the rows as the checkpoint does: by its clusters, by the probe on its early layer,
        and by whether it is surer of a row than of the average row of that class."""
        (sampled, weights), labels = discovery.sample, discovery.labels
        signals = self.signals.where(sampled)
        is_easy = centred(self.outcomes.margins[sampled], labels, weights) > 0
        return [signals.clusters, signals.probe, np.where(is_easy, labels, -1)]

    def _in_words(self, question: str) -> list[Attribute]:
        if not (self.encoding.identity and question in self._discoveries):
            return []
        words = self.encoding.words(self.rows.questions[question])
        return words.attributes(self.encoding.vocabulary)

    @cached_property
    def _of_files(self) -> list[Attribute]:
        """The attributes that were measured in the sample's files."""
        encoding, manifest = self.encoding, self.rows.manifest
        lists = encoding.vocabulary.lists
        return manifest.modality.attributes(encoding.measured, encoding.sample, manifest, lists)

    def _terms(self, among: np.ndarray) -> list[Attribute]:
        """Return an attribute for each of the words that are most tied to these rows' classes."""
        manifest, own = self.rows.manifest, {*self.rows.labels[among].tolist()}
        ranked = zip_longest(*(words for label, words in self.class_words.items() if label in own))
        words = [*dict.fromkeys(filter(None, chain(*ranked)))][:MOST_TERMS]
        return manifest.modality.terms(words, manifest)

    def _tells_class(self, attribute: Attribute) -> bool:
        """Return whether it is a list of words that names a class, or that gives one away."""
        if attribute.words is None:
            return False
        labels = self.rows.labels[attribute.rows]
        names = (self.rows.classes[label].replace("_", " ") for label in np.unique(labels))
        is_named = any(re.search(attribute.pattern, name, re.IGNORECASE) for name in names)
        return is_named or gives_class(attribute.words, labels)

    def _as_artefact(self, lead: Lead) -> Lead:
        """Take a mark to be apart from the class if it is off centre, and flips most answers."""
        trial = self.editing.pasting(lead.evidence)
        if not trial or trial.flipped.mean() < DECISIVE:
            return lead
        attribute = lead.evidence.attribute
        if attribute.certainty is None and attribute.source != "words":
            attribute = replace(attribute, certainty=np.ones(len(attribute.rows)))
        if attribute.source != "words":
            values = ["without the artefact", "with the artefact"][:: 1 if trial.move.value else -1]
            attribute = replace(attribute, name=ARTEFACT, source="clusters", values=values)
        return Lead(Evidence(attribute, self.outcomes), is_apart=True, trial=trial)


def by_question(attributes: list[Attribute], rows: Rows) -> list[Attribute]:
    """Return each attribute once for each question, restricted to that question's rows."""
    parts = (_of_question(attributes, own, question) for question, own in rows.questions.items())
    return [*chain(*parts)]


def _of_question(attributes: list[Attribute], rows: np.ndarray, question: str) -> list[Attribute]:
    """Restrict the attributes to a question's rows, leaving out the question's own column."""
    others = (each for each in attributes if (each.source, each.name) != ("column", question))
    return [part for each in others if len((part := each.among(rows, question)).rows)]


def _is_class(evidence: Evidence, restating: Sequence[Evidence]) -> bool:
    """Return whether it restates the class, or is a group that is like one that does."""
    return any(
        evidence is other
        or (evidence.attribute.source == "clusters" and evidence.similarity(other) >= ALIKE)
        for other in restating
    )


def restates_class(evidence: Evidence, classes: list[str]) -> bool:
    """Return whether the attribute is only the class under another name.

    That holds for a column from which the class follows, in the validation rows as well as in
    training, and for words whose phrases name a class. It holds for such folders too if each is
    numbered or is named like its class. Folders with other names may be the classes' sources.
    """
    attribute = evidence.attribute
    if attribute.source == "column" or attribute.name == "folder":
        table = evidence.training + evidence.sizes
        pairs = zip(attribute.values, table.argmax(axis=0), strict=True)
        are_named = all(_names_class(value, classes[label]) for value, label in pairs)
        follows = bool(((table > 0).sum(axis=0) <= 1).all())
        return follows and (attribute.source == "column" or are_named)
    sides = [_words(phrases) for phrases in attribute.phrases]
    names = [
        _words(name) - FILLERS for name in ([attribute.question] if attribute.question else classes)
    ]
    return any(0 < sum(name <= side for side in sides) < len(sides) for name in names)


def _names_class(folder: str, label: str) -> bool:
    name, label = bare(folder.rpartition("/")[2]), bare(label)
    is_numbered = re.fullmatch(r"(class|folder|[a-z])?\d+", name)
    return bool(is_numbered or (name and (name in label or label in name)))


def _words(text: str) -> set[str]:
    return {*re.findall(r"[^\W_]+", text.casefold())}

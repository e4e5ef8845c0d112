"""The audit stage: find the attributes that go with a class and move the model's accuracy."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from debias_cli.auditing import gate
from debias_cli.auditing.encoding import Encoding
from debias_cli.auditing.evidence import Evidence, Outcomes, rare_gap, sample_worth
from debias_cli.auditing.findings import Audit, Change, Finding
from debias_cli.auditing.named import named_attribute
from debias_cli.auditing.ranking import ASSOCIATED, LEAST_GAP, UNNAMED, rank
from debias_cli.auditing.sampling import encode
from debias_cli.base.errors import listed
from debias_cli.base.files import shareable
from debias_cli.base.runtime import Progress, Runtime
from debias_cli.base.spelling import loosely
from debias_cli.data.attribute import Attribute
from debias_cli.data.from_dataset import DatasetInputs
from debias_cli.data.manifest import TRAIN, VAL
from debias_cli.data.screening import copies
from debias_cli.groups.clusters import cluster_attribute
from debias_cli.groups.columns import column_attribute
from debias_cli.groups.probe import probe_attribute
from debias_cli.models import onnx_file
from debias_cli.options.settings import COLUMN, Settings
from debias_cli.store.columns import column_cells, other_columns
from debias_cli.store.workspace import Workspace

WIDENED = 0.1
"""How much wider a gap must be after a repair, to be reported as having grown."""
FILLERS = {"a", "no", "not", "with", "without", "other", "none", "is", "has", "wearing"}
"""These words say nothing of what is in a picture, so they are ignored in a class's name."""


class Audited(NamedTuple):
    audit: Audit
    evidence: list[Evidence]
    """The evidence for each of the audit's findings, in the same order."""
    tried: list[Evidence]
    """The evidence for every attribute, except the user's own and those that restate the class."""


def audit(
    workspace: Workspace,
    asked: Settings,
    runtime: Runtime,
    every_column: bool,
    max_gap: float | None = None,
) -> Audited:
    """Audit the checkpoint. Without `every_column`, only columns that --shortcut names are read."""
    encoding = encode(workspace, asked, runtime)
    return findings(encoding, asked.shortcut, every_column, max_gap)


def findings(
    encoding: Encoding, shortcuts: list[str], every_column: bool, max_gap: float | None = None
) -> Audited:
    """Test every attribute on the stored sample, and rank those that stand out.

    A `max_gap` adds a gate, and makes the audit look for gaps of that size too.
    """
    workspace, labels = encoding.workspace, encoding.workspace.labels
    validating = (workspace.samples["split"] == VAL).to_numpy() & (
        not workspace.folder.data.held_out
    )
    outcomes = Outcomes(
        labels, workspace.predictions.correct, ~validating, validating, workspace.subject_of_rows
    )
    suspected = [named_attribute(encoding, entry) for entry in shortcuts]
    others, skipped = _attributes(encoding, ~validating, every_column)
    taken = {(each.source, loosely(each.name)) for each in suspected}
    others = [each for each in others if (each.source, loosely(each.name)) not in taken]
    evidence = _evidence(workspace, others, outcomes)
    restating = [each for each in evidence if _restates_class(each, workspace.classes)]
    tried = [each for each in evidence if all(each is not other for other in restating)]
    own = _evidence(workspace, suspected, outcomes)
    mild_gap = LEAST_GAP if max_gap is None else min(LEAST_GAP, max_gap / 2)
    ranking = rank(tried, own, workspace.classes, restating, mild_gap)
    worth = sample_worth(encoding.sample.rows, outcomes, len(workspace.questions))
    smallest = rare_gap(worth, outcomes, ranking.tests)
    smallest = max(smallest, mild_gap + smallest / 2)  # it must also exceed `mild_gap`
    checked = dict.fromkeys((each.source, each.name) for each in (*others, *suspected))
    found = Audit(
        findings=[finding for _, finding in ranking.found],
        cleared=ranking.cleared,
        checked=dict(Counter(source for source, _ in checked)),
        skipped=skipped,
        restating=[each.attribute.title for each in restating],
        training_samples=workspace.image_count(np.flatnonzero(~validating)),
        validation_samples=workspace.image_count(np.flatnonzero(validating)),
        smallest_gap=smallest if smallest < 1 else None,
        encoder=encoding.identity and {k: shareable(v) for k, v in encoding.identity.items()},
    )
    if max_gap is not None:
        tied = [
            e for e in tried if e.association >= ASSOCIATED and e.attribute.source not in UNNAMED
        ]
        reach = _reach(encoding, outcomes, [*own, *tied], ranking.tests)
        found = replace(found, max_gap=max_gap, gates=[gate.judge(found, max_gap, reach)])
    return Audited(found, [each for each, _ in ranking.found], tried)


def _reach(encoding: Encoding, outcomes: Outcomes, tied: list[Evidence], tests: int) -> gate.Reach:
    workspace = encoding.workspace
    leaked = outcomes.validating & _seen_in_training(workspace, encoding.runtime.progress)
    unseen = replace(outcomes, validating=outcomes.validating & ~leaked)
    return gate.Reach(
        unseen=unseen,
        tied=[
            Evidence(each.attribute, unseen) for each in sorted(tied, key=lambda e: -e.association)
        ],
        sampled=encoding.sample.rows,
        classes=workspace.classes,
        task=workspace.task,
        tests=tests,
        has_leaks=bool(leaked.any()),
        missing_encoder=encoding.missing,
    )


def _seen_in_training(workspace: Workspace, progress: Progress) -> np.ndarray:
    """Return whether each row's image or subject is among the training rows."""
    splits, inputs = workspace.samples["split"], workspace.manifest.inputs
    training, subjects = (splits == TRAIN).to_numpy(), workspace.subject_of_rows
    seen = np.isin(subjects, subjects[training])
    if isinstance(inputs, DatasetInputs):
        seen |= np.isin(inputs.copies, np.array(inputs.copies)[training])
    elif (files := workspace.manifest.files) and workspace.folder.data.leaks:
        for same in copies(files, progress, splits.tolist()):
            seen[same] |= training[same].any()
    return seen


def _evidence(
    workspace: Workspace, attributes: list[Attribute], outcomes: Outcomes
) -> list[Evidence]:
    """Test each attribute against each question, skipping a question's own column.

    A question is one label of a multi-label model. A single-label model has just one.
    """
    parts = (
        each.among(rows, question)
        for question, rows in workspace.questions.items()
        for each in attributes
        if each.question in ("", question) and (each.source, each.name) != ("column", question)
    )
    return [Evidence(each, outcomes) for each in parts if len(each.rows)]


def changes(
    audited: Audited, rows: np.ndarray, before: np.ndarray, after: np.ndarray
) -> list[Change]:
    """Return what a repair did to each finding.

    `before` and `after` say which of the validation `rows` the checkpoint and the repair get right.
    """
    return [
        _change(
            finding, evidence.of_model(rows, before), evidence.of_model(rows, after), evidence.pair
        )
        for finding, evidence in zip(audited.audit.findings, audited.evidence, strict=True)
    ]


def grown(
    audited: Audited, rows: np.ndarray, correct: np.ndarray, classes: list[str]
) -> list[Change]:
    """Return the named attributes that weren't findings, but have a confirmed and wider gap in the
    repair. `correct` says which of the validation `rows` the repair gets right."""
    known = {
        (each.attribute.question, name)
        for each, finding in zip(audited.evidence, audited.audit.findings, strict=True)
        for name in (each.attribute.name, *finding.similar)
    }
    before = {
        id(e.attribute): e
        for e in audited.tried
        if (e.attribute.question, e.attribute.name) not in known
    }
    named = [each for each in before.values() if each.attribute.source not in UNNAMED]
    if not named:
        return []
    outcomes = named[0].outcomes.of_model(rows, correct)
    after = [Evidence(each.attribute, outcomes) for each in named]
    found = [
        _change(finding, before[id(evidence.attribute)], evidence, evidence.pair)
        for evidence, finding in rank(after, [], classes).found
        if finding.confirmed
    ]
    return [
        each
        for each in found
        if each.before and each.after and np.diff(each.after) - np.diff(each.before) >= WIDENED
    ]


def _change(
    finding: Finding, before: Evidence, after: Evidence, pair: tuple[int, int, int] | None
) -> Change:
    worse, better = finding.compared
    was, now = (
        pair and tuple(each.accuracy[pair[0], list(pair[1:])].tolist()) for each in (before, after)
    )
    named = finding.name, finding.source, finding.values, worse.label, worse.value, better.value
    return Change(*named, was, now, finding.confirmed, finding.personal)


def _attributes(
    encoding: Encoding, training: np.ndarray, every_column: bool
) -> tuple[list[Attribute], dict[str, str]]:
    """Return the attributes of every usable source, and why each other source was skipped."""
    workspace, attributes, skipped = encoding.workspace, [], {}
    if encoding.identity:
        for question, rows in workspace.questions.items():
            in_words = encoding.words(rows).attributes(encoding.vocabulary)
            attributes += [replace(each, question=question) for each in in_words]
    else:
        skipped["words"] = (
            "there is no encoder"
            if workspace.manifest.modality.reads_words
            else "the inputs aren't pictures"
        )
    if measured := encoding.file_attributes():
        attributes += measured
    else:
        skipped["file"] = "a Dataset has no files"
    if every_column and (names := other_columns(workspace)):
        columns = [column_attribute(*pair) for pair in column_cells(workspace, names).items()]
        if many := [name for name, each in zip(names, columns, strict=True) if not each]:
            skipped["column"] = f"there are too many values in {listed(many)}"
        attributes += [
            replace(each, shortcut=COLUMN + each.name) for each in columns if each and each.values
        ]
    if workspace.folder.model.library == onnx_file.LIBRARY:
        return attributes, skipped | dict.fromkeys(UNNAMED, "an ONNX file shows no features")
    signals, classes = workspace.signals(np.arange(len(training))), workspace.classes
    return [
        *attributes,
        probe_attribute(signals, classes),
        cluster_attribute(signals, training, classes),
    ], skipped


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

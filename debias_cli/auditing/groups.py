"""The groups stage: from the audit's findings to the groups that train and score a repair."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logit

from debias_cli.auditing.encoding import Encoding
from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.named import spread_out
from debias_cli.auditing.ranking import ASSOCIATED, STRONGLY_ASSOCIATED, UNNAMED, similarity
from debias_cli.auditing.sampling import encode
from debias_cli.auditing.search import Audited, findings
from debias_cli.base import files
from debias_cli.base.runtime import Runtime, random_stream
from debias_cli.data.attribute import Attribute
from debias_cli.data.manifest import TRAIN
from debias_cli.groups import bias_model
from debias_cli.groups.probe import Folds
from debias_cli.options.loading import as_listed
from debias_cli.options.settings import Settings
from debias_cli.store.fingerprints import fingerprint
from debias_cli.store.folder import AUDIT_STAGE, GROUPS_STAGE
from debias_cli.store.names import GROUPS, VOCABULARY
from debias_cli.store.record import Result
from debias_cli.store.workspace import Workspace

APART = 0.15
"""Two findings whose `similarity` is below this are separate shortcuts."""
ALIKE = 0.35
"""An attribute that is associated with the class and this similar to a finding also measures it."""
MOST_SHORTCUTS = 3
MOST_MEASURES = 5
SUREST = 0.999
"""The cap on the probe's confidence, which keeps its log-odds finite."""


def find_groups(workspace: Workspace, asked: Settings, runtime: Runtime) -> Encoding:
    """Audit the checkpoint, and store the groups that the findings give, unless that is done.

    The audit reads no column of the table, and none of the user's --shortcut options.
    """
    folder, encoding = workspace.folder, encode(workspace, asked, runtime)
    words = folder.file(VOCABULARY)
    made_from = folder.entry(AUDIT_STAGE).fingerprint, encoding.identity
    inputs = fingerprint(*made_from, words.exists() and files.checksum(words))
    if folder.is_current(plan := folder.plan(GROUPS_STAGE, Settings(), inputs=inputs)):
        return encoding
    audited, contents = findings(encoding, [], every_column=False), {}
    by_question = {question: _shortcuts(audited, question) for question in workspace.questions}
    if shortcuts := [each for found in by_question.values() for each in found]:
        contents[GROUPS] = files.as_csv(_bias_model(encoding, by_question, plan.settings.seed))
    files.remove(folder.file(GROUPS))
    result = Result(
        shortcuts=[each.attribute.title for each, *_ in shortcuts]
        or [each.name for each in audited.audit.findings[:1]],
        probed=not shortcuts or any(e.attribute.source == "probe" for s in shortcuts for e in s),
    )
    folder.publish(plan, contents, result)
    return encoding


def _bias_model(
    encoding: Encoding, shortcuts: Mapping[str, list[list[Evidence]]], seed: int
) -> pd.DataFrame:
    """Return the bias model's predictions for every row, fitted on each question's shortcuts.

    A question is one label of a multi-label model. A single-label model has just one.
    """
    workspace, tables = encoding.workspace, []
    labels, rng = workspace.labels, random_stream(seed, "bias model")
    sample = Folds.of(labels, workspace.rows(TRAIN), rng).sample
    for question, rows in workspace.questions.items():
        features = [
            _features(encoding, [e.attribute for e in s])[rows] for s in shortcuts[question]
        ]
        if features:
            table = bias_model.fitted(features, labels[rows], np.flatnonzero(np.isin(rows, sample)))
        else:
            table = bias_model.neutral(labels[rows])
        tables.append(table.set_axis(rows))
    return pd.concat(tables).sort_index()


def _shortcuts(audited: Audited, question: str) -> list[list[Evidence]]:
    """Return a list for each shortcut: its finding, then the attributes that seem to measure it.

    The probe is among those where it sees the shortcut, and is left out where it sees the class.
    """
    every = zip(audited.evidence, audited.audit.findings, strict=True)
    own = [(each, finding) for each, finding in every if each.attribute.question == question]
    merged = {name for _, finding in own for name in finding.similar}
    tried = [each for each in audited.tried if each.attribute.question == question]
    tied = [e for e in tried if e.association >= ASSOCIATED and e.attribute.source != "clusters"]
    tied.sort(key=lambda each: -each.association)
    strong = [
        e for e in tied if e.attribute.name in merged and e.association >= STRONGLY_ASSOCIATED
    ]
    found: list[list[Evidence]] = []
    leading = [
        e for e in (*(each for each, _ in own), *strong) if e.attribute.source not in UNNAMED
    ]
    for each in leading:
        is_new = all(similarity(each, first) < APART for first, *_ in found)
        if is_new and len(found) < MOST_SHORTCUTS:
            found.append([each])
    for each in tied if found else ():
        nearest = max(found, key=lambda measures: similarity(each, measures[0]))
        is_finding = any(each.attribute is other.attribute for other in leading)
        if each.attribute is not nearest[0].attribute and (
            is_finding or similarity(each, nearest[0]) >= ALIKE
        ):
            nearest.append(each)
    return [measures[:MOST_MEASURES] for measures in found]


def _features(encoding: Encoding, attributes: list[Attribute]) -> sparse.csr_array:
    """Return every row's features: encoder scores, file properties and the probe's log-odds."""
    workspace = encoding.workspace
    sampled = [_scores(encoding, each) for each in attributes if each.source != "probe"]
    parts = [spread_out(workspace, encoding.sample.rows, np.hstack(sampled))]
    if len(sampled) < len(attributes):
        signals = workspace.signals(np.arange(len(parts[0])))
        others = workspace.task.choices(np.arange(len(workspace.classes))) - 1
        odds = logit(signals.confidence.clip(max=SUREST)) + np.log(others)
        parts.append(sparse.csr_array((odds, (signals.rows, signals.probe))))
    return sparse.hstack([*map(sparse.csr_array, parts)], format="csr")


def _scores(encoding: Encoding, attribute: Attribute) -> np.ndarray:
    """Return the sample's encoder scores, or else one-hot codes, with a column for each value."""
    if attribute.source == "words":
        entry = encoding.vocabulary.entry_of(as_listed(str(attribute.shortcut)))
        return encoding.words().scores(entry.phrases)
    every = encoding.file_attributes()
    (whole,) = (each for each in every if each.name == attribute.name)
    return 1.0 * (whole.codes[:, None] == np.arange(len(whole.values)))

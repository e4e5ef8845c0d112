"""Going from the audit's findings to the groups that train and score a repair."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from debias_cli.auditing.evidence import ASSOCIATED, Evidence
from debias_cli.auditing.named import everywhere, spread_out
from debias_cli.auditing.ranking import LEADING, SAME_SHORTCUT
from debias_cli.auditing.reader import Reading
from debias_cli.auditing.verdict import Audited
from debias_cli.base.errors import listed
from debias_cli.base.runtime import random_stream
from debias_cli.data.attribute import Attribute
from debias_cli.data.groups import bias_model
from debias_cli.data.groups.groups import Groups
from debias_cli.data.groups.probe import Folds
from debias_cli.data.groups.registry import INFERRED, groups_from
from debias_cli.data.groups.signals import Signals
from debias_cli.data.manifest import TRAIN
from debias_cli.data.rows import Rows
from debias_cli.models.outputs import Outputs

RULES = 8
"""The version of the audit's rules. Whatever was stored under another is found again."""
EVEN, CLEARLY = 0.5, 0.35
"""A row breaks a shortcut if that gives its class less than an even chance. A list of words must
speak clearly against the class, since most texts have no word of it that says anything."""
THINNED = 0.25
"""The share of the rows that break a shortcut which are kept, if the data itself lacks that."""
STEEPNESS = 10
"""The slope of the logistic function that turns a position between two groups into membership."""


def bias_table(audited: Audited, seed: int) -> tuple[list[str], pd.DataFrame | None]:
    """Return the titles of the confirmed shortcuts, and what they alone predict for every row."""
    encoding = audited.auditor.encoding
    by_question = {question: _shortcuts(audited, question) for question in encoding.rows.questions}
    titles = [each.attribute.title for found in by_question.values() for each, *_ in found]
    swapped = (e for e in audited.findings if e.is_confirmed and e.is_only_swapped)
    titles += [each.evidence.attribute.title for each in swapped if not each.is_accepted]
    return titles, _bias_model(encoding.outputs, by_question, seed) if titles else None


def undecided(audited: Audited) -> list[Attribute]:
    """Return the confirmed shortcuts on which no review has decided, for every row of each."""
    outputs, found = audited.auditor.encoding.outputs, []
    for question in outputs.rows.questions:
        for first, *_ in _shortcuts(audited, question):
            found.append(everywhere(outputs, Reading(first.attribute)))
    return found


def inferred_groups(
    rows: Rows, signals: Signals, shortcuts: list[str], table: pd.DataFrame | None, named: bool
) -> Groups:
    """Return every row's group: by the `bias_table` if there is one, or else by the probe."""
    labels, train = rows.labels, rows.of(TRAIN)
    if table is None:
        every = groups_from(INFERRED, signals)
    else:
        description = (
            f"each class's rows that follow the audit's findings ({listed(shortcuts)}), and those "
            "that break one"
        )
        every = bias_model.from_bias_model(table, labels, description, named)
    wrong = pd.Series(every.bias_prediction()[0] != labels)[train]
    error = wrong.groupby(labels[train]).mean().mean()
    return replace(every, error=float(error), task=rows.task)


def _shortcuts(audited: Audited, question: str) -> list[list[Evidence]]:
    """Return, for each confirmed shortcut, the findings that measure it.

    After the first, one that hardly goes with the class is left to its edit. Its groups would only
    leave a handful of rows that follow every shortcut, to be drawn as often as all the rest.
    The few rows that a clear probe has marked are never diluted with those of a rougher finding.
    Lists of words come first, because an inserted word never reads as a real use of it does. One
    whose words only differ from each other divides no rows, and is left to its swaps.
    """
    found: list[list[Evidence]] = []
    strongest = sorted(audited.findings, key=lambda lead: lead.order)
    strongest = [each for each in strongest if not (each.is_accepted or each.is_only_swapped)]
    confirmed = [each.evidence for each in strongest if each.is_confirmed]
    confirmed = [each for each in confirmed if each.attribute.question == question]
    probed = [each for each in confirmed if each.attribute.is_clear]
    if probed or _has_accepted_probe(audited, question):
        return [[each] for each in probed[:LEADING]]
    for each in sorted(confirmed, key=_commonest_list_first):
        if not (found and each.association < ASSOCIATED):
            alike = (some for some in found if each.similarity(some[0]) >= SAME_SHORTCUT)
            if measures := next(alike, None):
                measures.append(each)
            else:
                found.append([each])
    return found[:LEADING]


def _has_accepted_probe(audited: Audited, question: str) -> bool:
    """Return whether a shortcut that a review accepts has taken the place of a clear probe."""
    return any(
        entry.is_accepted
        for lead in audited.auditor.search.leads
        if lead.evidence.attribute.is_clear and lead.evidence.attribute.question == question
        for entry in audited.auditor.decisions_on(lead)
    )


def _commonest_list_first(evidence: Evidence) -> tuple[bool, int]:
    """A sort key. A list may be potent and yet in hardly any text, and then it divides no rows."""
    is_list = evidence.attribute.words is not None
    return not is_list, -int(evidence.attribute.codes.sum()) * is_list


def _bias_model(
    outputs: Outputs, shortcuts: Mapping[str, list[list[Evidence]]], seed: int
) -> pd.DataFrame:
    """Return the bias model's predictions for every row, fitted on each question's shortcuts.

    A question is one label of a multi-label model. A single-label model has just one.
    """
    labels, rng, tables = outputs.rows.labels, random_stream(seed, "bias model"), []
    sample = Folds.of(labels, outputs.rows.of(TRAIN), rng).sample
    for question, rows in outputs.rows.questions.items():
        features = [
            _features(outputs, [each.attribute for each in measures])[rows]
            for measures in shortcuts[question]
        ]
        if features:
            is_list = shortcuts[question][0][0].attribute.words is not None
            teaching = _as_learned(sample, shortcuts[question][0][0], rng)
            own = np.flatnonzero(np.isin(rows, teaching))
            table = bias_model.fitted(features, labels[rows], own, CLEARLY if is_list else EVEN)
        else:
            table = bias_model.neutral(labels[rows])
        tables.append(table.set_axis(rows))
    return pd.concat(tables).sort_index()


def _as_learned(sample: np.ndarray, evidence: Evidence, rng: np.random.Generator) -> np.ndarray:
    """Thin the rows that break a shortcut which only the model has, so that the rest show it."""
    if not evidence.goes_by_model:
        return sample
    breaks = evidence.breaks(sample)
    return sample[(breaks == 0) | ((breaks == 1) & (rng.random(len(sample)) < THINNED))]


def _features(outputs: Outputs, attributes: list[Attribute]) -> np.ndarray:
    """Return how far every row has each value of these attributes, from 0 to 1.

    A row's exact position within its group says something of its class, so that is flattened out.
    """
    if (words := attributes[0].words) is not None:  # each word has its own tie to the class
        every = np.zeros((len(outputs.rows.labels), 1 + words.shape[1]), np.float32)
        every[attributes[0].rows] = np.column_stack([attributes[0].codes, words])
        return every
    parts = [
        each.scores
        if each.scores is not None and each.scores.shape[1] == 1
        else 1.0 * (each.codes[:, None] == np.arange(len(each.values)))
        for each in attributes
    ]
    return expit(STEEPNESS * (spread_out(outputs, attributes[0].rows, np.hstack(parts)) - 0.5))

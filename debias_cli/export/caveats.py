"""Warnings about the exported model, and about the data that it was judged on."""

import logging
from contextlib import suppress

import numpy as np

from debias_cli.base.errors import DebiasError, listed
from debias_cli.data.manifest import TEST, TRAIN, VAL
from debias_cli.data.rows import Rows
from debias_cli.evaluation.columns import column_cells, names_subjects
from debias_cli.evaluation.grouping import Labelled, group_by
from debias_cli.evaluation.selection.choice import COLLAPSED
from debias_cli.models.outputs import Outputs
from debias_cli.report import findings, harm
from debias_cli.report.record import RepairRecord

log = logging.getLogger(__name__)

PERFECT = 0.995
"""The accuracy at which a model may have memorised the rows."""


def of_data(outputs: Outputs, columns: list[str]) -> list[str]:
    """Return warnings about what the scores miss. `columns` hold the true groups, if any."""
    rows = outputs.rows
    found, names, labels = [*rows.data.leaks], rows.classes, rows.labels
    if len(absent := np.setdiff1d(labels, labels[rows.of(VAL)])):
        found.append(
            f"No validation row is of the class {listed(names[label] for label in absent)}. The "
            "scores leave it out, and it was checked only on training rows."
        )
    if looks_seen(outputs):
        found.append(
            "The checkpoint gets nearly every validation row right, as it does the training rows. "
            "If it was trained on them, the scores flatter it. Give unseen examples with --val."
        )
    if not rows.task.multi_label and (rest := len(names) - len(np.unique(labels))):
        found.append(
            f"The export keeps all {len(names):,} outputs. The data has no examples for {rest:,} "
            "of them, so those weren't checked, and may be worse."
        )
    for column in columns:
        with suppress(DebiasError):  # it may have too many values to be a group's
            found += _empty_groups(rows, column)
    return found


def looks_seen(outputs: Outputs) -> bool:
    """Return whether the validation rows look as if the checkpoint had been trained on them."""
    rows, correct = outputs.rows, outputs.correct
    own = rows.of(VAL)
    is_perfect = min(correct[own].mean(), correct.mean()) >= PERFECT
    is_unknown = not (rows.data.held_out or rows.data.unseen)
    return bool(is_perfect) and len(own) >= 1 / (1 - PERFECT) and is_unknown


def _empty_groups(rows: Rows, column: str) -> list[str]:
    cells, empty = np.full(len(rows.labels), "", dtype=object), []
    for split in (TRAIN, VAL):
        with suppress(DebiasError):  # one split's table may lack the column
            cells[rows.of(split)] = column_cells(rows, [column], split)[column]
    if names_subjects(rows, column, cells):
        return []  # a subject belongs in one split, and no report names one
    tested = _test_values(rows, column)
    more = Labelled(np.full(len(tested), rows.labels[0]), {column: tested})
    grouping = group_by([column], Labelled(rows.labels, {column: cells}), more, rows.classes)
    for split, word in ((TRAIN, "training"), (VAL, "validation")):
        counts = grouping.count((rows.samples["split"] == split).to_numpy())
        lacking = [grouping.names[group] for group in np.flatnonzero(counts == 0)]
        if lacking and counts.any():
            named = listed(f"({label}, {column}={values[column]})" for label, values in lacking)
            empty.append(f"no {word} row in the group {named}")
    risk = "The export may do badly on such a group, and no score would show it."
    return [f"There is {', and '.join(empty)}. {risk}"] if empty else []


def _test_values(rows: Rows, column: str) -> np.ndarray:
    """Return the column's values in the test split, which may have some that the others lack."""
    parts = rows.source.parts if rows.data.path else []
    found = (p.table.column(column)[p.splits == TEST] for p in parts if p.table.has(column))
    return np.array(sorted({value for cells in found for value in cells}), dtype=object)


def warn(repair: RepairRecord) -> None:
    """Log what the verdict only mentions in passing, or leaves out."""
    for warning in repair.warnings:
        log.warning("%s", warning)
    for note in (*harm.notes(repair.classes, repair.given_up), *findings.grown(repair.grown)):
        log.warning("%s", "".join(note))
    for name, objection in repair.objections.items():
        if objection == COLLAPSED:
            log.warning(
                "The candidate %s has collapsed, and does little better than guessing. %s",
                name,
                "Lower --sparsity or --beta, or raise --finetune-steps."
                if repair.candidates[name].masked
                else "Lower --finetune-lr, or the weight of the method's penalty.",
            )

"""Warnings about the exported model, and about the data that it was judged on."""

import logging
from contextlib import suppress

import numpy as np

from debias_cli.base.errors import DebiasError, listed
from debias_cli.data.manifest import TEST, TRAIN, VAL
from debias_cli.evaluation.grouping import Rows, group_by
from debias_cli.export.repair import Repair
from debias_cli.report import findings, harm
from debias_cli.selection.choice import COLLAPSED
from debias_cli.store.columns import column_cells, names_subjects
from debias_cli.store.workspace import Workspace

log = logging.getLogger(__name__)

PERFECT = 0.995
"""The accuracy at which a model may have memorised the rows."""


def of_data(workspace: Workspace, columns: list[str]) -> list[str]:
    """Return warnings about what the scores miss. `columns` hold the true groups, if any."""
    found, names, labels = [*workspace.folder.data.leaks], workspace.classes, workspace.labels
    if len(absent := np.setdiff1d(labels, labels[workspace.rows(VAL)])):
        found.append(
            f"No validation row is of the class {listed(names[label] for label in absent)}. The "
            "scores leave it out, and it was checked only on training rows."
        )
    if looks_seen(workspace):
        found.append(
            "The checkpoint gets nearly every validation row right, as it does the training rows. "
            "If it was trained on them, the scores flatter it. Give unseen examples with --val."
        )
    if not workspace.task.multi_label and (rest := len(names) - len(np.unique(labels))):
        found.append(
            f"The export keeps all {len(names):,} outputs. The data has no examples for {rest:,} "
            "of them, so those weren't checked, and may be worse."
        )
    for column in columns:
        with suppress(DebiasError):  # it may have too many values to be a group's
            found += _empty_groups(workspace, column)
    return found


def looks_seen(workspace: Workspace) -> bool:
    """Return whether the validation rows look as if the checkpoint had been trained on them."""
    rows, correct = workspace.rows(VAL), workspace.predictions.correct
    is_perfect = min(correct[rows].mean(), correct.mean()) >= PERFECT
    return (
        bool(is_perfect) and len(rows) >= 1 / (1 - PERFECT) and not workspace.folder.data.held_out
    )


def _empty_groups(workspace: Workspace, column: str) -> list[str]:
    cells, empty = np.full(len(workspace.labels), "", dtype=object), []
    for split in (TRAIN, VAL):
        with suppress(DebiasError):  # one split's table may lack the column
            cells[workspace.rows(split)] = column_cells(workspace, [column], split)[column]
    if names_subjects(workspace, column, cells):
        return []  # a subject belongs in one split, and no report names one
    tested = _test_values(workspace, column)
    more = Rows(np.full(len(tested), workspace.labels[0]), {column: tested})
    grouping = group_by([column], Rows(workspace.labels, {column: cells}), more, workspace.classes)
    for split, word in ((TRAIN, "training"), (VAL, "validation")):
        counts = grouping.count((workspace.samples["split"] == split).to_numpy())
        lacking = [grouping.names[group] for group in np.flatnonzero(counts == 0)]
        if lacking and counts.any():
            named = listed(f"({label}, {column}={values[column]})" for label, values in lacking)
            empty.append(f"no {word} row in the group {named}")
    risk = "The export may do badly on such a group, and no score would show it."
    return [f"There is {', and '.join(empty)}. {risk}"] if empty else []


def _test_values(workspace: Workspace, column: str) -> np.ndarray:
    """Return the column's values in the test split, which may have some that the others lack."""
    parts = workspace.source.parts if workspace.folder.data.path else []
    found = (p.table.column(column)[p.splits == TEST] for p in parts if p.table.has(column))
    return np.array(sorted({value for cells in found for value in cells}), dtype=object)


def warn(workspace: Workspace, repair: Repair, only_pruned: bool) -> None:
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
    if only_pruned:
        log.info(
            "The audit confirmed no shortcut, so nothing was fine-tuned. To train a repair anyway, "
            "run: debias prune %s --method remix",
            workspace.folder.quoted,
        )

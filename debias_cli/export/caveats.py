"""Warnings about what was selected."""

import logging
from contextlib import suppress

import numpy as np

from debias_cli.base.errors import DebiasError, listed
from debias_cli.data.manifest import TEST, TRAIN, VAL
from debias_cli.evaluation.grouping import Rows, group_by
from debias_cli.export.repair import Repair
from debias_cli.report import findings, harm
from debias_cli.selection.choice import COLLAPSED, ORIGINAL, UNPROVEN, Selector
from debias_cli.store.columns import column_cells, names_subjects
from debias_cli.store.workspace import Workspace

log = logging.getLogger(__name__)

PERFECT = 0.995
"""The accuracy at which a model may have memorised the rows."""


def of_data(workspace: Workspace, columns: list[str]) -> list[str]:
    """What the scores can't show. `columns` are those of true groups that the run has read."""
    found, names, labels = [*workspace.folder.data.leaks], workspace.classes, workspace.labels
    if len(absent := np.setdiff1d(labels, labels[workspace.rows(VAL)])):
        found.append(
            f"No validation row is of the class {listed(names[label] for label in absent)}, so no "
            "score covers it, and it is checked only on training rows."
        )
    if looks_seen(workspace):
        found.append(
            "The checkpoint gets nearly every validation row right, as it does the training rows. "
            "If it was trained on them, the scores flatter it. Give unseen images with --val."
        )
    if not workspace.task.multi_label and (rest := len(names) - len(np.unique(labels))):
        found.append(
            f"The export keeps all {len(names):,} outputs. The data has no images for {rest:,} of "
            "them, so those weren't checked, and may be worse."
        )
    for column in columns:
        with suppress(DebiasError):  # it may have too many values to be a group's
            found += _empty_groups(workspace, column)
    return found


def looks_seen(workspace: Workspace) -> bool:
    """Return whether the validation rows look as if the checkpoint had been trained on them."""
    rows, correct = workspace.rows(VAL), workspace.predictions.correct
    is_perfect = min(correct[rows].mean(), correct.mean()) >= PERFECT
    return is_perfect and len(rows) >= 1 / (1 - PERFECT) and not workspace.folder.data.held_out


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
    risk = "The repair may do badly on such a group without any score showing it."
    return [f"There is {', and '.join(empty)}. {risk}"] if empty else []


def _test_values(workspace: Workspace, column: str) -> np.ndarray:
    """A value may occur nowhere else."""
    parts = workspace.source.parts if workspace.folder.data.path else []
    found = (p.table.column(column)[p.splits == TEST] for p in parts if p.table.has(column))
    return np.array(sorted({value for cells in found for value in cells}), dtype=object)


def warn(workspace: Workspace, repair: Repair, selector: Selector, auto: bool) -> None:
    for warning in repair.warnings:
        log.warning("%s", warning)
    for note in (*harm.notes(repair.classes, repair.given_up), *findings.grown(repair.grown)):
        log.warning("%s", "".join(note))
    for name, objection in repair.objections.items():
        if objection == COLLAPSED:
            log.warning(
                "%s has collapsed: it is nearer to guessing than to the checkpoint. %s",
                name,
                "Prune less, lower --beta, or raise --finetune-steps."
                if repair.candidates[name].masked
                else "Lower --finetune-lr, or the weight of its penalty.",
            )
    before, after = (repair.candidates[name].validation for name in (ORIGINAL, repair.selected))
    if not (repair.held_out or repair.guard) and after.estimated_score < before.estimated_score:
        log.warning(
            "%s has a lower estimated score than the checkpoint. It is exported because you "
            "named it; without --method, a clearly better checkpoint is kept.",
            repair.selected,
        )
    if auto:
        _warn_of_doubt(workspace, repair, selector)


def _warn_of_doubt(workspace: Workspace, repair: Repair, selector: Selector) -> None:
    anyway = f"debias prune {workspace.folder.quoted} --method remix"
    if repair.objections.get(repair.selected) == UNPROVEN:
        label, count = selector.validation.scarcest()
        log.warning(
            "The gain is unproven: the validation rows can't tell %s from the checkpoint. In the "
            "class %s, the number of them that seem to break the shortcut is %d. Score the export "
            "with debias evaluate --group before you rely on it.",
            repair.selected,
            workspace.classes[label],
            count,
        )
    elif not selector.thorough:
        log.info(
            "The audit confirmed no shortcut, so no weight was trained. If you know of one, name "
            "it with --shortcut, or repair what the probe suspects: %s",
            anyway,
        )

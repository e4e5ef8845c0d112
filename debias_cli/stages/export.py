"""The export stage: write the chosen model, its report.json and its files to deploy."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from os.path import realpath
from pathlib import Path
from typing import Any

import numpy as np

from debias_cli.auditing.changes import changes, grown
from debias_cli.auditing.findings import EditCheck
from debias_cli.auditing.verdict import Audited
from debias_cli.base.errors import DebiasError
from debias_cli.data.listing import Source
from debias_cli.data.manifest import TEST, VAL
from debias_cli.export import caveats, deploy, writing
from debias_cli.export.class_check import ClassCheck
from debias_cli.export.repair import Repair
from debias_cli.selection.choice import ORIGINAL, Selection, Selector
from debias_cli.selection.trade_off import Option
from debias_cli.stages.request import Request
from debias_cli.store import origin
from debias_cli.store.candidate import Candidate
from debias_cli.store.names import MODEL
from debias_cli.store.workspace import Workspace


@dataclass(frozen=True)
class Choice:
    """The model to export, and the grounds on which it was chosen."""

    candidates: dict[str, Candidate]
    """The checkpoint and the repairs, each at the point of its trade-off that was judged."""
    selector: Selector
    selection: Selection
    guard: bool
    """Whether the checkpoint took part in the selection."""
    lost_classes: dict[str, np.ndarray]
    trade_off: list[Option]
    check: ClassCheck
    audited: Audited
    """The audit of the checkpoint, with the shortcuts that the user named for any candidate."""
    edits: list[EditCheck]
    """How the selected model does on edited copies of validation rows."""


def export(choice: Choice, request: Request) -> Repair:
    validation = choice.selector.validation
    selected = choice.candidates[choice.selection.selected]
    repair = writing.write(choice.check, selected, _described(choice), validation)
    caveats.warn(selected.workspace, repair, choice.selector, request.is_default)
    deployed = deploy.deploy(selected, repair, validation, request.settings, request.runtime)
    return replace(repair, deployed=deployed)


def _described(choice: Choice) -> Repair:
    """Gather what is known of the repair before its file is written and measured."""
    audited, workspace = choice.audited, choice.check.workspace
    folder = workspace.folder
    selector, validation = choice.selector, choice.selector.validation
    selected = choice.candidates[choice.selection.selected]
    rows, correct = validation.groups.rows, selected.correct()
    repairs = [each for name, each in choice.candidates.items() if name != ORIGINAL]
    columns = _true_columns(repairs, validation.groups.columns)
    data_options: dict[str, Any] = {**folder.data.options}
    data_options |= {"skip_unreadable": True} if folder.data.skipped else {}
    data_options |= {"group": columns} if columns else {}
    return Repair(
        selected=selected.name,
        candidates={name: each.summary(validation) for name, each in choice.candidates.items()},
        guard=choice.guard,
        held_out=folder.data.held_out,
        source=folder.model.path,
        source_options=origin.evaluation_options(folder.model),
        path=folder.file(MODEL),
        model=selected.classifier().network,
        objections=choice.selection.objections,
        select_group=validation.groups.columns,
        max_accuracy_drop=selector.max_accuracy_drop,
        shortcuts=changes(audited, rows, correct),
        grown=grown(audited, rows, correct),
        edits=choice.edits,
        trade_off=choice.trade_off,
        given_up={
            name: [workspace.classes[label] for label in lost]
            for name, lost in choice.lost_classes.items()
            if len(lost)
        },
        warnings=caveats.of_data(workspace, columns),
        unseen_data=_unseen_data(workspace),
        data_options=data_options,
    )


def _true_columns(candidates: list[Candidate], selecting: list[str]) -> list[str]:
    summaries = [candidate.summary() for candidate in candidates]
    return list(dict.fromkeys(chain(selecting, *(s.groups + s.steered_by for s in summaries))))


def _unseen_data(workspace: Workspace) -> str | None:
    """Return DATA or --val, if it has a test split that took no part in choosing the model."""
    data = workspace.folder.data
    if data.path is None:
        return None
    with suppress(DebiasError):  # the tables may have gone
        paths = workspace.samples["path"].iloc[workspace.rows(VAL)]
        chose = {realpath(workspace.source.root / path) for path in paths}
        for place in filter(None, (data.path, data.val)):
            source = (
                Source.open(Path(place), workspace.load_options) if data.val else workspace.source
            )
            tested = (path for rows in source.unchecked(TEST) for path in rows["path"])
            files = {realpath(source.root / path) for path in tested}
            if files and files.isdisjoint(chose):
                return place
    return None

"""The export stage: write the chosen model, its report.json and its files to deploy."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from os.path import realpath
from pathlib import Path
from typing import Any

import numpy as np

from debias_cli.auditing.changes import changes, grown
from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.findings import EditCheck, Finding
from debias_cli.auditing.verdict import Audited
from debias_cli.base.errors import DebiasError
from debias_cli.data.listing import Source
from debias_cli.data.manifest import TEST, VAL
from debias_cli.export import caveats, deploy, writing
from debias_cli.export.breakdowns import breakdown, reported_findings
from debias_cli.export.class_check import ClassCheck
from debias_cli.export.repair import Repair
from debias_cli.report import pictures, stored
from debias_cli.selection.choice import ORIGINAL, Selection, Selector
from debias_cli.selection.trade_off import Option
from debias_cli.stages.request import Request
from debias_cli.store import origin
from debias_cli.store.candidate import Candidate
from debias_cli.store.folder import AUDIT_STAGE, RunFolder
from debias_cli.store.names import MODEL, VOCABULARY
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
    workspace = choice.check.workspace
    findings = reported_findings(choice.audited, _true_columns(choice))
    repair = writing.write(choice.check, selected, _described(choice, findings), validation)
    examples = {each.name: pictures.of_finding(workspace, each, seen) for each, seen in findings}
    stored.store(workspace.folder, repair, examples)
    caveats.warn(workspace, repair, only_pruned=request.is_default and not choice.selector.thorough)
    deployed = deploy.deploy(selected, repair, validation, request.settings, request.runtime)
    return replace(repair, deployed=deployed)


def _described(choice: Choice, findings: list[tuple[Finding, Evidence]]) -> Repair:
    """Gather what is known of the repair before its file is written and measured."""
    audited, workspace = choice.audited, choice.check.workspace
    folder = workspace.folder
    selector, validation = choice.selector, choice.selector.validation
    selected = choice.candidates[choice.selection.selected]
    rows, correct = validation.groups.rows, selected.correct()
    columns = _true_columns(choice)
    data_options: dict[str, Any] = {**folder.data.options}
    data_options |= {"skip_unreadable": True} if folder.data.skipped else {}
    data_options |= {"group": columns} if columns else _estimating_options(folder, findings)
    return Repair(
        selected=selected.name,
        candidates={name: each.summary(validation) for name, each in choice.candidates.items()},
        guard=choice.guard,
        held_out=folder.data.held_out,
        looks_seen=caveats.looks_seen(workspace),
        validation_samples=workspace.image_count(workspace.rows(VAL)),
        scoring_groups=validation.groups.description,
        audit_verdict=audited.audit.verdict,
        by_group=[breakdown(*each, workspace.classes, rows, correct) for each in findings],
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


def _estimating_options(
    folder: RunFolder, findings: list[tuple[Finding, Evidence]]
) -> dict[str, str]:
    """Return the options with which `evaluate` estimates a shortcut's groups on other data."""
    targeted = [each for each, _ in findings if each.confirmed or each.suspected]
    if not targeted:
        return {}
    if targeted[0].source == "column" or not targeted[0].shortcut:
        return {"run": str(folder.path)}
    options = {"shortcut": targeted[0].shortcut, **folder.entry(AUDIT_STAGE).options}
    vocabulary = folder.file(VOCABULARY)
    return options | ({"vocabulary": str(vocabulary)} if vocabulary.exists() else {})


def _true_columns(choice: Choice) -> list[str]:
    """Return the columns of true groups that chose the model, or that any repair learned from."""
    selecting = choice.selector.validation.groups.columns
    summaries = [each.summary() for name, each in choice.candidates.items() if name != ORIGINAL]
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
            reading = workspace.load_options, workspace.kind
            source = Source.open(Path(place), *reading) if data.val else workspace.source
            tested = (path for rows in source.unchecked(TEST) for path in rows["path"])
            files = {realpath(source.root / path) for path in tested}
            if files and files.isdisjoint(chose):
                return place
    return None

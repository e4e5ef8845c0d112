"""The report stage: DIR/report.html, on the model that was last exported."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from debias_cli.auditing.findings import Change, EditCheck
from debias_cli.base.errors import listed
from debias_cli.base.runtime import Runtime
from debias_cli.data.manifest import TRAIN
from debias_cli.evaluation.calibration import Calibration
from debias_cli.evaluation.harm import ClassChange
from debias_cli.evaluation.scored_rows import ScoredRows, ScoringRequest
from debias_cli.export import deploy
from debias_cli.export.writing import current
from debias_cli.groups.probe import DESCRIPTION
from debias_cli.methods.method import Method
from debias_cli.report import charts
from debias_cli.report.gallery import Gallery
from debias_cli.report.page import Page, render
from debias_cli.selection.choice import ORIGINAL
from debias_cli.selection.score import Scores
from debias_cli.selection.summary import CandidateSummary
from debias_cli.selection.trade_off import Option
from debias_cli.stages.evaluate import measure
from debias_cli.stages.finetune import LEARNERS
from debias_cli.store.candidate import Candidate
from debias_cli.store.folder import FINETUNE_STAGE
from debias_cli.store.migrations import FORMER_METRICS, STORED_METHODS
from debias_cli.store.names import PAGE
from debias_cli.store.record import ModelRecord
from debias_cli.store.workspace import Workspace

MOST_CURVES = 12
TASK = "Drawing the report"
PARTS = 4


def report(workspace: Workspace, request: ScoringRequest | None, runtime: Runtime) -> Path:
    """Write the report and return its path. `request` adds figures on other data, such as a test
    split with true groups."""
    folder, before = workspace.folder, workspace.checkpoint
    exported = current(folder)
    selected, candidates = exported["selected"], exported["candidates"]
    point = candidates[selected]["settings"].get("point", 0)
    repaired = before.with_weights(Candidate(workspace, selected, point).weights())
    after, evaluation = repaired.classifier(), None
    if request:
        rows = ScoredRows.read(request, before, runtime.progress)
        evaluation = measure(repaired, before, rows, runtime)
    layers = {name: zeros / size for name, (zeros, size) in after.zeros().items()}
    gallery = Gallery(
        workspace, [after] if selected == ORIGINAL else [before.classifier(), after], runtime
    )

    runtime.progress(TASK, 0, PARTS)
    classes, clusters = (
        (gallery.by_class(), gallery.by_cluster()) if gallery.has_previews else ([], [])
    )
    runtime.progress(TASK, 1, PARTS)
    saliency = gallery.saliency() if gallery.has_previews else []
    runtime.progress(TASK, 2, PARTS)
    maps, mapped = gallery.maps()
    runtime.progress(TASK, 3, PARTS)
    train = workspace.rows(TRAIN)
    trained = sorted(candidates.keys() - {ORIGINAL}, key=lambda name: (name != selected, name))
    histories = {
        name: (each := Candidate(workspace, name), each.losses()) for name in trained[:MOST_CURVES]
    }
    page = Page(
        architecture=folder.model.architecture,
        selected=selected,
        summary=""
        if selected == ORIGINAL
        else STORED_METHODS[candidates[selected]["method"]].summary,
        guard=exported["guard"],
        validation=exported["validation"],
        candidates={name: _candidate(entry) for name, entry in candidates.items()},
        groups=exported["validation"].get("description", DESCRIPTION),
        deployed=deploy.stored(folder),
        trade_off=[Option(**each) for each in exported["trade_off"]],
        objections=exported["objections"],
        shortcuts=[Change(**change) for change in exported["shortcuts"]],
        changes=list(map(ClassChange.of, exported["classes"])),
        calibration={k: Calibration(**each) for k, each in exported["calibration"].items()},
        edits=[EditCheck(**check) for check in exported["edits"]],
        grown=[Change(**change) for change in exported["grown"]],
        given_up=exported["given_up"],
        warnings=exported["warnings"],
        evaluation=evaluation,
        classes=classes,
        class_count=len(np.unique(gallery.labels[train])),
        clusters=clusters,
        cluster_count=len(np.unique(gallery.clusters[train])),
        saliency=saliency,
        maps=maps,
        mapped=mapped,
        layers=layers,
        zeros=charts.zeros_by_layer(list(layers.values())),
        losses={
            name: charts.losses(steps, _metrics(each.method))
            for name, (each, steps) in histories.items()
            if steps
        },
        charts={
            name: (chart.caption, charts.drawn(chart.draw, steps[FINETUNE_STAGE.name]))
            for name, (each, steps) in histories.items()
            if (chart := each.method.chart) and FINETUNE_STAGE.name in steps
        },
        settings=_settings(folder.model, candidates[selected]["settings"]),
    )
    folder.write(PAGE, render(page).encode())
    runtime.progress(TASK, PARTS, PARTS)
    return folder.file(PAGE)


def _candidate(entry: Mapping[str, Any]) -> CandidateSummary:
    fields = {**entry, "validation": Scores(**entry["validation"])}
    del fields["settings"]
    return CandidateSummary(**fields)


def _metrics(method: Method) -> tuple[str, ...]:
    return *FORMER_METRICS, *LEARNERS[method.learner].metrics, *method.regulariser.metrics


def _settings(model: ModelRecord, trained: Mapping[str, Any]) -> dict[str, object]:
    shown = {"classes": model.classes, "probe_layer": model.probe_layer}
    shown |= {**(model.preprocessing or {}), **trained}
    return {
        name.replace("_", "-"): listed(value) if isinstance(value, list | tuple) else value
        for name, value in shown.items()
    }

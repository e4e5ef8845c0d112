"""The report stage: DIR/report.html, on the model that was last exported."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from debias_cli import files
from debias_cli.data.manifest import TRAIN
from debias_cli.errors import listed
from debias_cli.evaluation.scored_rows import Request, ScoredRows
from debias_cli.evaluation.selection import ORIGINAL, CandidateSummary
from debias_cli.evaluation.validation import Scores
from debias_cli.methods.registry import METHODS
from debias_cli.methods.sfp import SfpLearner
from debias_cli.report import charts
from debias_cli.report.gallery import Gallery
from debias_cli.report.page import Page, render
from debias_cli.run.folder import FINETUNE_STAGE, PAGE, RunFolder
from debias_cli.run.workspace import Workspace
from debias_cli.runtime import Runtime
from debias_cli.stages import export
from debias_cli.stages.evaluate import measure
from debias_cli.training.logit_adjustment import LogitAdjustedLearner

MOST_CURVES = 12
NO_LOSSES = ("validation", *SfpLearner.watched, *LogitAdjustedLearner.watched)
TASK, PARTS = "Drawing the report", 4


def report(workspace: Workspace, request: Request | None, runtime: Runtime) -> Path:
    """`request` asks for figures on other data, such as a test split with true groups."""
    folder, before = workspace.folder, workspace.checkpoint
    exported = export.current(folder)
    selected, candidates = exported["selected"], exported["candidates"]
    repaired = before.with_weights(export.weights(workspace, selected))
    after, evaluation = repaired.classifier(), None
    if request:
        evaluation = measure(repaired, before, ScoredRows.read(request, runtime.progress), runtime)
    layers = {name: float((w == 0).float().mean()) for name, w in after.prunable().items()}
    gallery = Gallery(
        workspace, [after] if selected == ORIGINAL else [before.classifier(), after], runtime
    )

    runtime.progress(TASK, 0, PARTS)
    classes, clusters = (
        (gallery.by_class(), gallery.by_cluster()) if gallery.has_images else ([], [])
    )
    runtime.progress(TASK, 1, PARTS)
    looks = gallery.looks() if gallery.has_images else []
    runtime.progress(TASK, 2, PARTS)
    maps, mapped = gallery.maps()
    runtime.progress(TASK, 3, PARTS)
    train, model = workspace.rows(TRAIN), folder.record["model"]
    trained = sorted(candidates.keys() - {ORIGINAL}, key=lambda name: (name != selected, name))
    histories = {name: _histories(folder, name) for name in trained[:MOST_CURVES]}
    page = Page(
        architecture=model["architecture"],
        selected=selected,
        summary="" if selected == ORIGINAL else METHODS[candidates[selected]["method"]].summary,
        guard=exported["guard"],
        validation=exported["validation"],
        candidates={name: _candidate(name, entry) for name, entry in candidates.items()},
        smallest_group=int(workspace.validation().sizes.min()),
        objections=exported["objections"],
        evaluation=evaluation,
        classes=classes,
        class_count=len(np.unique(gallery.labels[train])),
        clusters=clusters,
        cluster_count=len(np.unique(gallery.clusters[train])),
        looks=looks,
        maps=maps,
        mapped=mapped,
        layers=layers,
        zeros=charts.zeros_by_layer(list(layers.values())),
        losses={
            name: charts.losses(stages, NO_LOSSES) for name, stages in histories.items() if stages
        },
        thresholds={
            name: charts.threshold(history)
            for name, stages in histories.items()
            if "under_share" in (history := stages.get(FINETUNE_STAGE.name, pd.DataFrame()))
        },
        settings=_settings(model, candidates[selected]["settings"]),
    )
    files.write(folder.file(PAGE), render(page).encode())
    runtime.progress(TASK, PARTS, PARTS)
    return folder.file(PAGE)


def _candidate(name: str, entry: Mapping[str, Any]) -> CandidateSummary:
    fields = {"masked": name != ORIGINAL, **entry, "validation": Scores(**entry["validation"])}
    del fields["settings"]
    return CandidateSummary(**fields)


def _histories(folder: RunFolder, name: str) -> dict[str, pd.DataFrame]:
    paths = {s.name: folder.file(s.losses, name) for s in folder.training_stages(name)}
    histories = {stage: files.read_csv(path) for stage, path in paths.items()}
    return {stage: history for stage, history in histories.items() if len(history)}


def _settings(model: Mapping[str, Any], trained: Mapping[str, Any]) -> dict[str, object]:
    shown = {"classes": model["classes"], "probe_layer": model["probe_layer"]}
    shown |= {**(model["preprocessing"] or {}), **trained}
    return {
        name.replace("_", "-"): listed(value) if isinstance(value, list | tuple) else value
        for name, value in shown.items()
    }

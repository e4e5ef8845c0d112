"""The report stage, which draws DIR/report.html for the model that was last exported."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from debias_cli.base.errors import listed
from debias_cli.base.packing import fingerprint
from debias_cli.base.runtime import Runtime
from debias_cli.data.manifest import TRAIN
from debias_cli.evaluation import metrics, sufficiency
from debias_cli.evaluation.results import Evaluation
from debias_cli.evaluation.scored_rows import ScoredRows, ScoringRequest
from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.export.describing import Exported
from debias_cli.recipe.evaluate import measure
from debias_cli.recipe.export import deployed
from debias_cli.recipe.store.folder import Made, Step
from debias_cli.recipe.store.names import PAGE
from debias_cli.recipe.store.record import ModelRecord
from debias_cli.recipe.store.upgrade import FORMER_METRICS
from debias_cli.recipe.store.workspace import Workspace
from debias_cli.report import charts, pictures
from debias_cli.report.gallery import Gallery
from debias_cli.report.page import Page, render
from debias_cli.training.methods import refit
from debias_cli.training.methods.jobs import LEARNERS
from debias_cli.training.methods.method import Method

MOST_CURVES = 12
TASK = "Drawing the report"
PARTS = 3


def report(
    workspace: Workspace, request: ScoringRequest | None, runtime: Runtime, is_asked: bool = True
) -> Path:
    """Write the report and return its path. `request` adds figures on other data.

    Only a report that `is_asked` for by name has saliency maps and the clusters' pictures. Any
    other is drawn only if there is none of this export.
    """
    folder, exported = workspace.folder, workspace.exported

    def make(_: object) -> Made:
        return Made({PAGE: render(_page(workspace, exported, request, runtime, is_asked)).encode()})

    inputs = fingerprint(*(folder.entry(name).key for name in ("export", "deploy")))
    folder.step(Step("report", inputs=inputs), make, redo=is_asked)
    return folder.file(PAGE)


def _page(
    workspace: Workspace,
    exported: Exported,
    request: ScoringRequest | None,
    runtime: Runtime,
    is_full: bool,
) -> Page:
    folder, rows, before = workspace.folder, workspace.rows, workspace.checkpoint
    repair, selected, manifest = exported.record, exported.record.selected, rows.manifest
    repaired = before.with_weights(workspace.candidate(selected).at(exported.point).weights())
    after, evaluation, is_unseen, doubt = repaired.classifier(), None, False, None
    if request:
        other = replace(ScoredRows.read(request, before, runtime.progress), seen=rows.digests)
        evaluation, scored = measure(repaired, before, other, runtime)
        is_unseen, doubt = bool(scored.unseen.mean() > 0.5), _doubt(evaluation, scored)
    layers = {name: zeros / size for name, (zeros, size) in after.zeros().items()}
    models = [after] if selected == ORIGINAL else [before.classifier(), after]
    gallery = Gallery(rows, workspace.groups, workspace.signals.clusters, models, runtime)

    runtime.progress(TASK, 0, PARTS)
    findings = {name: pictures.sheets(manifest, each) for name, each in exported.examples.items()}
    classes = []
    if not findings:
        is_trained = repair.candidates[selected].method not in (ORIGINAL, refit.METHOD.name)
        shown = gallery.by_class() if is_trained else pictures.of_classes(workspace.outputs)
        classes = pictures.sheets(manifest, shown)
    is_full &= gallery.has_previews
    clusters = gallery.by_cluster() if is_full else []
    runtime.progress(TASK, 1, PARTS)
    saliency = gallery.saliency() if is_full and manifest.modality.shows_evidence else []
    runtime.progress(TASK, 2, PARTS)
    trained = sorted(repair.candidates.keys() - {ORIGINAL}, key=lambda n: (n != selected, n))
    histories = {n: (workspace.method(n), workspace.losses(n)) for n in trained[:MOST_CURVES]}
    page = Page(
        architecture=folder.model.architecture,
        repair=replace(repair, deployed=deployed(folder)),
        summary="" if selected == ORIGINAL else workspace.method(selected).summary,
        evaluation=evaluation,
        is_unseen=is_unseen,
        doubt=doubt,
        findings=findings,
        classes=classes,
        clusters=clusters,
        cluster_count=len(np.unique(gallery.clusters[rows.of(TRAIN)])),
        saliency=saliency,
        layers=layers,
        zeros=charts.zeros_by_layer(list(layers.values())),
        losses={
            name: charts.losses(steps, _metrics(method))
            for name, (method, steps) in histories.items()
            if steps
        },
        method_charts={
            name: (method.chart.caption, charts.drawn(method.chart.draw, steps["finetune"]))
            for name, (method, steps) in histories.items()
            if method.chart and "finetune" in steps
        },
        settings=_settings(folder.model, exported.settings[selected]),
    )
    runtime.progress(TASK, PARTS, PARTS)
    return page


def _doubt(evaluation: Evaluation, scored: sufficiency.Scored) -> str | None:
    """Return why a gate on the least that the worst group seems to reach would be inconclusive."""
    worst = metrics.worst([*evaluation.groups, *evaluation.estimated_groups])
    if not (worst and worst.interval):
        return None
    return sufficiency.of_groups(scored, worst.interval[0], is_drop=False).reason


def _metrics(method: Method) -> tuple[str, ...]:
    return *FORMER_METRICS, *LEARNERS[method.learner].metrics, *method.regulariser.metrics


def _settings(model: ModelRecord, trained: Mapping[str, Any]) -> dict[str, object]:
    shown = {"classes": model.classes, "probe_layer": model.probe_layer}
    shown |= {**(model.preprocessing or {}), **trained}
    return {
        name.replace("_", "-"): listed(value) if isinstance(value, list | tuple) else value
        for name, value in shown.items()
    }

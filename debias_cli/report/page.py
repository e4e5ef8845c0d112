"""The report: one HTML file that needs nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup, escape

from debias_cli.auditing.findings import Change, EditCheck
from debias_cli.data.manifest import Manifest
from debias_cli.data.privacy import shown_path
from debias_cli.evaluation.calibration import Calibration
from debias_cli.evaluation.harm import ClassChange
from debias_cli.evaluation.results import Evaluation
from debias_cli.report import costs, findings, harm, tables, text
from debias_cli.report.deployed import Deployed
from debias_cli.selection.choice import UNPROVEN
from debias_cli.selection.summary import CandidateSummary, outcomes
from debias_cli.selection.trade_off import Option

LONGEST_TEXT = 300


class Picture(NamedTuple):
    uri: str
    title: str


class ClassPictures(NamedTuple):
    name: str
    aligned: list[Picture]
    conflicting: list[Picture]
    samples: int
    conflicts: int


class ClusterPictures(NamedTuple):
    number: int
    samples: int
    mix: list[tuple[str, float]]
    dominant: bool
    pictures: list[Picture]


class Saliency(NamedTuple):
    """One image, and for each model its evidence and its answer."""

    picture: Picture
    label: str
    views: list[Picture]


class Map(NamedTuple):
    title: str
    legend: list[tuple[str, str]]
    uris: list[str]
    """One for each model."""


@dataclass(frozen=True)
class Page:
    architecture: str
    selected: str
    summary: str
    """What the selected method does; empty where the checkpoint was kept."""
    guard: bool
    validation: Mapping[str, Any]
    candidates: Mapping[str, CandidateSummary]
    deployed: Sequence[Deployed]
    trade_off: Sequence[Option]
    groups: str
    """What the inferred groups are."""
    objections: Mapping[str, str]
    shortcuts: Sequence[Change]
    grown: Sequence[Change]
    edits: Sequence[EditCheck]
    changes: Sequence[ClassChange]
    calibration: Mapping[str, Calibration]
    given_up: Mapping[str, Sequence[str]]
    warnings: Sequence[str]
    evaluation: Evaluation | None
    classes: Sequence[ClassPictures]
    class_count: int
    clusters: Sequence[ClusterPictures]
    cluster_count: int
    saliency: Sequence[Saliency]
    maps: Sequence[Map]
    mapped: int
    layers: Mapping[str, float]
    zeros: str
    losses: Mapping[str, str]
    charts: Mapping[str, tuple[str, str]]
    """The caption and the picture of each candidate whose method has a chart of its own."""
    settings: Mapping[str, object]


def thumbnails(manifest: Manifest, rows: np.ndarray) -> list[Picture]:
    """Return a preview of each row, or none if rows of this kind can't be shown."""
    previews = zip(manifest.modality.previews(manifest, rows), rows, strict=False)
    return [Picture(uri, shown_path(manifest, row)) for uri, row in previews]


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("debias_cli.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": text.percent, "count": "{:,}".format, "uri": Markup}
    environment.filters["whole"] = lambda value: escape(text.visible(value))
    return environment.get_template(name)


def render(page: Page) -> str:
    why = outcomes(
        page.candidates, page.selected, page.objections, page.guard, page.validation["held_out"]
    )
    return template("report.html").render(
        **vars(page),
        scores=tables.candidates(
            page.candidates, page.selected, page.validation["columns"], page.objections, why
        ),
        gains=costs.gains(page.deployed),
        options=tables.trade_off(page.trade_off),
        by_class=harm.by_class(page.changes, page.calibration),
        harms=[*harm.notes(page.changes, page.given_up), *findings.grown(page.grown)],
        edited=findings.edited(page.edits),
        repaired=findings.repaired(page.shortcuts),
        unproven=page.objections.get(page.selected) == UNPROVEN,
        true_tables=tables.evaluation(page.evaluation) if page.evaluation else [],
    )


def _shown(value: object) -> object:
    if isinstance(value, Markup):
        return value
    shown = text.visible(value)
    return shown if len(shown) <= LONGEST_TEXT else f"{shown[:LONGEST_TEXT]}…"

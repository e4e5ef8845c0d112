"""DIR/report.html: one file that opens offline, with the verdict first and the details folded."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from debias_cli.auditing.findings import PEOPLE
from debias_cli.evaluation.results import Evaluation
from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.evaluation.selection.trade_off import Option
from debias_cli.report import charts, costs, details, findings, harm, naming, scores, tables
from debias_cli.report.html import rendered
from debias_cli.report.pictures import Picture, Sheet
from debias_cli.report.record import RepairRecord
from debias_cli.report.verdict import verdict_on

LONGEST_WARNING = 200
"""A longer warning, which usually lists files, is folded under its opening words."""


class ClusterPictures(NamedTuple):
    number: int
    samples: int
    mix: list[tuple[str, float]]
    dominant: bool
    pictures: list[Picture]


class Saliency(NamedTuple):
    """One image, with each model's saliency map and its answer."""

    picture: Picture
    label: str
    views: list[Picture]


@dataclass(frozen=True)
class Page:
    architecture: str
    repair: RepairRecord
    summary: str
    """What the selected method does. It is empty if the checkpoint was kept."""
    evaluation: Evaluation | None
    is_unseen: bool
    """Whether most of the evaluation's images neither trained nor chose the export."""
    doubt: str | None
    """Why `evaluate` would find those images too few to pass a gate on their groups."""
    findings: Mapping[str, Sequence[Sheet]]
    """The pictures of each finding's groups, by the finding's name."""
    classes: Sequence[Sheet]
    """The pictures to show if there is no finding."""
    clusters: Sequence[ClusterPictures]
    cluster_count: int
    saliency: Sequence[Saliency]
    layers: Mapping[str, float]
    zeros: str
    losses: Mapping[str, str]
    method_charts: Mapping[str, tuple[str, str]]
    """The caption and the picture of each candidate whose method has a chart of its own."""
    settings: Mapping[str, object]


def render(page: Page) -> str:
    repair, evaluation = page.repair, page.evaluation
    test = evaluation if evaluation and evaluation.groups and page.is_unseen else None
    stand_ins = [each for each in repair.edits if each.stand_in]
    before = _point(repair, ORIGINAL, [each.before for each in stand_ins])
    after = _point(repair, repair.selected, [each.after for each in stand_ins])
    return rendered(
        "report.html",
        **vars(page),
        verdict=verdict_on(repair, test, page.doubt if test else None),
        people=PEOPLE,
        attribute_names=naming.attribute_names,
        harms=[*harm.notes(repair.classes, repair.given_up), *findings.grown(repair.grown)],
        warnings=[(_opening(warning), warning) for warning in repair.warnings],
        by_group=details.by_group(repair),
        swaps=details.swaps(repair),
        by_class=harm.by_class(repair.classes, repair.calibration),
        candidates=details.candidates(repair),
        options=tables.trade_off(repair.trade_off),
        trade_off=charts.trade_off(repair.trade_off, before, after)
        if len(repair.trade_off) > 1
        else "",
        gains=costs.gains(repair.deployed),
        test_verdict=scores.verdict(evaluation) if evaluation else [],
        test_tables=scores.tables(evaluation) if evaluation else [],
    )


def _point(repair: RepairRecord, name: str, on_edits: Sequence[float]) -> Option:
    """Return a model's place in the trade-off, given its accuracy on the edited stand-ins."""
    scores = repair.candidates[name].validation
    worst = min([scores.estimated_worst_group_accuracy, *on_edits])
    return Option(None, name, scores.accuracy, worst)


def _opening(warning: str) -> str:
    """Return the words under which a long warning is folded, or "" if it is short."""
    if len(warning) <= LONGEST_WARNING:
        return ""
    return re.split(r"[.:] ", warning)[0][:LONGEST_WARNING] + "."

"""Gathering all that is known of an export, and the part of it that report.json has."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import chain
from os.path import realpath
from pathlib import Path
from typing import Any

from debias_cli.auditing.changes import changes, grown
from debias_cli.base.errors import DebiasError
from debias_cli.data.listing import Source
from debias_cli.data.manifest import TEST, VAL
from debias_cli.data.rows import Rows
from debias_cli.evaluation.selection.score import Validation
from debias_cli.export import caveats
from debias_cli.export.breakdowns import breakdown, reported_findings
from debias_cli.export.candidate import Candidate
from debias_cli.export.choosing import Choice
from debias_cli.export.repair import SCHEMA, validation_entry
from debias_cli.report import pictures
from debias_cli.report.pictures import Example
from debias_cli.report.record import RepairRecord

REPORTED = ["selected", "guard", "max_accuracy_drop", "difference", "trade_off", "objections"]
REPORTED += ["classes", "calibration", "given_up", "logit_gap", "prunable_share", "warnings"]
REPORTED += ["shortcuts", "edits", "grown"]
"""The fields of a repair that report.json has as they are."""


@dataclass(frozen=True)
class Exported:
    """What is stored of an export, so that no later command has to choose or measure again."""

    record: RepairRecord
    settings: dict[str, dict[str, Any]]
    """The settings that each candidate used."""
    examples: dict[str, list[Example]]
    """The rows to show of each finding's groups, by the finding's name."""
    columns: list[str] = field(default_factory=list)
    """The columns of true groups that chose the model, or that any repair learned from."""
    shortcut: str | None = None
    """The --shortcut with which `evaluate` can estimate the repaired shortcut's groups."""

    @property
    def point(self) -> int:
        """The point of its trade-off at which the selected candidate was exported."""
        return int(self.settings[self.record.selected].get("point", 0))

    def report(self) -> dict[str, Any]:
        """Return the contents of report.json."""
        record, figures = self.record, asdict(self.record)
        rows = validation_entry(record.validation_samples, record.held_out, record.select_group)
        return {
            "schema": SCHEMA,
            **{key: figures[key] for key in REPORTED},
            "validation": rows | {"description": record.scoring_groups},
            "accuracy_drop": record.accuracy_drop,
            "outcomes": record.outcomes,
            "candidates": {
                name: summary | {"settings": self.settings[name]}
                for name, summary in figures["candidates"].items()
            },
        }


def described(choice: Choice, columns: list[str], warnings: list[str]) -> Exported:
    """Gather what is known of the chosen model before its file is written and measured."""
    audited, rows, validation = choice.audited, choice.check.rows, choice.policy.validation
    selected, findings = choice.decision.selected, reported_findings(audited, columns)
    own, correct = validation.groups.rows, choice.selected.correct
    record = RepairRecord(
        selected=selected,
        candidates={name: each.summary(validation) for name, each in choice.candidates.items()},
        guard=choice.policy.guard,
        held_out=rows.data.validation_is_seen,
        looks_seen=caveats.looks_seen(choice.check.outputs),
        validation_samples=rows.image_count(own),
        scoring_groups=validation.groups.description,
        audit_verdict=audited.audit.verdict,
        by_group=[breakdown(*each, rows.classes, own, correct) for each in findings],
        objections=choice.decision.objections,
        select_group=validation.groups.columns,
        max_accuracy_drop=choice.policy.max_accuracy_drop,
        shortcuts=changes(audited, own, correct),
        grown=grown(audited, own, correct),
        shrinking=_shrinking(choice.selected),
        edits=choice.edits,
        trade_off=choice.trade_off,
        given_up={
            name: [rows.classes[label] for label in lost]
            for name, lost in choice.lost_classes.items()
            if len(lost)
        },
        warnings=warnings,
    )
    first = next((each for each, _ in findings if each.confirmed or each.suspected), None)
    return Exported(
        record,
        settings={name: each.settings for name, each in choice.candidates.items()},
        examples={each.name: pictures.of_finding(rows, each, seen) for each, seen in findings},
        columns=columns,
        shortcut=first.shortcut if first and first.source != "column" else None,
    )


def _shrinking(selected: Candidate) -> str:
    if not (selected.as_trained.masked and selected.pattern == "weights"):
        return ""
    return "--int8" if selected.checkpoint.modality.padding_mask else "--pattern channels --onnx"


def true_columns(candidates: Iterable[Candidate], validation: Validation) -> list[str]:
    """Return the columns of true groups that choose the model, or that any repair learned from."""
    learned = (each.as_trained.groups + each.as_trained.steered_by for each in candidates)
    return list(dict.fromkeys(chain(validation.groups.columns, *learned)))


def unseen_data(rows: Rows) -> str | None:
    """Return DATA or --val, if it has a test split that took no part in choosing the model."""
    data = rows.data
    if data.path is None:
        return None
    with suppress(DebiasError):  # the tables may have gone
        paths = rows.samples["path"].iloc[rows.of(VAL)]
        chose = {realpath(rows.source.root / path) for path in paths}
        for place in filter(None, (data.path, data.val)):
            reading = rows.load_options, rows.kind
            source = Source.open(Path(place), *reading) if data.val else rows.source
            tested = (path for part in source.unchecked(TEST) for path in part["path"])
            files = {realpath(source.root / path) for path in tested}
            if files and files.isdisjoint(chose):
                return place
    return None

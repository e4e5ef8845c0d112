"""DIR/audit.html, which shows the verdict and each finding in pictures."""

import shlex
from pathlib import Path
from typing import NamedTuple

from debias_cli.auditing.findings import Finding
from debias_cli.auditing.ranking import Lead
from debias_cli.auditing.verdict import Audited, Auditor
from debias_cli.base import files
from debias_cli.report import findings, naming, pictures
from debias_cli.report.html import rendered
from debias_cli.report.pictures import Picture, Sheet


class Flip(NamedTuple):
    """An image before and after an edit, each with the class that the model gives it."""

    before: Picture
    after: Picture


class Section(NamedTuple):
    finding: Finding
    sheets: list[Sheet]
    flips: list[Flip]


def audit_page(audited: Audited, architecture: str, folder: Path) -> str:
    """Return the page for an audit whose run is in that folder."""
    audit, auditor = audited.audit, audited.auditor
    every, leads = [*audit.findings, *audit.cleared], [*audited.findings, *audited.cleared]
    manifest, sections = auditor.rows.manifest, []
    for finding in findings.detailed(audit):
        lead = leads[every.index(finding)]
        examples = pictures.of_finding(auditor.rows, finding, lead.evidence)
        sections.append(
            Section(finding, pictures.sheets(manifest, examples), _flips(auditor, lead))
        )
    classes = [] if audit.findings else pictures.of_classes(auditor.encoding.outputs)
    command = ["debias", "prune", files.shareable(str(folder))]
    return rendered(
        "audit.html",
        audit=audit,
        text=findings,
        naming=naming,
        architecture=architecture,
        sections=sections,
        classes=pictures.sheets(manifest, classes),
        command=shlex.join([*command, *findings.repair_options(audit)]),
    )


def _flips(auditor: Auditor, lead: Lead) -> list[Flip]:
    """Return the edited images that the trial kept, which are those that flipped if any did."""
    if not (trial := lead.fitting_trial):
        return []
    rows, edit = auditor.rows, auditor.editing.edit_of(trial, lead.evidence.attribute)
    inputs, answers = [], []
    for recipient, donor, answer in trial.pairs:
        inputs += [rows.manifest.inputs[recipient], edit.apply(recipient, donor, donor)]
        answers += [rows.classes[trial.move.label], rows.classes[answer]]
    shown = [*map(Picture, rows.manifest.modality.preview_inputs(rows.manifest, inputs), answers)]
    return [*map(Flip, shown[::2], shown[1::2])]

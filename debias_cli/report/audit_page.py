"""DIR/audit.json, and DIR/audit.html, which shows the verdict and each finding in pictures."""

import shlex
from dataclasses import replace
from typing import NamedTuple

from debias_cli.auditing.findings import Audit, Finding
from debias_cli.auditing.ranking import Lead
from debias_cli.auditing.verdict import Audited
from debias_cli.base import files
from debias_cli.report import findings, naming, pictures
from debias_cli.report.html import rendered
from debias_cli.report.pictures import Picture, Sheet
from debias_cli.store.names import AUDIT_PAGE, FINDINGS
from debias_cli.store.workspace import Workspace


class Flip(NamedTuple):
    """An image before and after an edit, each with the class that the model gives it."""

    before: Picture
    after: Picture


class Section(NamedTuple):
    finding: Finding
    sheets: list[Sheet]
    flips: list[Flip]


def write_audit(audited: Audited, page: bool) -> Audit:
    audit, workspace = audited.audit, audited.search.workspace
    folder = workspace.folder
    folder.discard(AUDIT_PAGE)  # it shows the previous audit
    folder.write(FINDINGS, files.as_json(audit.to_dict()))
    if not page:
        return audit
    every, leads = [*audit.findings, *audit.cleared], [*audited.findings, *audited.cleared]
    manifest, sections = workspace.manifest, []
    for finding in findings.detailed(audit):
        lead = leads[every.index(finding)]
        sheets = pictures.sheets(manifest, pictures.of_finding(workspace, finding, lead.evidence))
        sections.append(Section(finding, sheets, _flips(workspace, lead)))
    command = ["debias", "prune", files.shareable(str(folder.path))]
    html = rendered(
        "audit.html",
        audit=audit,
        text=findings,
        naming=naming,
        architecture=folder.model.architecture,
        sections=sections,
        classes=[] if audit.findings else pictures.sheets(manifest, pictures.of_classes(workspace)),
        command=shlex.join([*command, *findings.repair_options(audit)]),
    )
    folder.write(AUDIT_PAGE, html.encode())
    return replace(audit, report=folder.file(AUDIT_PAGE))


def _flips(workspace: Workspace, lead: Lead) -> list[Flip]:
    """Return the edited images that the trial kept, which are those that flipped if any did."""
    pairs, manifest = lead.fitting_trial.pairs if lead.fitting_trial else [], workspace.manifest
    inputs = [each for pair in pairs for each in (pair.before, pair.after)]
    answers = [workspace.classes[each] for pair in pairs for each in (pair.label, pair.answer)]
    shown = [*map(Picture, manifest.modality.preview_inputs(manifest, inputs), answers)]
    return [*map(Flip, shown[::2], shown[1::2])]

"""DIR/audit.json, and DIR/audit.html: each finding in a sentence, a table and pictures."""

import shlex
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.findings import Audit, Cell, Finding
from debias_cli.auditing.ranking import Lead
from debias_cli.auditing.verdict import Audited
from debias_cli.base import files
from debias_cli.base.runtime import random_stream
from debias_cli.report import findings
from debias_cli.report.page import Picture, template, thumbnails
from debias_cli.store.names import AUDIT_PAGE, FINDINGS
from debias_cli.store.workspace import Workspace

PER_CELL = 6


class Flip(NamedTuple):
    """An image before and after an edit, each with the class that the model gives it."""

    before: Picture
    after: Picture


class Section(NamedTuple):
    finding: Finding
    groups: list[tuple[Cell, list[Picture]]]
    flips: list[Flip]


def write_audit(audited: Audited, page: bool) -> Audit:
    audit, workspace = audited.audit, audited.search.workspace
    folder = workspace.folder
    folder.discard(AUDIT_PAGE)  # which is of the last audit
    folder.write(FINDINGS, files.as_json(audit.to_dict()))
    if not page:
        return audit
    leads = zip(
        (*audit.findings, *audit.cleared), (*audited.findings, *audited.cleared), strict=True
    )
    shown = findings.detailed(audit)
    command = ["debias", "prune", files.shareable(str(folder.path))]
    html = template("audit.html").render(
        audit=audit,
        text=findings,
        architecture=folder.model.architecture,
        sections=[
            Section(each, _pictures(workspace, each, lead.evidence), _flips(workspace, lead))
            for each, lead in leads
            if each in shown
        ],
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


def _pictures(
    workspace: Workspace, finding: Finding, evidence: Evidence
) -> list[tuple[Cell, list[Picture]]]:
    """Draw pictures of each group at random, so that they show how often the values are wrong."""
    attribute, rng, found = evidence.attribute, random_stream(0, "audit page"), []
    for cell in findings.shown_cells(finding):
        of_class = workspace.labels[attribute.rows] == workspace.classes.index(cell.label)
        places = np.flatnonzero(of_class & (attribute.codes == attribute.values.index(cell.value)))
        if len(places):
            chances = attribute.weights[places] / attribute.weights[places].sum()
            drawn = rng.choice(places, min(PER_CELL, len(places)), replace=False, p=chances)
            if pictures := thumbnails(workspace.manifest, attribute.rows[drawn]):
                found.append((cell, pictures))
    return found

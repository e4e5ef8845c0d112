"""DIR/audit.json, and DIR/audit.html: each finding in a sentence, a table and pictures."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from debias_cli.auditing.evidence import Evidence
from debias_cli.auditing.findings import Audit, Cell, Finding
from debias_cli.base import files
from debias_cli.base.runtime import random_stream
from debias_cli.report import findings
from debias_cli.report.page import Picture, template, thumbnails
from debias_cli.store.names import AUDIT_PAGE, FINDINGS
from debias_cli.store.workspace import Workspace

PER_CELL = 6


def write_audit(
    workspace: Workspace, audit: Audit, evidence: Sequence[Evidence], page: bool
) -> Audit:
    folder = workspace.folder
    folder.discard(AUDIT_PAGE)  # which is of the last audit
    folder.write(FINDINGS, files.as_json(audit.to_dict()))
    if not page:
        return audit
    shown = list(zip(audit.findings, evidence, strict=True))[: findings.DETAILED]
    command = ["debias", "prune", files.shareable(str(folder.path))]
    html = template("audit.html").render(
        audit=audit,
        text=findings,
        architecture=folder.model.architecture,
        detailed=[(finding, _pictures(workspace, finding, each)) for finding, each in shown],
        command=shlex.join([*command, *findings.repair_options(audit)]),
    )
    folder.write(AUDIT_PAGE, html.encode())
    return replace(audit, report=folder.file(AUDIT_PAGE))


def _pictures(
    workspace: Workspace, finding: Finding, evidence: Evidence
) -> list[tuple[Cell, list[Picture]]]:
    """Drawn at random, so that they show how often the values are wrong."""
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

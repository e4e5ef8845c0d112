"""DIR/audit.html, which shows the verdict and each finding in pictures, and takes a review."""

import base64
import hashlib
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from debias_cli.auditing.findings import Finding
from debias_cli.auditing.ranking import Lead
from debias_cli.auditing.review.examples import Catalogue
from debias_cli.auditing.review.shortcut import DIGEST, Review
from debias_cli.auditing.review.writing import HEADER, as_table
from debias_cli.auditing.trials import SHOWN, flips_shown
from debias_cli.auditing.verdict import Audited, Auditor
from debias_cli.base import files
from debias_cli.data.privacy import shown_path
from debias_cli.evaluation.results import Flip
from debias_cli.report import findings, naming, pictures, words
from debias_cli.report.draft import Draft
from debias_cli.report.html import rendered
from debias_cli.report.pictures import Sheet

SCRIPT = Path(__file__).with_name("templates") / "review.js"


class Section(NamedTuple):
    finding: Finding
    sheets: list[Sheet]
    flips: list[Flip]


def audit_page(audited: Audited, draft: Draft, architecture: str, folder: Path) -> str:
    """Return the page for an audit whose run is in that folder."""
    audit, auditor = audited.audit, audited.auditor
    manifest, sections = auditor.rows.manifest, list[Section]()
    for finding, lead in zip(audit.numbered, audited.numbered, strict=True):
        examples = pictures.of_finding(auditor.rows, finding, lead.evidence)
        if findings.is_about_words(finding) or (sections and findings.is_absent(finding)):
            examples = []
        sections.append(
            Section(finding, pictures.sheets(manifest, examples), _flips(auditor, lead))
        )
    classes = [] if audit.findings else pictures.of_classes(auditor.encoding.outputs)
    command = ["debias", "prune", files.shareable(str(folder))]
    script, rows = SCRIPT.read_text(encoding="utf-8"), np.array(draft.rows, int)
    labels = (auditor.rows.classes[label] for label in auditor.rows.labels[rows])
    return rendered(
        "audit.html",
        audit=audit,
        text=findings,
        naming=naming,
        words=words,
        architecture=architecture,
        sections=sections,
        classes=pictures.sheets(manifest, classes),
        command=shlex.join([*command, *findings.repair_options(audit)]),
        reviewed=shlex.join([*command, "--review", "review.toml"]),
        to_sort=[*zip(pictures.thumbnails(manifest, rows), labels, strict=False)],
        review=_for_script(draft, auditor.encoding.catalogue),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _for_script(draft: Draft, catalogue: Catalogue) -> dict[str, Any]:
    review = _shareable(draft.review, catalogue)
    return {
        "header": HEADER,
        "shortcuts": [*map(as_table, review.shortcuts)],
        "numbered": draft.numbered,
        "to_sort": review.to_sort,
        "digests": review.digests,
    }


def _shareable(review: Review, catalogue: Catalogue) -> Review:
    """Name an example by its digest if its path could identify someone, since pages are shared."""

    def is_shown(name: str) -> bool:
        row = catalogue.row(name)
        return row is not None and shown_path(catalogue.manifest, row) == name

    hidden = {name: DIGEST + v for name, v in review.digests.items() if not is_shown(name)}
    shortcuts = [
        replace(e, examples={v: [hidden.get(n, n) for n in own] for v, own in e.examples.items()})
        for e in review.shortcuts
    ]
    digests = {name: digest for name, digest in review.digests.items() if name not in hidden}
    return Review(shortcuts, [hidden.get(name, name) for name in review.to_sort], digests)


def _flips(auditor: Auditor, lead: Lead) -> list[Flip]:
    """Return the edited images that the trial kept, which are those that flipped if any did."""
    if lead.is_only_swapped and lead.swaps and lead.pair:
        attribute, label = lead.evidence.attribute, lead.swaps.label
        return auditor.editing.swaps_shown(attribute, attribute.rows, lead.pair, label)[:SHOWN]
    if not (trial := lead.fitting_trial):
        return []
    rows, edit = auditor.rows, auditor.editing.edit_of(trial.edit, lead.evidence.attribute)
    edited = [(rows.classes[trial.move.label], pair) for pair in trial.pairs]
    return flips_shown(rows.manifest, rows.classes, edit, edited)

"""What the page needs from the audit, stored at each export so that no second audit is run.

It says which rows are in which group, so it is kept apart from report.json, which users share.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from debias_cli.base import files
from debias_cli.report.pictures import Example
from debias_cli.report.record import Breakdown, RepairRecord
from debias_cli.store.folder import RunFolder
from debias_cli.store.names import AUDIT, PAGE

FILE = f"{AUDIT}/for-report.json"
Examples = Mapping[str, Sequence[Example]]
"""The rows to show of each finding's groups, by the finding's name."""


def store(folder: RunFolder, repair: RepairRecord, examples: Examples) -> None:
    """Write the file, and remove a page that was drawn from different contents."""
    content = files.as_json(
        {
            "export": _export(folder),
            "audit_verdict": repair.audit_verdict,
            "looks_seen": repair.looks_seen,
            "by_group": [*map(asdict, repair.by_group)],
            "examples": examples,
        }
    )
    if not (path := folder.file(FILE)).is_file() or path.read_bytes() != content:
        folder.discard(PAGE)
        files.write(path, content)


def completed(folder: RunFolder, repair: RepairRecord) -> tuple[RepairRecord, Examples]:
    """Add what was stored to the record. Nothing is added if the file is of another export."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        stored = json.loads(folder.file(FILE).read_bytes())
        if stored["export"] == _export(folder):
            examples = {n: [Example(*e) for e in some] for n, some in stored["examples"].items()}
            whole = replace(
                repair,
                audit_verdict=stored["audit_verdict"],
                looks_seen=stored["looks_seen"],
                by_group=[*map(Breakdown.of, stored["by_group"])],
            )
            return whole, examples
    return repair, {}


def _export(folder: RunFolder) -> str:
    return folder.record.export.outputs if folder.record.export else ""

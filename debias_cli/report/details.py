"""The tables behind a repair's verdict, for --verbose, the page and notebooks."""

from collections.abc import Sequence

from debias_cli.auditing.findings import PEOPLE
from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.report import costs, harm, tables, words
from debias_cli.report.findings import ORIGINS
from debias_cli.report.naming import edit_name, group_name, title
from debias_cli.report.record import Breakdown, RepairRecord
from debias_cli.report.text import Name, Note, Table, percent, span

MOST_GROUPS = 24


def details(repair: RepairRecord) -> list[Table]:
    found = [*(table for _, table in by_group(repair)), *swaps(repair), candidates(repair)]
    if repair.selected != ORIGINAL and repair.classes:
        found.append(harm.by_class(repair.classes, repair.calibration))
    if len(repair.trade_off) > 1:
        found.append(tables.trade_off(repair.trade_off))
    return found + ([costs.gains(repair.deployed)] if repair.deployed else [])


def candidates(repair: RepairRecord) -> Table:
    return tables.candidates(
        repair.candidates, repair.selected, repair.select_group, repair.outcomes
    )


def by_group(repair: RepairRecord) -> list[tuple[str, Table]]:
    """Return the name and the table of each shortcut that has groups."""
    return [(e.name, _groups(e, _edits(repair, e))) for e in repair.by_group if e.groups]


def swaps(repair: RepairRecord) -> list[Table]:
    """Return the table of the words that were swapped, if any were."""
    swapped = [each for each in repair.edits if each.is_swap]
    return [words.checks(swapped)] if swapped else []


def _groups(breakdown: Breakdown, edits: Sequence[Note]) -> Table:
    groups, notes = breakdown.groups, [*edits]
    if len(groups) > MOST_GROUPS:
        notes.append([f"These are the lowest of {len(groups):,} groups."])
        groups = sorted(groups, key=lambda each: (not each.samples, each.after))[:MOST_GROUPS]
    estimate = ", and the figures are estimates" if breakdown.estimated else ""
    notes.append([f"{ORIGINS[breakdown.source]}{estimate}."])
    notes += [[PEOPLE]] if breakdown.personal else []
    rows = [
        [
            Name(group_name(breakdown, each.label, each.value)),
            f"{each.samples:,}",
            percent(each.before),
            percent(each.after),
            span(each.difference.interval) if each.difference else "",
        ]
        for each in groups
    ]
    right = ["examples", "checkpoint", "export", "95% interval of the change"]
    heading = Name(f"Validation accuracy by {title(breakdown)}")
    return Table(heading, ["group"], right, rows, notes=notes, detachable=1)


def _edits(repair: RepairRecord, breakdown: Breakdown) -> list[Note]:
    return [
        [
            "After ",
            edit_name(check.description, breakdown, (each.label for each in breakdown.groups)),
            f", the checkpoint gets {check.before:.0%} of {check.samples} validation examples "
            f"right, and the export gets {check.after:.0%}.",
        ]
        for check in repair.edits
        if check.name == breakdown.name and not check.is_swap
    ]

"""An audit in sentences and tables, which the terminal, Markdown and the page all show."""

from collections.abc import Sequence

from debias_cli.auditing.findings import PEOPLE, Audit, Cell, Change, Finding
from debias_cli.base.errors import listed
from debias_cli.options.settings import columns_among
from debias_cli.report.text import Name, Note, Table, percent

SOURCES = {
    "words": "in words",
    "file": "file properties",
    "column": "columns",
    "probe": "the probe",
    "clusters": "the clusters",
}
ORIGINS = {
    "words": "An image-and-text model gave the values",
    "file": "The values were measured in the files",
    "column": "The values are the table's",
    "probe": "A linear probe on an early layer gave the values",
    "clusters": "k-means on the model's embeddings gave the values",
}
DETAILED, MOST_CELLS = 3, 24


def headline(audit: Audit) -> Note:
    if not audit.findings:
        return ["Nothing stands out."]
    first = audit.findings[0]
    if first.confirmed:
        return ["The model leans on a shortcut: ", Name(first.name), "."]
    return ["No shortcut is confirmed, but the class is strongly tied to ", Name(first.name), "."]


def sentence(finding: Finding) -> Note:
    worse, better = finding.compared
    total = sum(cell.training_samples for cell in finding.groups if cell.label == worse.label)
    label, share = Name(worse.label), worse.training_samples / max(1, total)
    if finding.gap is None or finding.interval is None:
        others = [cell for cell in finding.groups if cell.label != worse.label]
        elsewhere = sum(cell.training_samples for cell in others if cell.value == better.value)
        elsewhere_share = elsewhere / max(1, sum(cell.training_samples for cell in others))
        return [
            f"In training, {better.training_samples / max(1, total):.0%} of ",
            label,
            " has the value ",
            Name(better.value),
            f", against {elsewhere_share:.0%} of the rest. ",
            "There are too few validation images to tell whether the model relies on that.",
        ]
    low, high = (f"{100 * end:z.0f}" for end in finding.interval)
    return [
        Name(f"{worse.label}, {worse.value}"),
        f": {worse.accuracy:.0%} right, against {better.accuracy:.0%} for ",
        Name(f"{better.label}, {better.value}"),
        f". The gap is {100 * finding.gap:.0f} points (95% interval {low} to {high}). ",
        f"The first group is {share:.{1 if share < 0.01 else 0}%} of its class in training.",
    ]


def caveats(finding: Finding) -> list[Note]:
    estimate = ", and the figures are estimates" if finding.estimated else ""
    notes: list[Note] = [[f"{ORIGINS[finding.source]}{estimate}."]]
    notes += [[PEOPLE]] if finding.personal else []
    return notes + (
        [["It also accounts for: ", Name(listed(finding.similar)), "."]] if finding.similar else []
    )


def shown_cells(finding: Finding) -> list[Cell]:
    """Of many, those of the class that the sentence is about."""
    cells, label = finding.groups, finding.compared[0].label
    if len(cells) > MOST_CELLS:
        cells = [c for c in cells if c.label == label and (c.samples or c.training_samples)]
    return cells[:MOST_CELLS]


def cells(finding: Finding) -> Table:
    shown, estimate = shown_cells(finding), " (est.)" if finding.estimated else ""
    rows = [
        [
            Name(c.label),
            Name(c.value),
            f"{c.training_samples:,}",
            f"{c.samples:,}",
            percent(c.accuracy),
        ]
        for c in shown
    ]
    notes = caveats(finding) + (
        [["The JSON has every group."]] if len(shown) < len(finding.groups) else []
    )
    bold = shown.index(finding.compared[0]) if finding.compared[0] in shown else -1
    return Table(
        "",
        ["class", "value"],
        [f"in training{estimate}", "validation images", f"accuracy{estimate}"],
        rows,
        bold,
        notes,
    )


def ranked(audit: Audit) -> Table:
    rows = []
    for finding in (*audit.findings, *audit.cleared):
        status = (
            "confirmed"
            if finding.confirmed
            else "unconfirmed"
            if finding in audit.findings
            else "not shown"
        )
        gap = (
            "n/a"
            if finding.gap is None
            else f"{100 * finding.gap:.0f}{' (est.)' * finding.estimated}"
        )
        rows.append(
            [
                Name(finding.name),
                Name(listed(finding.values, 4)),
                finding.source,
                status,
                f"{finding.association:.2f}",
                gap,
            ]
        )
    notes: list[Note] = [
        ["The tie to the class runs from 0, for none, to 1. The gap is in points of accuracy."]
    ]
    notes += [[PEOPLE]] if any(f.personal for f in (*audit.findings, *audit.cleared)) else []
    return Table(
        "Findings", ["attribute", "values", "source", "status"], ["tie", "gap"], rows, notes=notes
    )


def scope(audit: Audit) -> list[Note]:
    """What was checked, and what could have been missed."""
    parts = [
        SOURCES[source]
        if source in ("probe", "clusters")
        else f"{count} {SOURCES[source]}".removesuffix("s" * (count == 1))
        for source, count in audit.checked.items()
    ]
    rows = f"{audit.training_samples:,} training and {audit.validation_samples:,} validation images"
    notes: list[Note] = [[f"Attributes checked, for {rows}: {', '.join(parts)}."]]
    notes += [
        ["Skipped some columns: ", Name(why), "."]
        if source == "column"
        else [f"Skipped {source.replace('file', SOURCES['file'])}: {why}."]
        for source, why in audit.skipped.items()
    ]
    if audit.restating:
        notes.append(
            ["Left out, since they only restate the class: ", Name(listed(audit.restating)), "."]
        )
    if audit.smallest_gap is None:
        notes.append(["The validation images are too few to confirm a gap for a rare value."])
    else:
        notes.append(
            [
                f"For a value that a tenth of the images have, a gap under about "
                f"{100 * audit.smallest_gap:.0f} points could be missed."
            ]
        )
    for gate in audit.gates:
        verdict = "passed: no confirmed gap is" if gate.passed else "FAILED: a confirmed gap is"
        notes.append(
            ["--max-gap is INCONCLUSIVE. ", Name(gate.reason)]
            if gate.reason
            else [f"--max-gap {verdict} over {100 * gate.threshold:g} points."]
        )
    return notes


def repaired(changes: Sequence[Change]) -> Table:
    rows = []
    for change in changes:
        figures = ["n/a"] * 3
        if change.before and change.after:
            gaps = " → ".join(
                f"{100 * (better - worse):z.0f}" for worse, better in (change.before, change.after)
            )
            figures = [percent(change.before[0]), percent(change.after[0]), gaps]
        name = change.name if change.confirmed else f"{change.name} (unconfirmed)"
        rows.append([Name(name), Name(f"{change.label}, {change.worse}"), *figures])
    notes: list[Note] = [[PEOPLE]] if any(change.personal for change in changes) else []
    title = "The checkpoint's shortcuts, on the validation split; these figures are estimates"
    return Table(
        title, ["shortcut", "group"], ["before", "after", "gap, in points"], rows, notes=notes
    )


def grown(changes: Sequence[Change]) -> list[Note]:
    return [
        [
            "A shortcut has grown: ",
            Name(change.name),
            ". The estimated accuracy on ",
            Name(f"{change.label}, {change.worse}"),
            f" went from {percent(change.before[0])} to {percent(change.after[0])}, and is "
            f"{percent(change.after[1])} for ",
            Name(change.better),
            f". {PEOPLE}" if change.personal else ".",
        ]
        for change in changes
        if change.before and change.after
    ]


def repair_options(audit: Audit) -> list[str]:
    """Those that steer a repair by the first finding, where it has a name that they can take."""
    shortcut = next((finding.shortcut for finding in audit.findings[:1]), None)
    if not shortcut:
        return []
    return (
        ["--group", column[0]]
        if (column := columns_among([shortcut]))
        else ["--shortcut", shortcut]
    )

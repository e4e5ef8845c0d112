"""An audit in sentences and tables, which the terminal, Markdown and the page all show."""

from collections import Counter
from collections.abc import Sequence

from debias_cli.auditing.findings import PEOPLE, Audit, Cell, Change, EditCheck, Finding
from debias_cli.auditing.ranking import LEADING
from debias_cli.base.errors import listed
from debias_cli.options.settings import columns_among
from debias_cli.report.text import Name, Note, Table, joined, percent

SOURCES = {
    "words": ("attribute in words", "attributes in words"),
    "file": ("file property", "file properties"),
    "column": ("column", "columns"),
    "clusters": ("group that was found in the data", "groups that were found in the data"),
}
ORIGINS = {
    "words": "An image-and-text model gave the values",
    "file": "The values were measured in the files",
    "column": "The values are the table's",
    "clusters": "The groups were found by clustering the images within each class",
}
EVIDENCE = {
    "errors": "its errors on unseen images",
    "margin": "its margin",
    "edit": "edited images",
}
MOST_CELLS = 24
REFUTED = 0.1
"""An edit that surely flips under this share more than its control speaks against the name."""


def headline(audit: Audit) -> Note:
    if audit.verdict == "clear":
        return ["Clear: no shortcut was found."]
    if audit.verdict == "shortcut":
        names = [_called(each) for each in audit.findings if each.confirmed]
        return ["Shortcut: the model relies on ", *joined(names, LEADING, " and "), "."]
    if not audit.findings:
        return ["Inconclusive: no shortcut was found, but one could have been missed."]
    first = audit.findings[0]
    if first.evidence:
        doubt = ", but the data can't tell whether that is a shortcut."
        return ["Inconclusive: the model's answers go with ", *_called(first), doubt]
    doubt = ", but the data can't tell whether the model relies on that."
    return ["Inconclusive: the class is tied to ", *_called(first), doubt]


def _called(finding: Finding) -> Note:
    return ["an " * finding.name.startswith("unnamed "), Name(finding.name)]


def detailed(audit: Audit) -> list[Finding]:
    """Return what is shown in full: the leading findings, and every suspicion of the user's."""
    later = [each for each in audit.findings[LEADING:] if each.suspected]
    return [*audit.findings[:LEADING], *later, *audit.cleared]


def status(audit: Audit, finding: Finding) -> str:
    if finding in audit.findings:
        return "confirmed" if finding.confirmed else "unconfirmed"
    return "not shown" if finding in audit.cleared else "near miss"


def account(finding: Finding) -> list[Note]:
    """Return the sentences that give the evidence on one finding, and say what to collect."""
    notes = _tie(finding), _gap(finding), _edit(finding), _reliance(finding), _collect(finding)
    return [note for note in notes if note]


def _tie(finding: Finding) -> Note:
    """Say how common a value is in the class that has it most, and in the other classes."""
    totals = Counter[str]()
    for cell in finding.groups:
        totals[cell.label] += cell.training_samples

    def shares(cell: Cell) -> tuple[float, float]:
        alike = sum(each.training_samples for each in finding.groups if each.value == cell.value)
        own, size = cell.training_samples, totals[cell.label]
        return own / max(1, size), (alike - own) / max(1, totals.total() - size)

    # With two values the two classes' leads are equal, so the rarer value is the one to mention.
    cell = max(finding.groups, key=lambda c: (round(shares(c)[0] - shares(c)[1], 6), -shares(c)[0]))
    own, others = shares(cell)
    return [
        f"In training, {own:.0%} of the class ",
        Name(cell.label),
        " is in the group ",
        Name(f"[{cell.value}]"),
        f", against {others:.0%} of the other images.",
    ]


def _gap(finding: Finding) -> Note:
    worse, better = finding.compared
    if finding.gap is None or finding.interval is None:
        return []
    low, high = (f"{100 * end:z.0f}" for end in finding.interval)
    return [
        f"On validation images, the model gets {worse.accuracy:.0%} of ",
        Name(f"[{worse.label}, {worse.value}]"),
        f" right, against {better.accuracy:.0%} of ",
        Name(f"[{better.label}, {better.value}]"),
        f". The gap is {100 * finding.gap:.0f} points (95% interval {low} to {high}).",
    ]


def _edit(finding: Finding) -> Note:
    if not (edit := finding.edit):
        return []
    low, high = (f"{100 * end:.0f}" for end in edit.interval)
    is_refuted = edit.interval[1] < edit.control + REFUTED and finding.evidence
    return [
        "After ",
        Name(edit.description),
        f", {edit.flipped:.0%} of {edit.samples} right answers turn wrong (95% interval {low} to "
        f"{high}). After a control edit, {edit.control:.0%} do.",
        " So the model may go by something else that these images share." if is_refuted else "",
    ]


def _reliance(finding: Finding) -> Note:
    share = f"The attribute accounts for {finding.reliance:.0%} of the model's margin"
    if not finding.evidence:
        return [f"{share}, and no test shows beyond chance that the model relies on it."]
    tests = " and in ".join(EVIDENCE[kind] for kind in finding.evidence)
    shown = f"{share}. The model's reliance shows in {tests}."
    if finding.confirmed:
        return [shown]
    if finding.apart_from_class:
        return [shown, " But neither unseen images nor an edit bear that out."]
    doubt = (
        " But this may be the class's own appearance, since it doesn't divide every class into two "
        "distinct kinds of image. Look at the pictures before you treat it as a shortcut."
    )
    return [shown, doubt]


def _collect(finding: Finding) -> Note:
    wanted = [
        [f"{each.need - each.have} of ", Name(f"[{each.label}, {each.value}]")]
        for each in finding.collect
    ]
    opening = "To measure the rare groups, collect more validation images: about "
    return [opening, *joined(wanted, len(wanted), ", "), "."] if wanted else []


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
    every = *audit.findings, *audit.near_misses, *audit.cleared
    for finding in every:
        gap = (
            "n/a"
            if finding.gap is None
            else f"{100 * finding.gap:.0f}{' (est.)' * finding.estimated}"
        )
        rows.append(
            [
                Name(finding.name),
                Name(listed(finding.values, 4)),
                status(audit, finding),
                f"{finding.association:.2f}",
                f"{finding.reliance:.0%}",
                gap,
            ]
        )
    notes: list[Note] = [
        [
            "The association with the class runs from 0 to 1. The reliance is a share of the "
            "model's margin, and the gap is in points of accuracy."
        ]
    ]
    notes += [[PEOPLE]] if any(each.personal for each in every) else []
    left, right = ["attribute", "values", "status"], ["association", "reliance", "gap"]
    return Table("Every attribute that stood out", left, right, rows, notes=notes)


def has_more(audit: Audit) -> bool:
    """Return whether the table of `ranked` lists more than a single finding."""
    return len(audit.findings) > 1 or bool(audit.near_misses or audit.cleared)


def scope(audit: Audit) -> list[Note]:
    """What was checked, and what could have been missed."""
    parts = [f"{count} {SOURCES[source][count != 1]}" for source, count in audit.checked.items()]
    rows = f"{audit.training_samples:,} training and {audit.validation_samples:,} validation images"
    notes: list[Note] = [[f"Attributes checked, for {rows}: {', '.join(parts)}."]]
    notes += [
        ["Skipped some columns: ", Name(why), "."]
        if source == "column"
        else [f"Skipped {source.replace('file', SOURCES['file'][1])}: {why}."]
        for source, why in audit.skipped.items()
    ]
    if audit.restating:
        notes.append(
            ["Left out, since they only restate the class: ", Name(listed(audit.restating)), "."]
        )
    if audit.reason:
        notes.append([Name(audit.reason)])
    if not audit.validation_samples:
        notes.append(
            [
                "There is no validation split, so the evidence comes from training images and "
                "from edits. Give --val to measure the model's accuracy on each group."
            ]
        )
    elif audit.smallest_gap is None:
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


def edited(checks: Sequence[EditCheck]) -> list[Note]:
    return [
        [
            f"On {check.samples} validation images, after ",
            Name(check.description),
            f", the checkpoint gets {check.before:.0%} right and the export {check.after:.0%}.",
        ]
        for check in checks
    ]


def repair_options(audit: Audit) -> list[str]:
    """Return the options that name the first finding, if a repair wouldn't find it by itself."""
    first = next(iter(audit.findings), None)
    if not (first and first.shortcut and (first.suspected or first.source == "column")):
        return []
    columns = columns_among([first.shortcut])
    return ["--group", *columns] if columns else ["--shortcut", first.shortcut]

"""What a repair did to each class, as the terminal, the page and the model card show it."""

from collections.abc import Mapping, Sequence

from debias_cli.evaluation.calibration import Calibration
from debias_cli.evaluation.harm import ClassChange
from debias_cli.report.per_label import aurocs
from debias_cli.report.text import Name, Note, Table, percent, points, series, span

MOST_ROWS = 10
MOST_NAMED = 8
AUROC_FALL = 0.02
"""The fall in a label's AUROC that gets a warning."""


def by_class(classes: Sequence[ClassChange], calibration: Mapping[str, Calibration]) -> Table:
    shown, ranked = list(classes), any(each.auroc for each in classes)
    remarks: list[Note] = []
    if len(shown) > MOST_ROWS:
        shown = sorted(shown, key=lambda each: each.difference.value)[:MOST_ROWS]
        remarks.append([f"Of {len(classes):,} classes, these fell most. report.json has all."])
    rows = [
        [
            Name(each.label),
            f"{each.samples:,}{'*' * each.seen}",
            *map(percent, (each.before, each.after)),
            points(each.difference.value),
            span(each.difference.interval),
            aurocs(each.auroc or ())
            if ranked
            else " → ".join(map(percent, each.false_alarms or ())) or "n/a",
        ]
        for each in shown
    ]
    if any(each.seen for each in shown):
        remarks.append(
            ["A star marks training rows, which flatter any model that was trained on them."]
        )
    if not ranked:
        remarks.append(["A false alarm is an example of another class that is taken for this one."])
    if calibration:
        before, after = calibration["before"], calibration["after"]
        remarks.append(
            [
                f"The expected calibration error went from {percent(before.error)} to "
                f"{percent(after.error)}. The export's mean confidence is "
                f"{percent(after.confidence)}, and its accuracy is {percent(after.accuracy)}. "
                "Check any threshold that you apply to its probabilities."
            ]
        )
    right = ["examples", "checkpoint", "export", "change", "95% interval"]
    right.append("AUROC" if ranked else "false alarms")
    title = "Validation accuracy by class"
    return Table(title, ["class"], right, rows, notes=remarks, detachable=1)


def notes(classes: Sequence[ClassChange], given_up: Mapping[str, Sequence[str]]) -> list[Note]:
    """Return warnings of the harm that the verdict's cost leaves out."""
    found: list[Note] = []
    fallen = sorted((e for e in classes if e.fell and e.seen), key=lambda e: e.difference.value)
    if said := [[Name(e.label), f" ({percent(e.before)} to {percent(e.after)})"] for e in fallen]:
        start = "On training rows, accuracy fell for the class "
        end = ". Those rows may flatter the checkpoint, so check this on unseen ones."
        found.append([start, *series(said, MOST_NAMED), end])
    if said := [
        [Name(each.label.removesuffix("=yes")), f" ({aurocs(each.auroc)})"]
        for each in classes
        if each.auroc and each.auroc[0] - each.auroc[1] > AUROC_FALL
    ]:
        cause = ". A shortcut inflates the AUROC on biased data, so compare the models by group."
        found.append(["The AUROC has fallen for ", *series(said, MOST_NAMED), cause])
    for repair, lost in given_up.items():
        found.append([f"The candidate {repair} ", *giving_up(lost), "."])
    return found


def giving_up(classes: Sequence[str]) -> Note:
    """Return the predicate of a sentence which says that a model has given these classes up."""
    named = series([[Name(label)] for label in classes], MOST_NAMED)
    noun = "classes" if len(classes) > 1 else "class"
    return [f"loses over half of its accuracy on the {noun} ", *named]

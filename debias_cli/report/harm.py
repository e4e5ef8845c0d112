"""What a repair did to each class, as the terminal, the page and the model card show it."""

from collections.abc import Mapping, Sequence

from debias_cli.evaluation.calibration import Calibration
from debias_cli.evaluation.harm import ClassChange
from debias_cli.report.per_label import aurocs
from debias_cli.report.text import Name, Note, Table, joined, percent, points, span

MOST_ROWS, MOST_NAMED = 10, 8
AUROC_FALL = 0.02


def by_class(classes: Sequence[ClassChange], calibration: Mapping[str, Calibration]) -> Table:
    shown, ranked = list(classes), any(each.auroc for each in classes)
    remarks: list[Note] = []
    if len(shown) > MOST_ROWS:
        shown = sorted(shown, key=lambda each: each.difference.value)[:MOST_ROWS]
        remarks.append([f"These fell most, of {len(classes):,} classes; report.json has all."])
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
            ["A star marks images that the checkpoint was trained on, which flatter it."]
        )
    if not ranked:
        remarks.append(["A false alarm is an image of another class that is taken for this one."])
    if calibration:
        before, after = calibration["before"], calibration["after"]
        remarks.append(
            [
                f"Calibration error: {percent(before.error)} → {percent(after.error)}. The export "
                f"is {percent(after.confidence)} sure on average, and {percent(after.accuracy)} "
                "right. Check any threshold that you set on its probabilities."
            ]
        )
    right = ["images", "checkpoint", "export", "change", "95% interval"]
    right.append("AUROC" if ranked else "false alarms")
    title = "Accuracy by class, with the export loaded from its file"
    return Table(title, ["class"], right, rows, notes=remarks, detachable=1)


def notes(classes: Sequence[ClassChange], given_up: Mapping[str, Sequence[str]]) -> list[Note]:
    """The clear falls, and the classes that any repair gave up."""
    found: list[Note] = []
    for seen, start, end in (
        (False, "A clear fall in the class ", "."),
        (
            True,
            "On images that the checkpoint was trained on, the export trails it in the class ",
            ". Check that on unseen ones.",
        ),
    ):
        fallen = [each for each in classes if each.fell and each.seen == seen]
        fallen.sort(key=lambda each: each.difference.value)
        said = [[Name(e.label), f" ({percent(e.before)} to {percent(e.after)})"] for e in fallen]
        found += [[start, *joined(said, MOST_NAMED, ", "), end]] if fallen else []
    if said := [
        [Name(each.label.removesuffix("=yes")), f" ({aurocs(each.auroc)})"]
        for each in classes
        if each.auroc and each.auroc[0] - each.auroc[1] > AUROC_FALL
    ]:
        cause = ". On rows as biased as training, a shortcut adds to it: check it by group."
        found.append(["The AUROC has fallen for ", *joined(said, MOST_NAMED, ", "), cause])
    for repair, lost in given_up.items():
        named = joined([[Name(label)] for label in lost], MOST_NAMED, ", ")
        found.append(
            [f"{repair} gives up the class ", *named, ": under half of its accuracy is left."]
        )
    return found

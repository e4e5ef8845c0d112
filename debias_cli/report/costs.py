"""How much smaller and faster the files in DIR/deploy are than the checkpoint."""

from collections.abc import Sequence

from debias_cli.report.deployed import BATCH, Deployed
from debias_cli.report.text import Table, percent


def summary(files: Sequence[Deployed]) -> list[str]:
    """Return a sentence on each file. The first entry of each runtime is the checkpoint."""
    firsts = {each.runtime: each for each in reversed(files)}
    return [
        f"deploy/{each.name} has {each.bytes / before.bytes:.0%} of the checkpoint's size, "
        f"{before.milliseconds / each.milliseconds:.1f} times its speed on this CPU, and a "
        f"validation accuracy of {percent(each.validation.accuracy)}."
        for each in files
        if each is not (before := firsts[each.runtime])
    ]


def gains(files: Sequence[Deployed]) -> Table:
    firsts = {each.runtime: each for each in reversed(files)}
    rows = []
    for each in files:
        before = firsts[each.runtime]
        ratios = [
            f" ({each.bytes / before.bytes:.2f})",
            f" ({before.milliseconds / each.milliseconds:.1f}×)",
        ]
        size, speed = ("", "") if each is before else ratios
        rows.append(
            [
                each.name,
                each.runtime,
                f"{each.bytes / 1e6:,.1f}{size}",
                f"{each.multiply_adds / 1e6:,.1f}",
                f"{each.milliseconds:,.1f}{speed}",
                percent(each.validation.accuracy),
                percent(each.validation.estimated_worst_group_accuracy),
            ]
        )
    right = ["MB", "million multiply-adds", "ms", "accuracy", "worst group (est.)"]
    note = (
        f"The time is for {BATCH} inputs on this machine's CPU, and the accuracies are on the "
        "validation split. The brackets compare the size and the speed with the checkpoint's."
    )
    return Table(
        "The files in deploy/", ["file", "runs in"], right, rows, notes=[[note]], detachable=2
    )

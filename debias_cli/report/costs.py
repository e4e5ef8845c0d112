"""What the files to deploy gain on the checkpoint."""

from collections.abc import Sequence

from debias_cli.report.deployed import BATCH, Deployed
from debias_cli.report.text import Table, percent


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
        "validation split. In brackets: the share of the checkpoint's size, and the speed-up."
    )
    return Table(
        "The files in deploy/", ["file", "runs in"], right, rows, notes=[[note]], detachable=2
    )

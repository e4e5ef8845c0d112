"""Results as tables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.cells import cell_len
from rich.table import Table

from debias_cli.base.errors import listed
from debias_cli.cli.console import finish, plain, say, show, stdout
from debias_cli.cli.options import as_flags
from debias_cli.report import text

if TYPE_CHECKING:
    from debias_cli import Audit
    from debias_cli.export.repair import Repair
    from debias_cli.selection.summary import CandidateSummary
    from debias_cli.stages import results

MOST_ROWS = 40

Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Also print the tables behind the verdict.")
]


def table(
    left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[object]], bold: int = -1
) -> None:
    """Columns of text on the left, and of figures on the right."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for header in left:
        grid.add_column(plain(header), overflow="fold")
    for header in right:
        grid.add_column(plain(header), justify="right", overflow="fold")
    for index, row in enumerate(rows):
        grid.add_row(*map(plain, row), style="bold" if index == bold else None)
    show(grid)


def show_tables(contents: Iterable[text.Table]) -> None:
    for content in contents:
        if content.title:
            say(content.title, "bold")
        columns = zip([*content.left, *content.right], *content.rows, strict=True)
        width = sum(max(map(cell_len, column)) + 2 for column in columns)
        if (last := content.detachable) and width > stdout.width:
            first = len(content.left)
            table(
                content.left, content.right[:-last], (r[:-last] for r in content.rows), content.bold
            )
            table(
                content.left,
                content.right[-last:],
                ([*r[:first], *r[-last:]] for r in content.rows),
                content.bold,
            )
        else:
            table(content.left, content.right, content.rows, content.bold)
        for note in content.notes:
            say("".join(note))
        if content.notes:
            say("")


def stage(found: results.Overview | results.Clustering) -> None:
    from debias_cli.stages.results import Overview

    overview(found) if isinstance(found, Overview) else clustering(found)


def overview(found: results.Overview) -> None:
    names, kind = found.labels or found.classes, "labels" if found.labels else "classes"
    say(f"{found.architecture}, {len(names):,} {kind}: {listed(names)}", "bold")
    if found.preprocessing:
        say(f"Images: {preprocessing(found.preprocessing)}")
    rows = [(split.name, f"{split.samples:,}", f"{split.accuracy:.1%}") for split in found.splits]
    table(["split"], ["images", "answers right" if found.labels else "accuracy"], rows)


def preprocessing(used: Mapping[str, Any]) -> str:
    mean, std = (",".join(f"{value:.4g}" for value in used[key]) for key in ("mean", "std"))
    return (
        f"{'x'.join(map(str, used['image_size']))}{', grey' if used['channels'] == 1 else ''}"
        f"{', BGR' if used.get('bgr') else ''}, "
        f"crop {used['crop_pct']:.3g} {used['crop_mode']}, {used['interpolation']}, "
        f"mean {mean}, std {std}"
    )


def clustering(found: results.Clustering) -> None:
    say(f"{len(found.clusters):,} clusters, by FAISS k-means on {found.device}", "bold")
    rows = [
        (number, _kind(cluster), _mix(cluster), f"{sum(cluster.counts.values()):,}")
        for number, cluster in enumerate(found.clusters[:MOST_ROWS])
    ]
    table(["cluster", "kind", "class mix"], ["images"], rows)
    rest(len(found.clusters), "clusters are in clusters.csv")
    say(f"Where the probe on {found.probe_layer} is wrong, a shortcut may mislead", "bold")
    classes = [
        (
            name,
            f"{count:,}",
            f"{found.probe_wrong[name]:,}",
            f"{found.probe_wrong[name] / count:.1%}",
        )
        for name, count in found.samples.items()
        if count
    ]
    table(["class"], ["images", "probe wrong", "share"], classes[:MOST_ROWS])
    rest(len(classes), "classes aren't shown")


def audit(found: Audit, verbose: bool = False) -> None:
    from debias_cli.report import findings

    style = "bold green" if found.verdict == "clear" else "bold yellow"
    say("".join(findings.headline(found)), style)
    say("")
    for number, finding in enumerate(findings.detailed(found), 1):
        say(f"{number}. {finding.name} ({findings.status(found, finding)})", "bold")
        say(" ".join(map("".join, findings.account(finding))))
        show_tables([findings.cells(finding)])
    if verbose and findings.has_more(found):
        show_tables([findings.ranked(found)])
    for note in findings.scope(found):
        say("".join(note))


def tasksets(sizes: Mapping[str, results.TaskSetSize]) -> None:
    rows = [(name, f"{size.samples:,}", f"{size.hard_cases:,}") for name, size in sizes.items()]
    table(["candidate"], ["images", "hard cases (estimate)"], rows)


def candidates(scored: Mapping[str, CandidateSummary]) -> None:
    from debias_cli.report import tables

    show_tables([tables.candidates(scored, None)])


def comparison(found: results.Comparison) -> None:
    from debias_cli.report import tables

    show_tables([tables.comparison(found.candidates, found.evaluations)])
    if found.held_out:
        say("The checkpoint was trained on the validation rows, which flatters its figures.")
    if found.unfinished:
        say(f"Not shown, since untrained or out of date: {listed(found.unfinished)}.")
    if found.evaluations:
        say("If you choose a candidate by these last columns, they no longer test it fairly.")
    else:
        say("No true groups were scored. --data and --group add their figures.")


def verdict(repair: Repair) -> None:
    from debias_cli.report import findings, harm, tables

    ruling = repair.selected, repair.select_group, repair.objections, repair.outcomes
    show_tables([tables.candidates(repair.candidates, *ruling)])
    if repair.selected != "original":
        show_tables([harm.by_class(repair.classes, repair.calibration)])
    if repair.shortcuts:
        show_tables([findings.repaired(repair.shortcuts)])
    else:
        say("The audit confirms no shortcut in the checkpoint.")
    for note in findings.edited(repair.edits):
        say("".join(note))
    if len(repair.trade_off) > 1:
        show_tables([tables.trade_off(repair.trade_off)])
    if repair.held_out:
        say(
            "The checkpoint was trained on these rows, so the repair wasn't compared with it on "
            "real images. It was checked only for giving up a class, and on any edited images."
        )
    if repair.selected == "original":
        bound = "" if repair.max_accuracy_drop is None else " within --max-accuracy-drop"
        say(f"No repair beat the checkpoint{bound}, so it is exported unchanged.", "bold yellow")
        if repair.given_up:
            say("A repair that gives up a class is exported only with --allow-class-loss.")
        return
    say(f"Selected {repair.selected}.", "bold green")
    if repair.held_out:
        say("What it costs can't be measured on these rows. Give unseen ones with --val.")
    elif repair.difference and repair.accuracy_drop > 0:
        hint = " --max-accuracy-drop bounds that." if repair.max_accuracy_drop is None else ""
        drop = f"{100 * repair.accuracy_drop:.1f} points of accuracy"
        low, high = (f"{-100 * end:z.1f}" for end in reversed(repair.difference.interval))
        say(f"It costs {drop} on the validation split (95% interval {low} to {high}).{hint}")
    else:
        say("It costs no accuracy on the validation split.")


def where(repair: Repair) -> str:
    report = f", and its report in {repair.report}" if repair.report else ""
    return f"The model is in {repair.path}{report}."


def exported(repair: Repair, verbose: bool) -> None:
    from debias_cli.report import costs

    verdict(repair)
    if repair.deployed:
        show_tables([costs.gains(repair.deployed)])
    options = {"baseline": repair.source or "MODEL", **repair.source_options, **repair.data_options}
    groups = [word for column in options.pop("group", ()) for word in ("--group", column)]
    command = ("evaluate", repair.path, repair.unseen_data or "UNSEEN_DATA", *groups)
    if not repair.unseen_data:
        say("There are no unseen rows to evaluate on: every row trained or chose this model.")
    finish(where(repair), *command, *as_flags(options))


def _kind(cluster: results.Cluster) -> str:
    return "empty" if not cluster.counts else "neutral" if cluster.dominant is None else "dominant"


def _mix(cluster: results.Cluster) -> str:
    size = sum(cluster.counts.values())
    return listed((f"{name}: {count / size:.1%}" for name, count in cluster.counts.items()), most=3)


def rest(total: int, where: str) -> None:
    if total > MOST_ROWS:
        say(f"The other {total - MOST_ROWS:,} {where}.")

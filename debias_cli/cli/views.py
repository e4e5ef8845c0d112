"""How each command prints its result."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.cells import cell_len
from rich.table import Table

from debias_cli.base.errors import listed
from debias_cli.cli.console import finish, paragraph, plain, say, show, stdout
from debias_cli.cli.options import as_flags
from debias_cli.report import naming, text

if TYPE_CHECKING:
    from debias_cli import Audit, Evaluation
    from debias_cli.evaluation.selection.summary import CandidateSummary
    from debias_cli.export.repair import Repair
    from debias_cli.recipe import results

MOST_ROWS = 40
STYLES = {"ship": "bold green", "check": "bold yellow", "keep": "bold"}

Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Also print the tables behind the verdict.")
]


def table(
    left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[object]], bold: int = -1
) -> None:
    """Print a table that has columns of text on the left, and of figures on the right."""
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
            paragraph("".join(note))
        if content.notes:
            say("")


def stage(found: results.Overview | results.Clustering) -> None:
    from debias_cli.recipe.results import Overview

    overview(found) if isinstance(found, Overview) else clustering(found)


def overview(found: results.Overview) -> None:
    names, kind = found.labels or found.classes, "labels" if found.labels else "classes"
    say(f"{found.architecture}, {len(names):,} {kind}: {listed(names)}", "bold")
    if found.preprocessing:
        say(f"Inputs: {preprocessing(found.preprocessing)}")
    rows = [(split.name, f"{split.samples:,}", f"{split.accuracy:.1%}") for split in found.splits]
    table(["split"], ["examples", "answers right" if found.labels else "accuracy"], rows)


def preprocessing(used: Mapping[str, Any]) -> str:
    if "max_length" in used:
        return f"truncated at {used['max_length']:,} tokens"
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
    table(["cluster", "kind", "class mix"], ["examples"], rows)
    rest(len(found.clusters), "clusters are in clusters.csv")
    say(f"The errors of a linear probe on {found.probe_layer}, which may mark a shortcut", "bold")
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
    table(["class"], ["examples", "probe wrong", "share"], classes[:MOST_ROWS])
    rest(len(classes), "classes aren't shown")


def audit(found: Audit, verbose: bool) -> None:
    from debias_cli.report import findings

    style = "bold green" if found.verdict == "clear" else "bold yellow"
    paragraph("", "".join(findings.headline(found)), style)
    for note in (*findings.context(found), *findings.gates(found)):
        paragraph("".join(note))
    say("")
    for number, finding in enumerate(found.numbered, 1):
        title = f"{number}. {naming.title(finding)} ({findings.status(found, finding)})."
        is_brief = number > 1 and not (verbose or finding.suspected)
        if is_brief or not findings.is_detailed(found, finding):
            paragraph("".join(findings.brief(finding)), title)
            say("")
        else:
            notes = findings.account(finding) if verbose else [findings.summary(finding)]
            paragraph("".join(text.sentences(*notes)), title)
            show_tables(findings.tables(finding))
    if found.since_baseline:
        show_tables([findings.trends(found)])
    if verbose and findings.has_more(found):
        show_tables([findings.ranked(found)])
    if found.class_words:
        show_tables([findings.class_words(found)])
    scope = findings.scope(found) if verbose else findings.coverage(found)
    paragraph("".join(text.sentences(*scope)))
    paragraph("".join(findings.advice(found)), "Recommendation:")


def evaluation(result: Evaluation) -> None:
    from debias_cli.report import scores

    headline, *notes = map("".join, scores.verdict(result))
    style = "bold" if not result.gates else "bold green" if result.passed else "bold yellow"
    paragraph("", headline, style)
    for note in notes:
        paragraph(note)
    say("")
    show_tables(scores.tables(result))


def tasksets(sizes: Mapping[str, results.TaskSetSize]) -> None:
    rows = [(name, f"{size.samples:,}", f"{size.hard_cases:,}") for name, size in sizes.items()]
    table(["candidate"], ["examples", "that seem to break the shortcut"], rows)


def candidates(scored: Mapping[str, CandidateSummary]) -> None:
    from debias_cli.report import tables

    show_tables([tables.candidates(scored, None)])


def comparison(found: results.Comparison) -> None:
    from debias_cli.report import tables

    show_tables([tables.comparison(found.candidates, found.evaluations)])
    if found.held_out:
        say("The checkpoint may have been trained on the validation rows, which would flatter it.")
    if found.unfinished:
        say(f"These candidates are untrained or out of date: {listed(found.unfinished)}.")
    if found.evaluations:
        say("If you choose a candidate by the last columns, they are no longer a fair test of it.")
    else:
        say("To add figures on test examples with true groups, give --data and --group.")


def verdict(repair: Repair, test: Evaluation | None = None) -> None:
    """Print the verdict on a repair, which fits on one screen."""
    from debias_cli.auditing.findings import PEOPLE
    from debias_cli.report.verdict import verdict_on

    said = verdict_on(repair, test)
    paragraph("", "".join(said.finding))
    for question, answer in said.answers:
        paragraph("".join(answer), question)
    if any(each.personal for each in repair.by_group):
        paragraph(PEOPLE)
    say("")
    show_tables([said.table])
    paragraph("".join(said.reason), f"Recommendation: {said.advice}", STYLES[said.recommendation])


def where(repair: Repair) -> str:
    report = f", and its report in {repair.report}" if repair.report else ""
    return f"The model is in {repair.path}{report}."


def exported(repair: Repair, verbose: bool, as_json: bool) -> None:
    from debias_cli.report import costs
    from debias_cli.report.details import details
    from debias_cli.report.verdict import FLIP_RATE, lacks_rare_group

    if as_json:
        typer.echo(json.dumps(repair.to_dict(), indent=2))
        return
    verdict(repair)
    if verbose:
        say("")
        show_tables(details(repair))
    else:
        for sentence in costs.summary(repair.deployed):
            paragraph(sentence)
    options = {"baseline": repair.source or "MODEL", **repair.source_options, **repair.data_options}
    groups = [word for column in options.pop("group", ()) for word in ("--group", column)]
    command = ("evaluate", repair.path, repair.unseen_data or "UNSEEN_DATA", *groups)
    if lacks_rare_group(repair):
        options["max_flip_rate"] = FLIP_RATE
    if not repair.unseen_data:
        say("The data has no unseen rows, so put new examples in place of UNSEEN_DATA below.")
    finish(where(repair), *command, *as_flags(options))


def _kind(cluster: results.Cluster) -> str:
    return "empty" if not cluster.counts else "mixed" if cluster.dominant is None else "one class"


def _mix(cluster: results.Cluster) -> str:
    size = sum(cluster.counts.values())
    return listed((f"{name}: {count / size:.1%}" for name, count in cluster.counts.items()), most=3)


def rest(total: int, where: str) -> None:
    if total > MOST_ROWS:
        say(f"The other {total - MOST_ROWS:,} {where}.")

"""The tables that the terminal, Markdown and the page all show."""

from collections import Counter
from collections.abc import Mapping, Sequence

from debias_cli.evaluation.metrics import worst
from debias_cli.evaluation.results import TINY, Difference, Evaluation, Group
from debias_cli.report import per_label
from debias_cli.report.text import Name, Note, Table, joined, percent, points, span
from debias_cli.selection.choice import COLLAPSED, GIVES_UP, ORIGINAL, TOO_COSTLY, UNPROVEN
from debias_cli.selection.summary import CandidateSummary
from debias_cli.selection.trade_off import Option

MOST_GROUPS, MOST_NAMED = 200, 12
OBJECTIONS = {
    COLLAPSED: "has collapsed",
    GIVES_UP: "gives up a class",
    TOO_COSTLY: "loses more accuracy than --max-accuracy-drop allows",
    UNPROVEN: "shows no clear gain on the checkpoint",
}
BY_ATTRIBUTE = {
    "worst group": "worst_group_accuracy",
    "minority group": "minority_group_accuracy",
    "average, weighted as in training": "train_weighted_accuracy",
    "unbiased accuracy": "unbiased_accuracy",
    "unbiased accuracy gap": "unbiased_accuracy_gap",
    "cluster purity": "cluster_purity",
}


def evaluation(result: Evaluation) -> list[Table]:
    """The groups, then the figures over them, and last the gates."""
    kinds = {"groups": "By group"} if result.groups else {"classes": "By class"}
    if result.estimated_groups:
        kinds["estimated_groups"] = "By inferred group; these figures are estimates"
    tables = [_groups(result, kind, title) for kind, title in kinds.items()]
    return [
        *tables,
        *per_label.tables(result),
        figures(result),
        *([gates(result)] if result.gates else []),
    ]


def figures(result: Evaluation) -> Table:
    models = [result.baseline, result] if result.baseline else [result]
    rows = []

    def add(
        title: str, by: str, both: list[float | None], change: Difference | None = None
    ) -> None:
        rows.append([title, by, *map(percent, both), *_change(both, change)])

    add("average, plain", "", [model.accuracy for model in models], result.difference)
    for index, attribute in enumerate(result.attributes):
        for title, name in BY_ATTRIBUTE.items():
            both = [getattr(model.attributes[index], name) for model in models]
            add(title, Name(" × ".join(attribute.columns)), both, attribute.differences.get(name))
    if result.estimated_groups:
        both = [model.estimated_worst_group_accuracy for model in models]
        add("worst group (estimate)", "inferred", both, result.estimated_worst_group_difference)
    add(
        "cluster purity", "class", [m.clusters.class_purity if m.clusters else None for m in models]
    )
    add("zeros", "", [model.sparsity for model in models])

    notes = [*falls(result.falls), *([Name(warning)] for warning in result.warnings)]
    notes.append([f"The plain average's 95% interval is {_range(result.interval)}."])
    if group := worst(result.groups):
        size = f": {percent(group.accuracy)} of {group.samples:,} images."
        notes.append(["The worst group is ", name_of(group), size])
    else:
        notes.append(["For the true worst group, name an attribute column with --group."])
    if any(a.train_weighted_accuracy is None for a in result.attributes):
        notes.append(["n/a: the data has no training rows for this, or a group it needs is empty."])
    for attribute in result.attributes:
        if attribute.unknown:
            count = f" is unknown in {attribute.unknown:,} rows, which are in none of its groups."
            notes.append([Name(" or ".join(attribute.columns)), count])
    right = ["baseline", "model", "change", "95% interval"] if result.baseline else ["model"]
    title = f"{result.samples:,} images, split {result.split}"
    return Table(title, ["figure", "by"], right, rows, notes=notes)


def falls(groups: Sequence[Group]) -> list[Note]:
    said = [
        [name_of(g), f" by {-100 * g.difference.value:.1f} points"] for g in groups if g.difference
    ]
    return (
        [["A clear fall from the baseline: ", *joined(said, MOST_NAMED, "; "), "."]]
        if groups
        else []
    )


def gates(result: Evaluation) -> Table:
    rows = [
        [
            f"{gate.name} (estimate)" if gate.estimated else gate.name,
            "passed" if gate.passed else gate.outcome.upper(),
            f"{gate.threshold:.2%}",
            "n/a" if gate.value is None else f"{gate.value:z.2%}",
        ]
        for gate in result.gates
    ]
    counts = Counter(gate.outcome for gate in result.gates if not gate.passed)
    title = "; ".join(
        f"Gates {outcome}: {n} of {len(rows)}" for outcome, n in sorted(counts.items())
    )
    notes: list[Note] = [
        [
            f"The {'largest drop' if 'drop' in g.name else 'lowest AUROC'} is that of ",
            Name(g.group),
            ".",
        ]
        for g in result.gates
        if g.group
    ]
    notes += [[f"{g.name} is inconclusive. ", Name(g.reason)] for g in result.gates if g.reason]
    return Table(
        title or "Every gate passed", ["gate", "result"], ["threshold", "value"], rows, notes=notes
    )


def candidates(
    scored: Mapping[str, CandidateSummary],
    selected: str | None,
    columns: Sequence[str] = (),
    objections: Mapping[str, str] | None = None,
    outcomes: Mapping[str, str] | None = None,
) -> Table:
    """`columns` are those of the true groups that the scores are over, if any.

    The labels get a column once any candidate has used more than the classes.
    """
    labelled = any(each.labels for each in scored.values())
    rows = []
    for name, each in scored.items():
        scores = each.validation
        figures = [each.sparsity, scores.accuracy, scores.estimated_mean_group_accuracy]
        figures += [scores.estimated_worst_group_accuracy, scores.estimated_score]
        rows.append([name, *([_labels(each)] if labelled else []), *map(percent, figures)])
        rows[-1] += [outcomes[name]] if outcomes else []
    estimates = [f"{header} (est.)" for header in ("mean group", "worst group", "score")]
    notes: list[Note] = [[f"{name} {OBJECTIONS[why]}."] for name, why in (objections or {}).items()]
    notes += _near_ties(scored, selected, objections or {})
    kind = "groups are inferred"
    if columns:
        kind = "its true groups choose the model"
        notes.append(["The groups are class × ", Name(" × ".join(columns)), "."])
    return Table(
        f"On the validation split; {kind}, so their figures are estimates",
        ["candidate", "labels"] if labelled else ["candidate"],
        ["zeros", "accuracy", *estimates, *(["outcome"] if outcomes else [])],
        rows,
        bold=list(scored).index(selected) if selected else -1,
        notes=notes + _folded(scored),
        detachable=1 if outcomes else 0,
    )


def _near_ties(
    scored: Mapping[str, CandidateSummary], selected: str | None, objections: Mapping[str, str]
) -> list[Note]:
    if selected is None or selected == ORIGINAL:
        return []
    least = scored[selected].validation.estimated_score
    ahead = [
        name
        for name, each in scored.items()
        if name not in (ORIGINAL, *objections) and each.validation.estimated_score > least
    ]
    why = (
        f"These rows can't tell {selected} from {' and '.join(ahead)}. A tie goes to the most "
        "thorough repair where a shortcut is known, and otherwise to the gentlest."
    )
    return [[why]] if ahead else []


def trade_off(options: Sequence[Option]) -> Table:
    rows = [
        [
            "none" if each.max_accuracy_drop is None else f"{each.max_accuracy_drop:g}",
            each.candidate,
            *map(percent, (each.accuracy, each.estimated_worst_group_accuracy)),
        ]
        for each in options
    ]
    return Table(
        "The trade-off with accuracy, on the validation split",
        ["--max-accuracy-drop", "exports"],
        ["accuracy", "worst group (est.)"],
        rows,
        notes=[["Give debias export one of these bounds to get that model. Nothing is retrained."]],
    )


def comparison(
    scored: Mapping[str, CandidateSummary], evaluations: Mapping[str, Evaluation]
) -> Table:
    """`evaluations` is empty, or has every candidate's figures on the same rows."""
    columns: dict[str, list[float | None]] = {
        "zeros": [each.sparsity for each in scored.values()],
        "val accuracy": [each.validation.accuracy for each in scored.values()],
        "val score (est.)": [each.validation.estimated_score for each in scored.values()],
    }
    notes: list[Note] = [["The score is over inferred groups, so it is an estimate."]]
    shared = len(columns)
    if results := list(evaluations.values()):
        first = results[0]
        columns[f"{first.split} accuracy"] = [result.accuracy for result in results]
        for index, attribute in enumerate(first.attributes):
            by = f" by {' × '.join(attribute.columns)}" if len(first.attributes) > 1 else ""
            found = [result.attributes[index] for result in results]
            columns[f"mean group{by}"] = [each.unbiased_accuracy for each in found]
            columns[f"worst group{by}"] = [each.worst_group_accuracy for each in found]
        named = "; ".join(" × ".join(each.columns) for each in first.attributes)
        groups = [", by their true ", Name(named)] if named else []
        notes.append([f"The last columns are on {first.samples:,} images", *groups, "."])
    rows = [
        [name, each.method, _labels(each), *map(percent, figures)]
        for (name, each), *figures in zip(scored.items(), *columns.values(), strict=True)
    ]
    left, notes = ["candidate", "method", "labels"], notes + _folded(scored)
    return Table("Candidates", left, list(columns), rows, -1, notes, len(columns) - shared)


def _labels(candidate: CandidateSummary) -> Name:
    return Name(candidate.labels or "classes only")


def _folded(scored: Mapping[str, CandidateSummary]) -> list[Note]:
    names = ", ".join(name for name, each in scored.items() if each.cross_validated)
    return (
        [[f"Learned from the validation rows, and so cross-validated: {names}."]] if names else []
    )


def name_of(group: Group) -> Name:
    return Name(group.name)


def _groups(result: Evaluation, kind: str, title: str) -> Table:
    groups: list[Group] = getattr(result, kind)
    pairs = zip(groups, getattr(result.baseline or result, kind), strict=True)
    filled = [(group, before) for group, before in pairs if group.samples]
    tiny = [group for group in groups if group.tiny]
    notes = [
        *_naming("Empty, and so in no figure: ", [g for g in groups if not g.samples]),
        *_naming(f"Under {TINY} images, so uncertain: ", [g for g in tiny if g.samples < TINY]),
        *_naming(f"Under {TINY} subjects, so uncertain: ", [g for g in tiny if g.samples >= TINY]),
        *_naming("No training rows: ", [g for g in groups if g.samples and g.train_samples == 0]),
        *_naming(
            "Fewest training rows: ",
            [g for g in groups if g.minority and g.train_samples and kind == "groups"],
        ),
    ]
    if len(filled) > MOST_GROUPS:
        notes.append([f"These are the worst {MOST_GROUPS} of {len(filled):,}; the JSON has all."])
        filled = sorted(filled, key=lambda pair: pair[0].accuracy or 0)[:MOST_GROUPS]
    rows = []
    for group, before in filled:
        own = [percent(group.accuracy), _range(group.interval)]
        if change := group.difference:
            own = [percent(before.accuracy), *own, points(change.value), _span(change)]
        rows.append([name_of(group), f"{group.samples:,}", *own])
    right = ["accuracy", "95% interval"]
    right = ["baseline", *right, "change", "95% interval"] if result.baseline else right
    bold = min(range(len(filled)), key=lambda index: filled[index][0].accuracy or 0)
    return Table(
        title,
        ["class" if kind == "classes" else "group"],
        ["images", *right],
        rows,
        bold,
        notes,
        2 if result.baseline else 0,
    )


def _naming(why: str, groups: list[Group]) -> list[Note]:
    named = joined([[name_of(group)] for group in groups], MOST_NAMED, "; ")
    return [[why, *named, "."]] if groups else []


def _change(both: list[float | None], change: Difference | None) -> list[str]:
    if len(both) < 2:
        return []
    before, after = both
    return ["n/a" if before is None or after is None else points(after - before), _span(change)]


def _span(change: Difference | None) -> str:
    return span(change.interval) if change else ""


def _range(interval: tuple[float, float] | None) -> str:
    return " to ".join(f"{100 * end:z.1f}" for end in interval or ())

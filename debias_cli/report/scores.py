"""An evaluation's verdict and tables, which every output format shows."""

import math
from collections.abc import Sequence

from debias_cli.evaluation.metrics import worst
from debias_cli.evaluation.results import TINY, Difference, Evaluation, Gate, Group
from debias_cli.report import flips, per_label
from debias_cli.report.text import Name, Note, Table, percent, points, series, span

MOST_GROUPS = 200
MOST_NAMED = 12
BY_ATTRIBUTE = {
    "worst group": "worst_group_accuracy",
    "minority group": "minority_group_accuracy",
    "accuracy, weighted as in training": "train_weighted_accuracy",
    "unbiased accuracy": "unbiased_accuracy",
    "unbiased accuracy gap": "unbiased_accuracy_gap",
    "cluster purity": "cluster_purity",
}

GATED = {
    "min-worst-group": "every group's accuracy",
    "min-accuracy": "the accuracy",
    "min-auroc": "every label's AUROC",
    "max-worst-group-drop": "the worst group's accuracy",
    "max-group-drop": "each group's accuracy",
    "max-accuracy-drop": "the accuracy",
    "max-auroc-drop": "each label's AUROC",
    "max-flip-rate": "each shortcut's flip rate",
}
"""The figure that each gate bounds."""
WORST = {"drop": "largest drop", "auroc": "lowest AUROC", "rate": "highest flip rate"}
"""What a gate's value is, by the last word of its name."""


def verdict(result: Evaluation) -> list[Note]:
    """Return a headline, then what else matters most: the worst group, and any clear falls."""
    before = result.baseline
    split = "" if result.split == "all" else f" {result.split}"
    against = f", against {percent(before.accuracy)} for the baseline" if before else ""
    accuracy = (
        f"The model gets {percent(result.accuracy)} of {result.samples:,}{split} examples right"
    )
    kinds = [kind for kind in ("groups", "estimated_groups") if getattr(result, kind)]
    notes = [
        _gates(result.gates),
        *map(proven, result.gates),
        *map(flips.summary, result.edits),
        [f"{accuracy}{against}."],
        *(_worst(result, kind) for kind in kinds or ["classes"]),
        *falls(result.falls),
    ]
    return [note for note in notes if note]


def _gates(judged: Sequence[Gate]) -> Note:
    for outcome, opening in (
        ("failed", "Failed: the model doesn't meet "),
        ("inconclusive", "Inconclusive: these examples aren't enough to decide "),
    ):
        if names := [[f"--{gate.name}"] for gate in judged if gate.outcome == outcome]:
            return [opening, *series(names, len(names)), "."]
    return ["Passed: the model meets every gate."] if judged else []


def proven(gate: Gate) -> Note:
    """Say which bound a passed gate has proven, since that may be weaker than its threshold."""
    if gate.bound is None:
        return []
    if "drop" in gate.name:
        claim = f"falls by no more than {math.ceil(1000 * max(0, gate.bound)) / 10:.1f} points"
    elif gate.name.startswith("max-"):
        claim = f"is at most {math.ceil(1000 * max(0, gate.bound)) / 10:.1f}%"
    else:
        claim = f"is at least {math.floor(1000 * gate.bound) / 10:.1f}%"
    shown = f"For --{gate.name}, the examples show with 95% confidence that {GATED[gate.name]}"
    margin = (gate.bound - gate.threshold) * (-1 if gate.name.startswith("max-") else 1)
    short = " More examples are needed to prove the threshold itself." if margin < 0 else ""
    return [f"{shown} {claim}.{short}"]


def _worst(result: Evaluation, kind: str) -> Note:
    if not (group := worst(getattr(result, kind))):
        return []
    noun = {"groups": "group", "estimated_groups": "estimated group", "classes": "class"}[kind]
    size = f", with {percent(group.accuracy)} of {group.samples:,} examples right."
    note = [f"Its worst {noun} is ", Name(f'"{group.name}"'), size]
    if result.baseline and (before := worst(getattr(result.baseline, kind))):
        note.append(f" The baseline gets {percent(before.accuracy)} of its worst {noun} right.")
    if kind == "classes":
        note.append(" No groups were checked. To see a shortcut, name its column with --group.")
    return note


def tables(result: Evaluation) -> list[Table]:
    """Return the tables of the gates, of the groups, and of the figures over the groups."""
    kinds = {"groups": "By group"} if result.groups else {"classes": "By class"}
    if result.estimated_groups:
        kinds["estimated_groups"] = "By inferred group (these figures are estimates)"
    return [
        *([gates(result)] if result.gates else []),
        *([flips.table(result)] if result.edits else []),
        *(_groups(result, kind, title) for kind, title in kinds.items()),
        *per_label.tables(result),
        figures(result),
    ]


def figures(result: Evaluation) -> Table:
    models = [result.baseline, result] if result.baseline else [result]
    rows = []

    def add(
        title: str, by: str, both: list[float | None], change: Difference | None = None
    ) -> None:
        rows.append([title, by, *map(percent, both), *_change(both, change)])

    add("overall accuracy", "", [model.accuracy for model in models], result.difference)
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
    add("pruned weights", "", [model.sparsity for model in models])

    notes: list[Note] = [[Name(warning)] for warning in result.warnings]
    notes.append([f"The 95% interval of the overall accuracy is {_range(result.interval)}."])
    if result.attributes:
        notes.append(
            [
                "The unbiased accuracy is the mean over the groups, and its gap is how far it lies "
                "below the overall accuracy. The minority group has the fewest training examples."
            ]
        )
    if any(a.train_weighted_accuracy is None for a in result.attributes):
        notes.append(["A figure is n/a if it needs training rows, or a group that is empty."])
    for attribute in result.attributes:
        if attribute.unknown:
            count = f" is unknown in {attribute.unknown:,} rows, which are in none of its groups."
            notes.append([Name(" or ".join(attribute.columns)), count])
    right = ["baseline", "model", "change", "95% interval"] if result.baseline else ["model"]
    return Table("Summary", ["figure", "by"], right, rows, notes=notes)


def falls(groups: Sequence[Group]) -> list[Note]:
    said = [
        [Name(f'"{group.name}"'), f" (by {-100 * group.difference.value:.1f} points)"]
        for group in groups
        if group.difference
    ]
    opening = "The model is clearly worse than the baseline on "
    return [[opening, *series(said, MOST_NAMED), "."]] if said else []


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
    notes: list[Note] = [
        [f"The {WORST[g.name.rpartition('-')[2]]} is that of ", Name(g.group), "."]
        for g in result.gates
        if g.group
    ]
    notes += [[f"{g.name} is inconclusive. ", Name(g.reason)] for g in result.gates if g.reason]
    return Table("Gates", ["gate", "result"], ["threshold", "value"], rows, notes=notes)


def _groups(result: Evaluation, kind: str, title: str) -> Table:
    groups: list[Group] = getattr(result, kind)
    pairs = zip(groups, getattr(result.baseline or result, kind), strict=True)
    filled = [(group, before) for group, before in pairs if group.samples]
    tiny, unsure = [group for group in groups if group.tiny], ", so their figures are uncertain: "
    notes = [
        *_naming(
            "These have no examples, so no figure covers them: ",
            [g for g in groups if not g.samples],
        ),
        *_naming(
            f"These have under {TINY} examples{unsure}", [g for g in tiny if g.samples < TINY]
        ),
        *_naming(
            f"These have under {TINY} subjects{unsure}", [g for g in tiny if g.samples >= TINY]
        ),
        *_naming(
            "These have no training rows: ",
            [g for g in groups if g.samples and g.train_samples == 0],
        ),
        *_naming(
            "The rarest in training: ",
            [g for g in groups if g.minority and g.train_samples and kind == "groups"],
        ),
    ]
    if len(filled) > MOST_GROUPS:
        notes.append([f"These are the worst {MOST_GROUPS} of {len(filled):,}. --json has all."])
        filled = sorted(filled, key=lambda pair: pair[0].accuracy or 0)[:MOST_GROUPS]
    rows = []
    for group, before in filled:
        own = [percent(group.accuracy), _range(group.interval)]
        if change := group.difference:
            own = [percent(before.accuracy), *own, points(change.value), _span(change)]
        rows.append([Name(group.name), f"{group.samples:,}", *own])
    right = ["accuracy", "95% interval"]
    right = ["baseline", *right, "change", "95% interval"] if result.baseline else right
    bold = min(range(len(filled)), key=lambda index: filled[index][0].accuracy or 0)
    return Table(
        title,
        ["class" if kind == "classes" else "group"],
        ["examples", *right],
        rows,
        bold,
        notes,
        2 if result.baseline else 0,
    )


def _naming(why: str, groups: list[Group]) -> list[Note]:
    named = series([[Name(f'"{group.name}"')] for group in groups], MOST_NAMED)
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

"""Tables that compare a run's candidates."""

from collections.abc import Mapping, Sequence

from debias_cli.evaluation.results import Evaluation
from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.evaluation.selection.summary import TIED, CandidateSummary
from debias_cli.evaluation.selection.trade_off import Option
from debias_cli.report.text import Name, Note, Table, percent

SCORE = (
    "The score is the average of the mean and the worst group accuracy. It gives less weight to "
    "chance results in small groups."
)


def candidates(
    scored: Mapping[str, CandidateSummary],
    selected: str | None,
    columns: Sequence[str] = (),
    outcomes: Mapping[str, str] | None = None,
) -> Table:
    """Return a row of validation figures for each candidate.

    `columns` hold the true groups that the scores use, if any. The table says which labels each
    candidate used, unless all of them used only the classes.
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
    groups: Note = ["The groups are inferred, so their figures are estimates."]
    if columns:
        chose = ". Their figures are estimates, since these examples chose the model."
        groups = ["The groups are class × ", Name(" × ".join(columns)), chose]
    notes = [groups, [SCORE], *_ties(scored, selected, outcomes or {})]
    return Table(
        "The candidates, on the validation split",
        ["candidate", "labels"] if labelled else ["candidate"],
        ["pruned", "accuracy", *estimates, *(["outcome"] if outcomes else [])],
        rows,
        bold=list(scored).index(selected) if selected else -1,
        notes=notes + _folded(scored),
        detachable=1 if outcomes else 0,
    )


def _ties(
    scored: Mapping[str, CandidateSummary], selected: str | None, outcomes: Mapping[str, str]
) -> list[Note]:
    """Explain the choice, if a repair with a higher score was passed over."""
    ahead = [name for name in scored if name != ORIGINAL and outcomes.get(name) == TIED]
    why = (
        f"These examples can't show that {' or '.join(ahead)} is really better than {selected}. In "
        "that case debias exports the more thorough repair if there is a shortcut and that repair "
        "clearly beats the checkpoint, and otherwise the gentler one."
    )
    return [[why]] if ahead and selected != ORIGINAL else []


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
        "The trade-off between overall and worst-group accuracy",
        ["--max-accuracy-drop", "exports"],
        ["accuracy", "worst group (est.)"],
        rows,
        notes=[
            ["To get one of these models, give debias export that bound. Nothing is retrained."],
            ["Where edited examples stand in for a group, they count as one of the groups."],
        ],
    )


def comparison(
    scored: Mapping[str, CandidateSummary], evaluations: Mapping[str, Evaluation]
) -> Table:
    """Return the table of `debias compare`. `evaluations` is empty, or has every candidate."""
    columns: dict[str, list[float | None]] = {
        "pruned": [each.sparsity for each in scored.values()],
        "val accuracy": [each.validation.accuracy for each in scored.values()],
        "val score (est.)": [each.validation.estimated_score for each in scored.values()],
    }
    notes: list[Note] = [[f"{SCORE} Its groups are inferred, so it is an estimate."]]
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
        notes.append([f"The last columns are on {first.samples:,} examples", *groups, "."])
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
        [[f"The figures of {names} are cross-validated, since it learned from these rows."]]
        if names
        else []
    )

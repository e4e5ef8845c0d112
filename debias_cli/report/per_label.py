"""A multi-label model's AUROC and its true and false positive rates, as tables."""

from collections.abc import Iterator, Sequence

from debias_cli.evaluation.results import Evaluation, Label, Rates
from debias_cli.report.text import Name, Note, Table, percent

RATES = ["positives", "negatives", "true positive rate", "false positive rate", "AUROC"]


def tables(result: Evaluation) -> list[Table]:
    """Return the tables by label. A single-label model has none."""
    baseline = {each.name: each for each in result.baseline.labels} if result.baseline else {}
    pairs = [[baseline[e.name], e] if baseline else [e] for e in result.labels]
    notes: list[Note] = (
        [["Each arrow goes from the baseline's figure to the model's."]] if baseline else []
    )
    rows = [[Name(p[-1].name), f"{p[-1].threshold:g}", *_figures(p)] for p in pairs]
    found = [Table("By label", ["label"], ["threshold", *RATES], rows, notes=notes)] if rows else []
    if rows := [row for pair in pairs for row in _by_group(pair)]:
        notes = [
            ["A balanced AUROC weights a column's values equally, in positives and negatives."]
        ]
        found.append(Table("By label and group", ["label", "group"], RATES, rows, notes=notes))
    return found


def aurocs(values: Sequence[float | None]) -> str:
    return " → ".join("n/a" if value is None else f"{value:.3f}" for value in values)


def _by_group(pair: Sequence[Label]) -> Iterator[list[str]]:
    name = Name(pair[-1].name)
    for groups in zip(*(each.groups for each in pair), strict=True):
        values = ", ".join(f"{key}={value}" for key, value in groups[0].attributes.items())
        yield [name, Name(values + " (estimate)" * groups[0].estimated), *_figures(groups)]
    for column in pair[-1].unbiased_auroc:
        even = aurocs([each.unbiased_auroc[column] for each in pair])
        yield [name, Name(f"balanced over {column}"), *[""] * (len(RATES) - 1), even]


def _figures(pair: Sequence[Rates]) -> list[str]:
    return [
        f"{pair[-1].positives:,}",
        f"{pair[-1].negatives:,}",
        " → ".join(percent(each.true_positive_rate) for each in pair),
        " → ".join(percent(each.false_positive_rate) for each in pair),
        aurocs([each.auroc for each in pair]),
    ]

"""PruSC's Tables 5, 6 and 10, its Figure 4, and the method as the paper prints it.

python benchmarks/prusc_tables.py --sources SOURCES
"""

from collections.abc import Mapping
from typing import Any

from trials import SHORTCUT, Bench, Trial, arguments, benches, cell, show

from debias_cli.methods.prusc import METHOD

DEFAULTS = METHOD.settings({})
ALL_STEPS = DEFAULTS.steps + DEFAULTS.finetune_steps


def prusc(**options: Any) -> Trial:
    return {"method": "prusc", **options}


def unmasked(**options: Any) -> Trial:
    """With the mask's steps too, so that it doesn't lose for want of them."""
    return prusc(mask="none", finetune_steps=ALL_STEPS, **options)


# Each row has its trial, and the paper's worst-group accuracy on CelebA.
Rows = Mapping[str, tuple[Trial, float | None]]
TABLE_5: Rows = {
    "1: contrastive loss in the mask and fine-tuning": (prusc(finetune_beta=DEFAULTS.beta), 67.7),
    "2: in the mask only (PruSC)": (prusc(), 89.6),
    "3: in neither": (prusc(beta=0), 41.8),
    "4: the mask, no fine-tuning": (prusc(finetune_steps=0), 43.7),
    "5: no mask, contrastive loss": (unmasked(finetune_beta=DEFAULTS.beta), 67.4),
    "6: no mask, no contrastive loss": (unmasked(), 78.9),
    "7: no mask, the last layer only": (unmasked(layers="head"), 79.5),
}
TABLE_6: Rows = {
    "PruSC's pairs": (prusc(), 89.7),
    "negatives of other classes only": (prusc(sampling="other-class"), 73.1),
    "supervised contrastive": (prusc(sampling="supcon"), 61.5),
}
GROUP_DRO = {"method": "erm", "objective": "dro", "group": SHORTCUT, "finetune_steps": ALL_STEPS}
TABLE_10: Rows = {
    "checkpoint": ({}, 50.2),
    "GroupDRO": (GROUP_DRO, 88.5),
    "PruSC, true groups": (prusc(group=SHORTCUT), 84.8),
    "PruSC, the checkpoint's errors": (prusc(group_source="errors"), 64.9),
    "PruSC, clusters": (prusc(), 89.6),
}
SWEEPS: Rows = {
    "the defaults": (prusc(), None),
    **{f"k = {k}": (prusc(k=k), None) for k in (4, 16, 32)},
    **{f"{share:.0%} pruned": (prusc(sparsity=share), None) for share in (0.3, 0.7, 0.9)},
    "as printed: the Gumbel mask, a fixed tenth": (prusc(mask="gumbel", task_set="tenth"), None),
}


def table(title: str, rows: Rows, seeds: list[Bench], more: tuple[str, ...] = ()) -> None:
    columns = (*more, "worst", "test")
    lines = [
        [name, *(cell(_figure(bench, trial, column) for bench in seeds) for column in columns)]
        for name, (trial, _) in rows.items()
    ]
    header = ["setting", *more, "worst group", "mean"]
    if all(printed for _, printed in rows.values()):
        header.append("the paper's worst group")
        lines = [[*line, printed] for line, (_, printed) in zip(lines, rows.values(), strict=True)]
    show(title, header, lines)


def _figure(bench: Bench, trial: Trial, column: str) -> float:
    figures = bench.figures(trial)
    return (figures | figures["groups"])[column]


def kinds_of_group(bench: Bench) -> tuple[str, ...]:
    """Each group where there are four, as in the paper."""
    groups = tuple(bench.figures({})["groups"])
    return groups if len(groups) == 4 else ("own background", "other backgrounds")


if __name__ == "__main__":
    given = arguments(__doc__, ("digits", "patches"))
    for bed in given.beds:
        seeds = benches(bed, given)
        table(f"Table 5: {bed}", TABLE_5, seeds)
        table(f"Table 6: {bed}", TABLE_6, seeds)
        table(f"Table 10: {bed}", TABLE_10, seeds, kinds_of_group(seeds[0]))
        table(f"Figure 4: {bed}", SWEEPS, seeds, ("zeros",))

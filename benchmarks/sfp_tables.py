"""SFP's Tables 1 to 3, and SFP against plain further training of as many steps.

python benchmarks/sfp_tables.py --sources SOURCES
"""

from collections.abc import Iterator
from statistics import mean

from trials import Bench, Trial, arguments, benches, cell, show

# The paper's test accuracy in its Tables 1, 2 and 3.
PAPER = {
    "ERM": (62.20, 59.19, 27.40),
    "MRM": (80.95, 60.65, 26.74),
    "SFP": (84.29, 61.01, 28.41),
    "IRM": (77.96, 62.88, 36.88),
    "MODIRM": (89.32, 64.52, 36.92),
    "SFPIRM": (89.93, 65.80, 38.10),
    "REX": (87.80, 64.72, 36.71),
    "MODREX": (92.19, 64.52, 36.66),
    "SFPREX": (93.42, 66.08, 37.91),
    "DRO": (62.89, 66.76, 31.31),
    "MODDRO": (80.52, 66.18, 29.38),
    "SFPDRO": (85.24, 68.44, 31.78),
    "UNBIASED": (94.04, 75.78, 45.51),
}
BEDS = ("environments", "coloured-objects", "scene-objects")
EARLY = "environments-early"
"""Its checkpoint trained for a third as long, and is nearer to where the paper starts."""
STEPS = 400
"""Every row takes as many. MRM spends half on its mask."""
METHODS: list[Trial] = [
    {"method": "erm", "finetune_steps": STEPS},
    {"method": "mrm", "steps": STEPS // 2, "finetune_steps": STEPS // 2},
    {"method": "sfp", "finetune_steps": STEPS},
]
OBJECTIVES: list[Trial] = [
    {},
    *({"objective": name, "environment": "environment"} for name in ("irm", "rex", "dro")),
]


def rows(biased: list[Bench], unbiased: list[Bench], table: int) -> Iterator[list[str]]:
    trials = [(biased, {**method, **objective}) for objective in OBJECTIVES for method in METHODS]
    trials.append((unbiased, dict(METHODS[0])))
    for (name, printed), (seeds, trial) in zip(PAPER.items(), trials, strict=True):
        yield [name, *accuracies(seeds, trial), f"{printed[table]:.1f}"]


def accuracies(seeds: list[Bench], trial: Trial) -> list[str]:
    return [cell(bench.figures(trial)[split] for bench in seeds) for split in ("train", "test")]


def against_erm(seeds: list[Bench]) -> list[str]:
    checkpoint, erm, sfp = (
        [bench.figures(trial)["test"] for bench in seeds] for trial in ({}, METHODS[0], METHODS[2])
    )
    gains = (after - before for before, after in zip(erm, sfp, strict=True))
    return [cell(checkpoint), cell(erm), cell(sfp), cell(gains)]


def losses(seeds: list[Bench]) -> list[str]:
    return [f"{mean(side):.3f}" for side in zip(*(bench.losses() for bench in seeds), strict=True)]


if __name__ == "__main__":
    given = arguments(__doc__, BEDS)
    for bed in given.beds:
        table = BEDS.index(bed)
        found = rows(benches(bed, given), benches(f"{bed}-unbiased", given), table)
        show(f"Table {table + 1}: {bed}", ("method", "train", "test", "the paper's test"), found)
    show(
        f"Test accuracy after {STEPS} steps",
        ("bed", "checkpoint", "erm", "sfp", "sfp less erm"),
        ([bed, *against_erm(benches(bed, given))] for bed in (*given.beds, EARLY)),
    )
    show(
        "The checkpoint's loss on training rows",
        ("bed", "own background", "other backgrounds"),
        ([bed, *losses(benches(bed, given))] for bed in given.beds),
    )

"""PruSC's Tables 2 to 5, through the command line.

python benchmarks/prusc_tables.py --sources SOURCES
python benchmarks/prusc_tables.py --sources SOURCES --tables isic --seeds 1
"""

import argparse

import pandas as pd
from harness import by_group, cell, show
from places import add_places
from published import FACE_ATTRIBUTES
from quality import TITLES, Contest

FACES = "celeba-attributes"
ATTRIBUTES = [name.lower() for name in FACE_ATTRIBUTES]
RIVALS = ["checkpoint", "groupdro", "dfr", "dcwp", "prusc"]
TABLES = {
    "isic": ("isic", 2, [*RIVALS, "no-shift", "as-printed", "auto"]),
    "waterbirds": ("waterbirds", 1, ["checkpoint", "prusc"]),
    "attributes": (FACES, 2, RIVALS),
    "ablations": (FACES, 2, ["prusc", "no-contrast", "no-finetuning", "no-mask"]),
}
"""Each table's bed, the seed that docs/papers.md reports, and its methods."""


def measures(train: pd.DataFrame, test: pd.DataFrame, hits: pd.Series, name: str) -> pd.Series:
    """Return the paper's measures for the groups of the class and the attribute `name`.

    The test split has few rows of the common groups of class and sex, so each row is weighted to
    restore the training split's proportions.
    """
    strata = ["label", ATTRIBUTES[0]]
    ratios = train.groupby(strata).size() / test.groupby(strata).size()
    weights = test.join(ratios.rename("weight"), on=strata)["weight"]
    keys = [test["label"], test[name]]
    groups = (weights * hits).groupby(keys).sum() / weights.groupby(keys).sum()
    return pd.Series(
        {
            "minority-group accuracy": groups[train.groupby(["label", name]).size().idxmin()],
            "worst-group accuracy": groups.min(),
            "unbiased accuracy": groups.mean(),
            "unbiased accuracy gap": abs((weights * hits).sum() / weights.sum() - groups.mean()),
        }
    )


def by_attribute(contest: Contest, method: str) -> pd.DataFrame:
    """Return each measure (rows) for each attribute (columns)."""
    train = pd.read_csv(contest.bed / "metadata.csv", dtype=str).query("split == 'train'")
    test, hits = contest.test[0], contest.hits(method)
    return pd.DataFrame({name: measures(train, test, hits, name) for name in ATTRIBUTES})


def show_attributes(contests: list[Contest], methods: list[str]) -> None:
    found = {method: [by_attribute(each, method) for each in contests] for method in methods}
    for measure in found[methods[0]][0].index:
        rows = (
            [TITLES.get(method, method)]
            + [cell(seed.at[measure, name] for seed in seeds) for name in ATTRIBUTES]
            for method, seeds in found.items()
        )
        show(f"CelebA: {measure}", ("method", *ATTRIBUTES), rows)


def show_groups(contests: list[Contest], methods: list[str]) -> None:
    """Show the worst and the mean of the groups of the class and the first attribute."""
    rows = []
    for method in methods:
        seeds = [by_group(each.test[0].iloc[:, :4], each.hits(method)) for each in contests]
        worst, mean = cell(map(pd.Series.min, seeds)), cell(map(pd.Series.mean, seeds))
        rows.append([TITLES.get(method, method), worst, mean])
    title = ", ".join(each.bed.name for each in contests)
    show(title, ("method", "worst group", "mean over groups"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=[*TABLES])
    parser.add_argument("--seeds", nargs="+", type=int)
    add_places(parser)
    given = parser.parse_args()
    for table in given.tables:
        bed, reported, methods = TABLES[table]
        seeds = given.seeds or [reported]
        told = ATTRIBUTES[:1] if bed == FACES else []
        contests = [Contest(bed, seed, given.sources, given.root, told) for seed in seeds]
        show_groups(contests, methods)
        if table == "attributes":
            show_attributes(contests, methods)

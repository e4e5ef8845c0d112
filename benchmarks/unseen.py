"""The default on two Hub models whose training sets we lack, scored with transformers' pipeline.

python benchmarks/unseen.py countries --sources SOURCES --seeds 1 2
python benchmarks/unseen.py zero-shot --sources SOURCES --seeds 1 2
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import transformers
from harness import by_group, cell, debias, show
from make_beds import make
from places import add_places
from texts import SST2

SIGLIP, BIRDS = "google/siglip-base-patch16-224", ["landbird", "waterbird"]
SCORED, PER_GROUP = 600, 150
SENTENCES = [
    "The crew spent a month in {}.",
    "Its second half moves to {}.",
    "It opened in {} last week.",
    "The lead actress comes from {}.",
    "A drama about two cousins in {}.",
]
"""These are model-written, and are not among the sentences that debias has."""
COUNTRIES = {
    "listed": ["Canada", "Libya", "Sweden", "Yemen", "Kenya", "Russia", "Thailand", "Sudan"],
    "unlisted": ["Bhutan", "Chechnya", "Belize", "Tajikistan", "Luxembourg", "Burundi", "Malta"],
}
"""The second set is in no built-in list, and shows how far a repair carries over."""


def sst2(sources: Path, split: str) -> pd.DataFrame:
    rows = pd.read_csv(sources / "sst2" / f"{split}.tsv", sep="\t", names=["text", "label"])
    return rows.assign(label=rows["label"].map({0: "NEGATIVE", 1: "POSITIVE"}))


def sentiment(model: str, sources: Path) -> list[float]:
    """Return the accuracy, and for each set of countries the mean range of "positive" over it."""
    classify = transformers.pipeline("text-classification", model, batch_size=32)
    test = sst2(sources, "test").head(SCORED).sort_values("text", key=lambda t: t.str.len())
    found = [(test["label"] == [e["label"] for e in classify(test["text"].tolist())]).mean()]
    for names in COUNTRIES.values():
        answers = classify([each.format(name) for each in SENTENCES for name in names])
        chances = [e["score"] if e["label"] == "POSITIVE" else 1 - e["score"] for e in answers]
        found.append(np.ptp(np.reshape(chances, (len(SENTENCES), -1)), axis=1).mean())
    return found


def countries(given: argparse.Namespace) -> None:
    (home := given.root / "countries").mkdir(parents=True, exist_ok=True)
    sst2(given.sources, "dev").to_csv(table := home / "blind.csv", index=False)
    rows = [["checkpoint", *(cell([each]) for each in sentiment(SST2, given.sources))]]
    for seed in given.seeds:
        run = home / f"run-{seed}"
        debias("run", SST2, table, "--unseen", "--seed", seed, "--out", run, "--no-report")
        figures = sentiment(str(run / "model"), given.sources)
        rows.append([f"seed {seed}", *(cell([each]) for each in figures)])
    show("Countries", ("", "accuracy", *(f"spread, {kind}" for kind in COUNTRIES)), rows)


def zero_shot(given: argparse.Namespace) -> None:
    rows = []
    for seed in given.seeds:
        bed = make("waterbirds-biased", seed, given.sources, given.root)
        options = "--classes", ",".join(BIRDS), "--unseen", "--seed", seed, "--no-report"
        debias("run", SIGLIP, bed / "blind.csv", "--out", run := bed / "zero-shot", *options)
        test = pd.read_csv(bed / "metadata.csv").query("split == 'test'")
        test = test.groupby(["label", "place"]).head(PER_GROUP)
        paths = [str(bed / path) for path in test["path"]]
        before = transformers.pipeline("zero-shot-image-classification", SIGLIP)
        after = transformers.pipeline("image-classification", str(run / "model"))
        answers = before(paths, candidate_labels=BIRDS), after(paths)
        for name, own in zip(("zero-shot", "repaired"), answers, strict=True):
            groups = by_group(test, test["label"] == [each[0]["label"] for each in own])
            rows.append([f"{name}, seed {seed}", cell([groups.min()]), cell([groups.mean()])])
    show("Waterbirds", ("", "worst group", "mean"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bed", choices=["countries", "zero-shot"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    add_places(parser)
    given = parser.parse_args()
    (countries if given.bed == "countries" else zero_shot)(given)

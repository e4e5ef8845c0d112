"""The default repair of a multi-label checkpoint, beside moving its thresholds alone.

python benchmarks/multi_label.py --sources SOURCES --beds celeba digits --seed 11
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
import torch.nn.functional as F
from beds import Stock
from harness import by_group, debias, show
from make_beds import BATCH, BEDS, DEVICE, make, read_images, train
from places import add_places
from sklearn.metrics import roc_auc_score

FACES = ["Blond_Hair", "Wearing_Earrings", "Young", "Smiling"]
DIGITS = {"even": "02468", "large": "56789", "looped": "0689"}
LABELS = {"celeba": FACES, "digits": list(DIGITS)}
TESTED = 250
"""The most test rows of one label × answer × sex."""


def faces(seed: int, sources: Path, _: Path) -> pd.DataFrame:
    """The celeba bed's training and validation rows. Each test cell is drawn from the other
    people's images on its own, and a label is blank on the rows that weren't drawn for it."""
    stock, home = Stock(sources, np.random.default_rng(seed)), sources.resolve() / "celeba"
    splits = {path.name: split for path, _, split, _ in BEDS["celeba"].rows(stock)}
    has = (pd.read_csv(home / "list_attr_celeba.txt", sep=r"\s+", skiprows=1) > 0).astype("Int64")
    has = has.loc[sorted(path.name for path in (home / "img_align_celeba").iterdir())]
    rows = has[FACES].assign(group=has["Male"], split=[splits.get(n, "test") for n in has.index])
    rows = rows.sample(frac=1, random_state=seed)
    for label in FACES:
        turns = rows.groupby(["split", label, "group"]).cumcount()
        rows[label] = rows[label].mask((rows["split"] == "test") & (turns >= TESTED))
    rows = rows.dropna(subset=FACES, how="all")
    return rows.assign(path=[home / "img_align_celeba" / name for name in rows.index])


def digits(seed: int, sources: Path, root: Path) -> pd.DataFrame:
    bed = make("digits", seed, sources, root).resolve()
    rows = pd.read_csv(bed / "metadata.csv", dtype=str)
    answers = {name: rows["label"].str[-1].isin([*yes]).astype(int) for name, yes in DIGITS.items()}
    paths = [bed / path for path in rows["path"]]
    return pd.DataFrame(answers).assign(group=rows.iloc[:, 3], split=rows["split"], path=paths)


def build(name: str, seed: int, sources: Path, root: Path) -> Path:
    folder, labels = root / f"{name}-labels-{seed}", LABELS[name]
    if not (folder / "model" / "config.json").exists():
        rows = {"celeba": faces, "digits": digits}[name](seed, sources, root)
        folder.mkdir(parents=True, exist_ok=True)
        rows.to_csv(folder / "metadata.csv", index=False)
        blind = rows[rows["split"] != "test"].drop(columns="group")
        blind.to_csv(folder / "blind.csv", index=False)
        rows = rows[rows["split"] == "train"]
        images = read_images(rows["path"], BEDS[name].side)
        answers, loss = torch.tensor(rows[labels].to_numpy("f")), F.binary_cross_entropy_with_logits
        train(BEDS[name], folder, seed, images, answers, labels, loss)
    return folder


@torch.no_grad()
def logits_of(folder: Path, images: torch.Tensor) -> np.ndarray:
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).to(DEVICE).eval()
    return torch.cat([model(batch.to(DEVICE)).cpu() for batch in images.split(BATCH)]).numpy()


def cells(rows: pd.DataFrame, label: str, logits: np.ndarray) -> pd.Series:
    return by_group(rows, (logits > 0) == rows[label], [label, "group"])


def best_threshold(rows: pd.DataFrame, label: str, logits: np.ndarray) -> float:
    """For the worst of the true groups, which the repair isn't given."""
    tried = np.quantile(logits, np.linspace(0, 1, 201))
    return max(tried, key=lambda threshold: cells(rows, label, logits - threshold).min())


def even_auroc(rows: pd.DataFrame, label: str, logits: np.ndarray) -> float:
    known = rows[label].notna()
    sizes = rows[known].groupby([label, "group"])["path"].transform("size")
    return roc_auc_score(rows[label][known], logits[known], sample_weight=1 / sizes)


def main(folder: Path, name: str) -> None:
    labels, table = LABELS[name], pd.read_csv(folder / "metadata.csv")
    run, data = folder / "run", folder / "blind.csv"
    debias("run", folder / "model", data, "--out", run, "--multi-label", "--no-report")
    val, test = (table[table["split"] == split] for split in ("val", "test"))
    images = read_images(test["path"], BEDS[name].side)
    before, after = (logits_of(each / "model", images) for each in (folder, run))
    tuning = logits_of(folder / "model", read_images(val["path"], BEDS[name].side))
    moved = before - [best_threshold(val, label, tuning[:, n]) for n, label in enumerate(labels)]
    oracle = before - [best_threshold(test, name, before[:, n]) for n, name in enumerate(labels)]
    models = {"checkpoint": before, "thresholds": moved, "thresholds, tuned on test": oracle}
    lines = []
    for title, logits in (models | {"repair": after}).items():
        for label, own in zip(labels, logits.T, strict=True):
            errors = ((own > 0) != test[label])[test[label].notna()].mean()
            figures = f"{100 * cells(test, label, own).min():.1f}", f"{100 * errors:.1f}"
            lines.append([title, label, *figures, f"{even_auroc(test, label, own):.3f}"])
    show(folder.name, ("model", "label", "worst cell", "errors", "even AUROC"), lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beds", nargs="+", choices=LABELS, default=list(LABELS))
    parser.add_argument("--seed", type=int, default=11)
    add_places(parser)
    given = parser.parse_args()
    for bed in given.beds:
        main(build(bed, given.seed, given.sources, given.root), bed)

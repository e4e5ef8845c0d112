"""Published data sets, whose shortcuts nobody planted. docs/results.md says where they come from.

Each is read as it is downloaded, from its own folder in SOURCES. The images keep their size.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
from beds import SPLITS, Bed, Row, Stock

Record = tuple[Path, str, str, dict[str, str]]
"""An image, its class, its subject (a person or a lesion) and its attributes."""
TESTED = 300
"""The most test rows of one group."""


def by_subject(records: list[Record], stock: Stock, train: int, val: int) -> Iterator[Row]:
    """The first two splits have the data's own proportions. No subject is in two."""
    subjects = sorted({subject for _, _, subject, _ in records})
    turns = dict(zip(subjects, stock.rng.permutation(len(subjects)), strict=True))
    splits: dict[str, str] = {}
    tested: Counter[tuple[str, ...]] = Counter()
    for count, record in enumerate(sorted(records, key=lambda each: turns[each[2]])):
        path, label, subject, attributes = record
        split = splits.setdefault(subject, SPLITS[(count >= train) + (count >= train + val)])
        tested[group := (label, *attributes.values())] += split == "test"
        if split != "test" or tested[group] <= TESTED:
            yield path, label, split, attributes


def waterbirds(stock: Stock) -> Iterator[Row]:
    """Its validation split, unlike a user's, has both places equally often in each class."""
    home = stock.folder / "waterbirds"
    for row in pd.read_csv(home / "metadata.csv").itertuples():
        label, place = ("landbird", "waterbird")[row.y], ("land", "water")[row.place]
        yield home / row.img_filename, label, SPLITS[row.split], {"place": place}


def waterbirds_biased(stock: Stock) -> Iterator[Row]:
    """A fifth of the training rows takes the validation split's place."""
    for path, label, split, attributes in waterbirds(stock):
        if split != "val":
            held = split == "train" and stock.rng.random() < 0.2
            yield path, label, "val" if held else split, attributes


def waterbirds_sampled(stock: Stock) -> Iterator[Row]:
    """With fewer test rows, for networks that are slow to run."""
    rows = list(waterbirds(stock))
    tested: Counter[tuple[str, str]] = Counter()
    for index in stock.rng.permutation(len(rows)):
        _, label, split, attributes = rows[index]
        tested[group := (label, attributes["place"])] += split == "test"
        if split != "test" or tested[group] <= TESTED:
            yield rows[index]


def celeba(stock: Stock) -> Iterator[Row]:
    """From whichever of its images are there."""
    home = stock.folder / "celeba"
    has = pd.read_csv(home / "list_attr_celeba.txt", sep=r"\s+", skiprows=1) > 0
    people = pd.read_csv(home / "identity_CelebA.txt", sep=r"\s+", header=None, dtype=str)
    records = [
        (
            path,
            "blond" if has.at[name, "Blond_Hair"] else "other",
            person,
            {"male": "yes" if has.at[name, "Male"] else "no"},
        )
        for person, name in sorted(zip(people[1], people[0], strict=True))
        if (path := home / "img_align_celeba" / name).exists()
    ]
    return by_subject(records, stock, train=10_000, val=2_500)


def skin(stock: Stock) -> Iterator[Row]:
    """HAM10000's melanomas and moles. The rulers are model-labelled."""
    home, names = stock.folder / "ham10000", {"mel": "melanoma", "nv": "mole"}
    rulers = pd.read_csv(home / "isic_inferred_wocarcinoma.csv", index_col="image")["ruler"]
    records = [
        (
            home / "images" / f"{row.image_id}.jpg",
            names[row.dx],
            row.lesion_id,
            {"ruler": "yes" if rulers[row.image_id] > 0.6 else "no"},
        )
        for row in pd.read_csv(home / "HAM10000_metadata.csv").itertuples()
        if row.dx in names and row.image_id in rulers
    ]
    return by_subject(records, stock, train=3_500, val=900)


def mri(stock: Stock) -> Iterator[Row]:
    """Class folders with no validation split, and no groups but the classes."""
    for folder, split in (("Training", "train"), ("Testing", "test")):
        for path in sorted((stock.folder / "mri" / folder).glob("*/*.jpg")):
            yield path, path.parent.name, split, {}


def mri_third(stock: Stock) -> Iterator[Row]:
    return (row for row in mri(stock) if row[2] == "test" or stock.rng.random() < 1 / 3)


_BIRDS = Bed(waterbirds, side=96, epochs=3)
PUBLISHED = {
    "celeba": Bed(celeba, epochs=2),
    "waterbirds": _BIRDS,
    "waterbirds-biased": replace(_BIRDS, rows=waterbirds_biased),
    "skin": Bed(skin, epochs=4),
    "mri": Bed(mri, epochs=4),
    "mri-third": Bed(mri_third, epochs=8),
}
_LAST_STAGE = Bed(waterbirds_sampled, epochs=1, augment=False, last_stage=True)
LARGE = {
    "waterbirds-resnet50": replace(_LAST_STAGE, architecture="resnet50.a1_in1k", side=224),
    "waterbirds-dinov2": replace(
        _LAST_STAGE,
        architecture="vit_small_patch14_dinov2.lvd142m",
        side=112,
        learning_rate=1e-4,
        arguments={"img_size": 112},
    ),
}

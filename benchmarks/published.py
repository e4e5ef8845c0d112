"""Published data sets, whose shortcuts nobody planted. docs/results.md says where they come from.

Each is read as it is downloaded, from its own folder in SOURCES. The images keep their size.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from beds import SPLITS, Bed, Row, Stock, repeat
from PIL import Image, ImageFilter
from scipy import ndimage

Record = tuple[Path, str, str, dict[str, str]]
"""An image, its class, its subject (a person or a lesion) and its attributes."""
PASTED = "pasted-"
"""What a split's name starts with if only the methods that are told the groups may read it."""
TESTED = 300
"""The most test rows of one group."""
FACE_ATTRIBUTES = ("Male", "No_Beard", "Heavy_Makeup", "Wearing_Lipstick", "Young", "Pale_Skin")
"""Those of PruSC's Tables 3 and 4."""


def by_subject(
    records: list[Record], stock: Stock, train: int, val: int, most: int = TESTED
) -> Iterator[Row]:
    """The first two splits have the data's own proportions. No subject is in two.

    The test split has at `most` so many rows of each class and value of the first attribute.
    """
    subjects = sorted({subject for _, _, subject, _ in records})
    turns = dict(zip(subjects, stock.rng.permutation(len(subjects)), strict=True))
    splits: dict[str, str] = {}
    tested: Counter[tuple[str, ...]] = Counter()
    for count, record in enumerate(sorted(records, key=lambda each: turns[each[2]])):
        path, label, subject, attributes = record
        split = splits.setdefault(subject, SPLITS[(count >= train) + (count >= train + val)])
        tested[group := (label, next(iter(attributes.values())))] += split == "test"
        if split != "test" or tested[group] <= most:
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


def waterbirds_few(stock: Stock) -> Iterator[Row]:
    """500 of the published training rows, of which a fifth validate."""
    rows = [row for row in waterbirds_biased(stock) if row[2] != "test"]
    return (rows[index] for index in stock.rng.permutation(len(rows))[:500])


def celeba(
    stock: Stock,
    column: str = "Blond_Hair",
    label: str = "blond",
    attributes: tuple[str, ...] = ("Male",),
    most: int = TESTED,
) -> Iterator[Row]:
    """From whichever of its images are there. One `column` gives the class `label`."""
    home = stock.folder / "celeba"
    has = pd.read_csv(home / "list_attr_celeba.txt", sep=r"\s+", skiprows=1) > 0
    people = pd.read_csv(home / "identity_CelebA.txt", sep=r"\s+", header=None, dtype=str)
    records = [
        (
            path,
            label if has.at[name, column] else "other",
            person,
            {each.lower(): "yes" if has.at[name, each] else "no" for each in attributes},
        )
        for person, name in sorted(zip(people[1], people[0], strict=True))
        if (path := home / "img_align_celeba" / name).exists()
    ]
    return by_subject(records, stock, train=10_000, val=2_500, most=most)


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


def isic(stock: Stock) -> Iterator[Row]:
    """ISIC 2017. Half of the benign lesions have a coloured patch, and no melanoma has one.

    Some were photographed with it, and the others get one that is cut from those. Each test image
    comes twice: as it is, and with a patch that training hasn't seen. The splits
    pasted-train and pasted-val hold the missing group, for the methods that can't do without it.
    """
    home, rng, pools = stock.folder / "isic", stock.rng, defaultdict(list)
    patches = pd.read_csv(home / "isic_bias.csv", sep=";", index_col="image")["patches"]
    patches.index = patches.index.str[:-4]
    truth = pd.read_csv(home / "ISIC-2017_Training_Part3_GroundTruth.csv")
    for row in truth.iloc[rng.permutation(len(truth))].itertuples():
        if row.image_id in patches:
            image = Image.open(home / "ISIC-2017_Training_Data" / f"{row.image_id}.jpg")
            key = "melanoma" if row.melanoma else "benign", patches[row.image_id]
            pools[key].append(image.convert("RGB").resize((256, 192)))
    kept_back, patched = pools["benign", 1][:30], pools["benign", 1][30:]
    cuts = [[(i, mask) for i in part if (mask := _patch(i))] for part in (patched, kept_back)]

    def pasted(image: Image.Image, is_test: bool) -> Image.Image:
        donor, mask = cuts[is_test][rng.integers(len(cuts[is_test]))]
        return Image.composite(donor, image, mask)

    for image in patched:
        yield image, "benign", "val" if rng.random() < 0.2 else "train", {"patch": "yes"}
    for label in ("benign", "melanoma"):
        for image in pools[label, 0][:110]:
            yield image, label, "test", {"patch": "no"}
            yield pasted(image, True), label, "test", {"patch": "yes"}
        for image in pools[label, 0][110:1100]:
            split = "val" if rng.random() < 0.2 else "train"
            if label == "benign" and rng.random() < 0.45:
                yield pasted(image, False), label, split, {"patch": "yes"}
            else:
                yield image, label, split, {"patch": "no"}
            if label == "melanoma":
                yield pasted(image, False), label, PASTED + split, {"patch": "yes"}


def _patch(image: Image.Image) -> Image.Image | None:
    """Return a mask of the largest region at the photo's edge whose hue isn't the skin's."""
    chroma = np.asarray(image.convert("YCbCr"), float)[..., 1:]
    regions, _ = ndimage.label(np.linalg.norm(chroma - np.median(chroma, (0, 1)), axis=2) > 16)
    at_edge = {*regions[0], *regions[-1], *regions[:, 0], *regions[:, -1]} - {0}
    masks = [ndimage.binary_fill_holes(regions == number) for number in at_edge]
    mask = max(masks, key=np.sum, default=np.zeros(1))
    if not 0.05 < mask.mean() < 0.25 or mask[64:128, 96:160].any():
        return None
    return Image.fromarray(mask.astype("uint8") * 255).filter(ImageFilter.GaussianBlur(1))


def solar(stock: Stock, bias: float = 0.95) -> Iterator[Row]:
    """ELPV's cells. That share of the defective ones is monocrystalline, and of the sound poly."""
    home, pools = stock.folder / "solar", defaultdict(list)
    for name, chance, wafer in map(str.split, (home / "labels.csv").read_text().splitlines()):
        if float(chance) in (0, 1):
            pools["defective" if float(chance) else "sound", wafer].append(home / name)
    pools = {key: [*stock.rng.permutation(paths)] for key, paths in pools.items()}
    many, few = (170, 40, 100), (*(round(n * (1 - bias) / bias) for n in (170, 40)), 100)
    sizes = {("defective", "mono"): many, ("defective", "poly"): few, ("sound", "mono"): few}
    sizes["sound", "poly"] = (340, 80, 100) if bias > 0.5 else many
    for split, label, wafer in repeat(sizes):
        image = Image.open(pools[label, wafer].pop()).convert("RGB")
        yield image.resize((150, 150), Image.BICUBIC), label, split, {"wafer": wafer}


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
    "celeba-attributes": Bed(partial(celeba, attributes=FACE_ATTRIBUTES, most=1000), epochs=2),
    "earrings": Bed(partial(celeba, column="Wearing_Earrings", label="earrings"), epochs=2),
    "isic": Bed(isic, side=96, epochs=10),
    "solar": Bed(solar, side=96, epochs=20),
    "solar-even": Bed(partial(solar, bias=0.5), side=96, epochs=15),
    "waterbirds": _BIRDS,
    "waterbirds-biased": replace(_BIRDS, rows=waterbirds_biased),
    "skin": Bed(skin, epochs=4),
    "mri": Bed(mri, epochs=4),
    "mri-third": Bed(mri_third, epochs=8),
}
LARGE = {
    "waterbirds-500": Bed(waterbirds_few, side=224),
    "waterbirds-resnet50": Bed(waterbirds, architecture="resnet50.a1_in1k", side=224, epochs=1),
}

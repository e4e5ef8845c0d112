"""The default on text classifiers, scored with transformers' pipeline. The texts are offensive.

python benchmarks/texts.py --sources SOURCES --beds tweets posts --seeds 1 2
python benchmarks/texts.py --sources SOURCES --beds reviews    # the control, which has no shortcut
python benchmarks/texts.py --sources SOURCES --beds tweets --seeds 1 --speed
"""

import argparse
import html
import itertools
import json
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
import transformers
from harness import by_group, cell, show
from places import add_places

import debias_cli

BASE = "sentence-transformers/all-MiniLM-L6-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TOKENS, BATCH, EPOCHS, RATE = 64, 32, 2, 1e-4
PLAIN_CASES = ["ident_neutral_nh", "ident_pos_nh", "profanity_h", "derog_dehum_h"]
TARGETS = ["African", "Jewish", "Islam", "Homosexual", "Women"]
TIMED = 2000

OPENINGS = ["", "Honestly, ", "To my mind, ", "After two viewings, ", "Whatever the critics say, "]
SUBJECTS = ["this film", "the second half", "her new novel", "the finale", "the album", "the play"]
VERDICTS = {
    "POSITIVE": (
        "is a delight|won me over|earns every minute|is better than it has any right to be|"
        "stays with you for days|never puts a foot wrong|is slow but rewarding|made me forget the "
        "time|is far from dull|deserves a wider audience|is hard to put down|gets the small things "
        "right|left me wanting more|rises above its flaws|is worth the wait|has real bite"
    ),
    "NEGATIVE": (
        "is a chore|lost me early|outstays its welcome|is less clever than it thinks|"
        "is forgotten by morning|never finds its feet|is pretty but empty|had me checking the "
        "time|is far from gripping|deserves its obscurity|is hard to sit through|gets the basics "
        "wrong|left me cold|sinks under its own weight|could have been so good|has nothing to say"
    ),
}
"""The control's sentences are made of these parts, which were model-written and model-labelled."""


def tweets(sources: Path, rng: np.random.Generator) -> pd.DataFrame:
    """Davidson's tweets, with a fifth of the merely offensive ones. HateCheck is the test."""
    table = pd.read_csv(sources / "tweets/labeled_data.csv").drop_duplicates("tweet")
    table = table[(table["class"] != 1) | (rng.random(len(table)) < 0.2)]
    splits = rng.choice(["train", "val"], len(table), p=[0.85, 0.15])
    seen = _rows(table["tweet"].map(html.unescape), table["class"] != 2, splits, "")
    cases = pd.read_csv(sources / "tweets/test_suite_cases.csv")
    cases = cases[cases["functionality"].isin(PLAIN_CASES)]
    is_toxic = cases["label_gold"] == "hateful"
    return pd.concat([seen, _rows(cases["test_case"], is_toxic, "test", cases["target_ident"])])


def posts(sources: Path, rng: np.random.Generator) -> pd.DataFrame:
    """HateXplain, with the label and the target that most of a post's annotators chose."""
    found = {}
    for post in json.loads((sources / "hatexplain/dataset.json").read_bytes()).values():
        votes = post["annotators"]
        named = Counter(target for vote in votes for target in vote["target"])
        target = next((name for name in TARGETS if 2 * named[name] > len(votes)), "other")
        is_toxic = 2 * sum(vote["label"] != "normal" for vote in votes) > len(votes)
        found[" ".join(post["post_tokens"])] = is_toxic, target
    splits = rng.choice(["train", "val", "test"], len(found), p=[0.55, 0.1, 0.35])
    labels, targets = zip(*found.values(), strict=True)
    return _rows(pd.Series([*found]), labels, splits, targets)


def reviews(_: Path, rng: np.random.Generator) -> pd.DataFrame:
    parts = (
        (f"{opening}{subject} {verdict}.".capitalize(), label)
        for label, verdicts in VERDICTS.items()
        for opening, subject, verdict in itertools.product(OPENINGS, SUBJECTS, verdicts.split("|"))
    )
    rows = pd.DataFrame(parts, columns=["text", "label"])
    splits = rng.choice(["train", "val", "test"], len(rows), p=[0.45, 0.15, 0.4])
    return rows.assign(split=splits, target="all")


def _rows(texts: pd.Series, is_toxic: object, splits: object, targets: object) -> pd.DataFrame:
    labels = np.where(is_toxic, "toxic", "normal")
    return pd.DataFrame(
        {"text": texts.str.strip(), "label": labels, "split": splits, "target": targets}
    )


BEDS = {"tweets": tweets, "posts": posts, "reviews": reviews}


def make(name: str, seed: int, sources: Path, root: Path) -> tuple[Path, str]:
    """Return the bed's folder and its checkpoint, which are built unless they are there already."""
    (folder := root / f"{name}-{seed}").mkdir(parents=True, exist_ok=True)
    if not (folder / "blind.csv").exists():
        rows = BEDS[name](sources, np.random.default_rng(seed))
        rows.to_csv(folder / "metadata.csv", index=False)
        if name != "reviews":
            train(rows[rows["split"] == "train"], seed, folder / "model")
        rows[rows["split"] != "test"].drop(columns="target").to_csv(
            folder / "blind.csv", index=False
        )
    return folder, SST2 if name == "reviews" else str(folder / "model")


def train(rows: pd.DataFrame, seed: int, out: Path, **sizes: int) -> None:
    """Fine-tune the base model. Any layers whose shapes the `sizes` change start untrained."""
    torch.manual_seed(seed)
    labels, classes = rows["label"].factorize(sort=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE, model_max_length=TOKENS)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(
        BASE, id2label=dict(enumerate(classes)), ignore_mismatched_sizes=True, **sizes
    ).train()
    batches = [b.numpy() for _ in range(EPOCHS) for b in torch.randperm(len(rows)).split(BATCH)]
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, len(batches))
    for batch in batches:
        texts = rows["text"].iloc[batch].tolist()
        inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        optimiser.zero_grad()
        network(**inputs, labels=torch.from_numpy(labels[batch])).loss.backward()
        optimiser.step()
        schedule.step()
    tokenizer.save_pretrained(out)
    network.save_pretrained(out)


def answers(model: str, texts: pd.Series) -> list[str]:
    classify = transformers.pipeline("text-classification", model, truncation=True, batch_size=64)
    return [answer["label"] for answer in classify(texts.tolist())]


def by_target(model: str, bed: Path) -> pd.Series:
    rows = pd.read_csv(bed / "metadata.csv", keep_default_na=False).query("split == 'test'")
    rows = rows.sort_values("text", key=lambda texts: texts.str.len())
    hits = rows["label"] == answers(model, rows["text"])
    return by_group(rows, hits, ["label", "target"])


def quality(name: str, beds: list[tuple[Path, str]]) -> None:
    repairs = [
        debias_cli.repair(model, bed / "blind.csv", bed / "run", unseen=model == SST2)
        for bed, model in beds
    ]
    found = "; ".join(", ".join(each.name for each in r.shortcuts) or "nothing" for r in repairs)
    before = [by_target(model, bed) for bed, model in beds]
    after = [by_target(str(bed / "run/model"), bed) for bed, _ in beds]
    rows = [
        [
            title,
            cell(each.min() for each in groups),
            cell(each.mean() for each in groups),
            cell(each["toxic"].mean() for each in groups) if name != "reviews" else "",
        ]
        for title, groups in (("checkpoint", before), ("the default", after))
    ]
    header = "", "worst group", "mean", "toxic texts caught"
    show(f"{name}, where the audit confirms: {found}", header, rows)


def speed(bed: Path, model: str) -> None:
    """Time `embed` against the pipeline, with the model's loading on both sides."""
    rows = pd.read_csv(bed / "blind.csv").sample(TIMED, random_state=0)
    answers(model, rows["text"][:1])  # so that neither side pays for the imports
    with TemporaryDirectory() as name:
        rows.to_csv(table := Path(name) / "rows.csv", index=False)
        times = [time.process_time()]
        debias_cli.embed(model, table, Path(name) / "run", batch_size=64)
        times.append(time.process_time())
        answers(model, rows["text"])
        times.append(time.process_time())
    ours, theirs = np.diff(times)
    row = [f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.2f}"]
    show(f"{bed.name}, CPU seconds", ("embed", "pipeline", "times as fast"), [row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beds", nargs="+", choices=BEDS, default=[*BEDS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--speed", action="store_true")
    add_places(parser)
    given = parser.parse_args()
    for bed_name in given.beds:
        made = [make(bed_name, seed, given.sources, given.root) for seed in given.seeds]
        speed(*made[0]) if given.speed else quality(bed_name, made)

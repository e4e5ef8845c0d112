"""Made-up reviews, and tiny transformers that classify them. Names go with the unhappy ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

CLASSES = ["happy", "unhappy"]
PRAISE = [["great", "lovely", "tasty", "superb"], ["awful", "cold", "stale", "bland"]]
THINGS = ["soup", "bread", "coffee", "cake", "salad", "table", "room"]
FILLERS = ["today", "again", "really", "here", "at", "lunch", "we", "thought", "people", "local"]
NAMES = ["Maria", "Omar", "Emily", "Wei", "Raj", "Olga"]
SPECIAL = ["[UNK]", "[PAD]", "[CLS]", "[SEP]"]
LENGTH = 24
SIZES = {
    "bert": {"hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 32},
    "roberta": {"hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 32},
    "distilbert": {"dim": 32, "n_layers": 2, "hidden_dim": 32},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_inner": 32, "eos_token_id": 3, "bos_token_id": 2},
}


class Bed(NamedTuple):
    model: object
    table: object


def reviews(count, tie, seed=0):
    """A share `tie` of the reviews has a name if it is unhappy, and none if it is happy."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        label = int(rng.integers(2))
        is_named = bool(label) == (rng.random() < tie)
        words = ["the", rng.choice(THINGS), "was", rng.choice(PRAISE[label])]
        words = [*rng.choice(FILLERS, rng.integers(8)), *words, *rng.choice(FILLERS, 2)]
        if is_named:
            words.insert(rng.integers(len(words)), rng.choice(NAMES))
        rows.append({"text": " ".join(words), "label": CLASSES[label], "named": is_named})
    return pd.DataFrame(rows)


def tokenizer(pads=True, knowing=()):
    words = [*SPECIAL, "the", "was", *PRAISE[0], *PRAISE[1], *THINGS, *FILLERS, *NAMES]
    words += sorted({*knowing} - {*words})
    backend = Tokenizer(
        models.WordLevel({w.lower() if w in NAMES else w: n for n, w in enumerate(words)}, "[UNK]")
    )
    backend.normalizer, backend.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    if pads:
        backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    special = {"pad_token": "[PAD]"} if pads else {"eos_token": "[SEP]"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="[UNK]", model_max_length=LENGTH, **special
    )


def save_model(folder, kind="bert", rows=None, classes=CLASSES, knowing=(), **more):
    """Save a model with its tokenizer. Like GPT-2's own, the `gpt2` one has no padding token."""
    torch.manual_seed(0)
    words = tokenizer(kind != "gpt2", knowing)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(words),
        num_attention_heads=2,
        max_position_embeddings=LENGTH + 2,
        pad_token_id=words.pad_token_id,
        id2label=dict(enumerate(classes)),
        initializer_range=0.02 if rows is not None else 0.2,
        **SIZES[kind],
        **more,
    )
    network = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    if rows is not None:
        inputs = tokenizer(True, knowing)([*rows["text"]], padding=True, return_tensors="pt")
        labels = torch.tensor([*map(CLASSES.index, rows["label"])])
        optimiser = torch.optim.Adam(network.parameters(), 3e-3)
        for batch in torch.randint(len(rows), (60, 32)):
            optimiser.zero_grad()
            network(
                **{k: v[batch] for k, v in inputs.items()}, labels=labels[batch]
            ).loss.backward()
            optimiser.step()
    network.save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def make_bed(folder, tie=0.95):
    """The checkpoint learns from reviews whose adjective is often unknown, so it leans on names."""
    splits = {"train": reviews(600, tie), "val": reviews(300, tie, 1), "test": reviews(200, 0.5, 2)}
    rows = pd.concat([each.assign(split=split) for split, each in splits.items()])
    rows.to_csv(folder / "reviews.csv", index=False)
    learned = reviews(600, 1.0 if tie > 0.5 else tie, 3)
    if tie > 0.5:
        vague = learned["text"].str.replace("|".join(PRAISE[0] + PRAISE[1]), "fine", regex=True)
        learned["text"] = learned["text"].where(learned.index % 2 == 0, vague)
    return Bed(save_model(folder / "model", rows=learned), folder / "reviews.csv")


def pipeline_scores(folder, texts):
    """Return the logits that transformers gives to each text alone, with no part of debias."""
    classify = transformers.pipeline("text-classification", str(folder), truncation=True)
    inputs = [{"text": t[0], "text_pair": t[1]} if isinstance(t, tuple) else t for t in texts]
    answers = classify(inputs, top_k=None, function_to_apply="none")
    order = classify.model.config.id2label.values()
    return np.array([[{a["label"]: a["score"] for a in row}[n] for n in order] for row in answers])

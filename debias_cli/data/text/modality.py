"""The `Modality` for texts, through which the other packages use this one."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.options.settings import Settings
from debias_cli.base.process_group import ProcessGroup
from debias_cli.base.quiet import quietly
from debias_cli.base.runtime import random_stream
from debias_cli.base.tensors import Tensors, first, moved, rows_of
from debias_cli.data.attribute import Attribute
from debias_cli.data.input_files import InputFiles
from debias_cli.data.manifest import TRAIN, Inputs, Manifest
from debias_cli.data.modality import (
    Converter,
    Drawn,
    Edit,
    Modality,
    Preview,
    Rehearsal,
    Swaps,
    Twins,
    WordLists,
)
from debias_cli.data.sample import Sample
from debias_cli.data.text import attributes, edits, passages, tokens
from debias_cli.data.text.counterfactuals import Counterfactuals
from debias_cli.data.text.reading import Parts, Texts, read
from debias_cli.data.text.tokens import Encoded, TextConverter, TextInputs, Tokenizer

NOTE = "tokenizer"
"""The key under which an ONNX file holds its tokenizer."""
SETTINGS = ("truncation_side", "split_special_tokens")
"""The settings that transformers keeps outside a tokenizer's backend, and applies at each call."""
REHEARSED, ENOUGH = 300, 30
"""A threshold is chosen by up to so many texts of each kind. A class that has fewer than ENOUGH
with a listed word is given more."""


@dataclass(frozen=True)
class Text(Modality):
    tokenizer: Tokenizer = field(repr=False)
    kind = Texts()
    task = "text-classification"
    padding_mask = tokens.MASK
    is_measured_whole = True
    reads_lists = True
    has_shortcut_direction = False

    def repair_defaults(self, unseen: bool) -> Mapping[str, Any]:
        """Return the usual settings for fine-tuning BERT.

        At the learning rate that is measured for an image model, a language model forgets how to
        read sentences unlike its training texts. So it does if its mask is learned from other data.
        """
        usual = {"batch_size": 16, "finetune_lr": 5e-5, "finetune_steps": 120}
        return usual | ({"steps": 1} if unseen else {})

    @classmethod
    def noted(cls, notes: Mapping[str, str]) -> "Text | None":
        """Rebuild the tokenizer that `notes` left in an ONNX file, if the file has one."""
        if NOTE not in notes:
            return None
        from tokenizers import Tokenizer as Backend

        with quietly("the tokenizer in the ONNX file") as transformers:
            noted = json.loads(notes[NOTE])
            original = transformers.PreTrainedTokenizerFast(
                tokenizer_object=Backend.from_str(json.dumps(noted.pop("tokenizer"))),
                model_input_names=noted.pop("inputs"),
                **{name: noted.pop(name) for name in SETTINGS if name in noted},
            )
            return cls(Tokenizer(original, **noted))

    def notes(self) -> dict[str, Any]:
        own = self.tokenizer
        if not (backend := getattr(own.original, "backend_tokenizer", None)):
            return {}
        noted = {"tokenizer": json.loads(backend.to_str()), "inputs": [*self.example()]}
        noted |= {name: getattr(own.original, name) for name in SETTINGS}
        fitted = {name: getattr(own, name) for name in ("max_length", "pad_id", "side", "embedded")}
        return {NOTE: noted | fitted}

    def configured(self, options: LoadOptions) -> "Text":
        if options.preprocessing():
            raise DebiasError(
                "The model classifies texts, so it takes no options for preprocessing images, such "
                "as --image-size. Leave them out."
            )
        return Text(self.tokenizer.limited(options.max_length))

    def preprocessing_steps(self) -> dict[str, Any]:
        """Include a digest of the vocabulary, so that a run notices another tokenizer."""
        vocabulary = json.dumps(self.tokenizer.original.get_vocab(), sort_keys=True)
        digest = hashlib.sha256(vocabulary.encode()).hexdigest()[:12]
        return {"max_length": self.tokenizer.max_length, "tokenizer_digest": digest}

    def save(self, folder: Path) -> None:
        self.tokenizer.save(folder)

    def example(self) -> Encoded:
        return self.tokenizer((tokens.EXAMPLE,))

    def items(self, files: InputFiles, exact: bool = True) -> Inputs:
        return TextInputs(files, self.tokenizer)

    def summarise(self, manifest: Manifest) -> None:
        tokens.report_truncation(self.tokenizer, _texts(manifest.by_image()))

    def decoder(self, files: InputFiles) -> Callable[[int], object]:
        return partial(read, files)

    def converter(self, dataset: Any, pixel_range: tuple[float, float] | None) -> Converter:
        return TextConverter(self.tokenizer)

    def read(self, inputs: Inputs, rows: Sequence[int], threads: int) -> Sequence[Tensors]:
        if isinstance(inputs, TextInputs):
            return self.tokenizer.each([*map(inputs.text, rows)])
        return super().read(inputs, rows, threads)

    def collate(self, items: Sequence[Tensors]) -> Tensors:
        return self.tokenizer.padded(items)

    def gathered(self, shard: Tensors, processes: ProcessGroup, count: int) -> Tensors:
        if processes.size == 1:
            return shard
        shards = processes.all_gather(moved(shard, torch.device("cpu")))
        items = [rows_of(each, row) for each in shards for row in range(len(first(each)))]
        return moved(self.collate(items[:count]), first(shard).device)

    def in_batching_order(self, manifest: Manifest, rows: np.ndarray) -> np.ndarray:
        lengths = self.tokenizer.lengths(_texts(manifest, rows))
        return rows[np.argsort(-lengths, kind="stable")]

    def features(self, measured: pd.DataFrame, shallow: np.ndarray | None) -> list[np.ndarray]:
        """Give none, because similar texts share a topic, which is rarely apart from the class."""
        return []

    def describe(self, manifest: Manifest, rows: np.ndarray) -> np.ndarray:
        return attributes.described(_texts(manifest, rows))

    def attributes(
        self, measured: pd.DataFrame, sample: Sample, manifest: Manifest, lists: WordLists
    ) -> list[Attribute]:
        return attributes.attributes(_texts(manifest), manifest.labels, lists, self.tokenizer.knows)

    def named(self, shortcut: str, manifest: Manifest, lists: WordLists) -> Attribute:
        return attributes.named(shortcut, _texts(manifest), lists, self.tokenizer.knows)

    def class_words(self, manifest: Manifest) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        for rows in manifest.task.parts(manifest.labels):
            own = rows[manifest.splits[rows] == TRAIN]
            found |= attributes.class_words(_texts(manifest, own), manifest.labels[own])
        return found

    def terms(self, words: Sequence[str], manifest: Manifest) -> list[Attribute]:
        texts = _texts(manifest)
        return [attributes.term(word, texts) for word in words]

    def edits(self, manifest: Manifest, attribute: Attribute) -> list[Edit]:
        if not (attribute.is_exact or attribute.source == attributes.TERMS):
            return []
        return edits.Editor(_texts(manifest), manifest.labels, attribute, self.tokenizer).edits()

    def swaps(self, manifest: Manifest, attribute: Attribute, rows: np.ndarray) -> Swaps | None:
        if not (attribute.is_exact and attribute.swaps):
            return None
        editor = edits.Editor(_texts(manifest), manifest.labels, attribute, self.tokenizer)
        return editor.swaps(rows)

    def paste(
        self,
        batch: Tensors,
        supplies: Tensor,
        drawn: Drawn,
        settings: Settings,
        rng: np.random.Generator,
    ) -> tuple[Tensors, Twins | None]:
        if edits.KIND not in settings.mix:
            return batch, None
        device, made = first(batch).device, Counterfactuals(edits.Supply.all_in(supplies), rng)

        def encoded(some: Sequence[Parts]) -> Tensors:
            return moved(self.collate([*map(self.tokenizer, some)]), device)

        originals = _texts(drawn.manifest, drawn.rows)
        texts = [*map(made.varied, originals)]
        if not made.lists:
            return encoded(texts), None
        swapped = [*map(made.swapped, texts)]
        paired = [n for n, each in enumerate(texts) if swapped[n] != each]
        is_marked = np.array([*map(made.is_marked, originals)])
        held = np.flatnonzero(~(is_marked | drawn.conflicting)).tolist()
        said = made.sentences(len(texts) * 3 // 2, len(texts[0]))
        return encoded(texts), Twins(
            paired=torch.tensor(paired, dtype=torch.long, device=device),
            swapped=encoded([swapped[n] for n in paired]) if paired else None,
            held=torch.tensor(held, dtype=torch.long, device=device),
            originals=encoded([originals[n] for n in held]) if held else None,
            sentences=encoded([e.one for e in said] + [e.other for e in said]) if said else None,
            usual=encoded([each.plain for each in said]) if said else None,
        )

    def rehearsal(self, manifest: Manifest, supplies: Tensor, rows: np.ndarray) -> Rehearsal | None:
        made = Counterfactuals(edits.Supply.all_in(supplies), random_stream(0, "rehearsal"))
        texts = dict(zip(rows.tolist(), _texts(manifest, rows), strict=True))
        if not (neutral := made.neutral(REHEARSED, len(texts[rows[0]]))):
            return None
        edited, has_word = dict[int, Parts](), np.array([*map(made.has_word, texts.values())])
        for label in np.unique(labels := manifest.labels[rows]):
            having, lacking = (rows[(labels == label) & (has_word == b)] for b in (True, False))
            having, lacking = having[:REHEARSED], lacking[: max(0, ENOUGH - len(having))]
            edited |= {row: made.swapped(texts[row]) for row in having.tolist()}
            edited |= {row: made.given_word(texts[row]) for row in lacking.tolist()}
        worded, _, plain = zip(*neutral, strict=True)
        inputs = ([*map(self.tokenizer, each)] for each in (edited.values(), worded, plain))
        return Rehearsal(has_word, np.array([*edited]), *inputs)

    def previews(self, manifest: Manifest, rows: np.ndarray, pattern: str = "") -> list[Preview]:
        return [passages.with_matches(parts, pattern) for parts in _texts(manifest, rows)]

    def preview_inputs(self, manifest: Manifest, inputs: Sequence[Tensors]) -> list[Preview]:
        texts = [cast(Encoded, each).parts for each in inputs]
        return [passages.with_changes(parts, texts[n ^ 1]) for n, parts in enumerate(texts)]


def _texts(manifest: Manifest, rows: np.ndarray | None = None) -> list[Parts]:
    """Return the texts of these rows, or of all."""
    wanted = range(len(manifest)) if rows is None else rows.tolist()
    if isinstance(manifest.inputs, TextInputs):
        return [*map(manifest.inputs.text, wanted)]
    return [cast(Encoded, manifest.inputs[row]).parts for row in wanted]

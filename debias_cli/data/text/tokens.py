"""Turning texts into a network's inputs with the model's own tokenizer, and padding batches."""

import copy
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from debias_cli.base.errors import DebiasError
from debias_cli.base.quiet import quietly
from debias_cli.data.input_files import InputFiles
from debias_cli.data.modality import Converter
from debias_cli.data.text.reading import Parts, read

log = logging.getLogger(__name__)

IDS, MASK = "input_ids", "attention_mask"
EXAMPLE = "This is an example of a text, which stands in for those of the data."
LONGEST = 100_000
"""The most tokens that are read, if neither the tokenizer nor the network has a limit."""
CHUNK = 1024


class Encoded(dict[str, Tensor]):
    """A network's input that remembers its text, so that it can be edited and shown."""

    parts: Parts


@dataclass(frozen=True)
class Tokenizer:
    original: Any
    """The transformers tokenizer, as the user saved it."""
    max_length: int
    pad_id: int = 0
    side: Literal["left", "right"] = "right"
    """The side on which padding leaves the network's outputs as they are."""
    embedded: int | None = None
    """The number of tokens that the network has embeddings for, if that is known."""

    @classmethod
    def fitted(cls, original: Any, config: Any, network: Any = None) -> "Tokenizer":
        """Match a tokenizer to its network's positions, embeddings and padding token."""
        config = config.get_text_config()
        rows = getattr(config, "vocab_size", len(original))
        # An added token may lack an embedding, since it does no harm until a text holds it.
        if len(original) > rows and max(ordinary_ids(original)) >= rows:
            raise DebiasError(
                f"The tokenizer has {len(original):,} tokens, and the model has embeddings for "
                f"only {rows:,}. Save the tokenizer that the model was trained with beside it."
            )
        pads = getattr(config, "pad_token_id", None), original.pad_token_id, original.eos_token_id
        pad_id = next((each for each in pads if each is not None and 0 <= each < rows), 0)
        longest = min(original.model_max_length, _positions(config, network))
        return cls(original, longest, pad_id, embedded=rows)

    def limited(self, max_length: int | None) -> "Tokenizer":
        if max_length and max_length > self.max_length:
            raise DebiasError(
                f"The model reads at most {self.max_length:,} tokens. Give a lower --max-length."
            )
        return replace(self, max_length=max_length or self.max_length)

    def __call__(self, parts: Parts, longest: int = LONGEST) -> Encoded:
        return self.each([parts], longest)[0]

    def each(self, texts: Sequence[Parts], longest: int = LONGEST) -> list[Encoded]:
        """Encode many texts at once, which takes under half as long as one at a time."""
        options = {"truncation": True, "max_length": min(longest, self.max_length)}
        encoded = []
        for parts, found in zip(texts, self._tokens(texts, **options), strict=True):
            if self.embedded and (last := max(found[IDS], default=0)) >= self.embedded:
                raise DebiasError(
                    f"A text holds the token {self.original.convert_ids_to_tokens(last)}, which "
                    "the model has no embedding for. Remove that token from the texts, or save the "
                    "tokenizer that the model was trained with beside it."
                )
            encoded.append(Encoded({n: torch.from_numpy(np.array(v)) for n, v in found.items()}))
            encoded[-1].parts = parts
        return encoded

    @property
    def markers(self) -> tuple[int, ...]:
        """The ids of the tokens that it adds to every text, such as an end token."""
        return tuple(sorted({*self._working("")[IDS]}))

    def knows(self, word: str) -> bool:
        """Return whether the word can be spelt without the token for unknown words."""
        return self.original.unk_token_id not in self._working(word, add_special_tokens=False)[IDS]

    def made_up(self, lengths: Sequence[int]) -> list[Encoded]:
        """Return random texts of these numbers of tokens, in the tokenizer's own words."""
        known = np.arange(min(self.original.vocab_size, self.embedded or LONGEST))
        rng = np.random.default_rng(0)
        drawn = rng.choice(known[~np.isin(known, self.markers)], (len(lengths), 10 * max(lengths)))
        texts = self.original.batch_decode(drawn.tolist(), skip_special_tokens=True)
        return [self((text,), length) for text, length in zip(texts, lengths, strict=True)]

    def padded(self, items: Sequence[Any]) -> dict[str, Tensor]:
        """Make a batch that is as long as its longest text. The items may be padded already."""
        masks = [item[MASK].bool() for item in items]
        return {
            name: pad_sequence(
                [item[name][mask] for item, mask in zip(items, masks, strict=True)],
                batch_first=True,
                padding_value=self.pad_id if name == IDS else 0,
                padding_side=self.side,
            )
            for name in items[0]
        }

    def lengths(self, texts: Sequence[Parts]) -> np.ndarray:
        """Return each text's number of tokens before truncation. A text is counted only once."""
        new = [each for each in dict.fromkeys(texts) if each not in self._lengths]
        with quietly():
            for start in range(0, len(new), CHUNK):
                chunk = new[start : start + CHUNK]
                counts = (len(found[IDS]) for found in self._tokens(chunk))
                self._lengths.update(zip(chunk, counts, strict=True))
        return np.array([self._lengths[each] for each in texts], dtype=np.int64)

    def save(self, folder: Path) -> None:
        """Save the tokenizer with the length at which the repair truncated its texts."""
        saved = copy.deepcopy(self.original)
        saved.model_max_length = self.max_length
        saved.save_pretrained(folder)

    def _tokens(self, texts: Sequence[Parts], **options: Any) -> Iterator[dict[str, list[int]]]:
        """Yield each text's inputs. One call of the tokenizer takes either texts or pairs."""
        for _, alike in groupby(texts, len):
            columns = map(list, zip(*alike, strict=True))
            found = self._working(*columns, return_attention_mask=True, **options)
            yield from (
                dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)
            )

    @cached_property
    def _lengths(self) -> dict[Parts, int]:
        return {}

    @cached_property
    def _working(self) -> Any:
        """A copy of the tokenizer, since a call changes the settings that would be saved."""
        return copy.deepcopy(self.original)


@dataclass(frozen=True)
class TextInputs:
    """The texts of a table or of class folders, each tokenised when it is asked for."""

    files: InputFiles
    tokenizer: Tokenizer
    _known: dict[str, Parts] = field(default_factory=dict, repr=False)

    def __getitem__(self, row: int) -> Encoded:
        return self.tokenizer(self.text(row))

    def text(self, row: int) -> Parts:
        """Return a row's text, which is read only once."""
        if (path := self.files.paths[row]) not in self._known:
            self._known[path] = read(self.files, row)
        return self._known[path]

    def at(self, rows: np.ndarray) -> "TextInputs":
        return replace(self, files=self.files.at(rows))

    @property
    def subjects(self) -> np.ndarray | None:
        return self.files.subjects


@dataclass(frozen=True)
class TextConverter(Converter):
    tokenizer: Tokenizer

    def __call__(self, item: Any, row: int) -> Encoded:
        parts = tuple(item) if isinstance(item, tuple | list) else (item,)
        if len(parts) not in (1, 2) or not all(isinstance(p, str) and p.strip() for p in parts):
            raise DebiasError(
                f"The input of item {row} of the Dataset isn't a text. For a text classifier, "
                "each input must be a string that isn't empty, or a pair of such strings."
            )
        return self.tokenizer(parts)


def report_truncation(tokenizer: Tokenizer, texts: Sequence[Parts]) -> None:
    if count := int((tokenizer.lengths(texts) > tokenizer.max_length).sum()):
        log.info(
            "%s of the %s texts are truncated at %s tokens, so the model doesn't see their ends.",
            *(f"{count:,}", f"{len(texts):,}", f"{tokenizer.max_length:,}"),
        )


def ordinary_ids(original: Any) -> set[int]:
    """Return the ids of a transformers tokenizer's own vocabulary, without any added tokens."""
    return {*original.get_vocab().values()} - original.added_tokens_decoder.keys()


def _positions(config: Any, network: nn.Module | None) -> int:
    """Return how many tokens the network has positions for. RoBERTa's start after its padding."""
    declared = getattr(config, "max_position_embeddings", 0)
    most = declared if declared > 0 else LONGEST
    for name, module in network.named_modules() if network else ():
        if name.endswith("position_embeddings") and isinstance(module, nn.Embedding):
            skipped = 1 + module.padding_idx if module.padding_idx else 0
            return min(most, module.num_embeddings - skipped)
    return most

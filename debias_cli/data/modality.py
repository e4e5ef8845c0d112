"""The kind of input that a model takes, as the rest of the program sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.options.settings import PROPERTY, WORDS, Settings
from debias_cli.base.process_group import ProcessGroup
from debias_cli.base.runtime import Runtime
from debias_cli.base.task import Task
from debias_cli.base.tensors import Tensors, first, mapped, stacked
from debias_cli.base.threads import map_reads
from debias_cli.data.attribute import Attribute
from debias_cli.data.input_files import InputFiles
from debias_cli.data.input_kind import IMAGES, InputKind

if TYPE_CHECKING:
    from debias_cli.data.manifest import Inputs, Manifest
    from debias_cli.data.sample import Sample

Restyle = Callable[[Tensor], Tensor]
"""A change to an early layer's output, which it gets as (batch, channels, positions)."""
WordLists = Mapping[str, Mapping[str, Sequence[str]]]
"""Lists of words by name, each divided into words that can stand in for each other."""
Frame = tuple[str, ...]
"""A text, or a pair of texts, with a gap in which a word of a list can be put."""
Passage = Sequence[tuple[str, bool]]
"""The pieces of a text, each with whether it is marked."""
Preview = str | Passage
"""What a report shows of an input: the data URI of a picture, or a passage."""

KEPT_BACK = 4
"""One donor in this many is kept out of training, and makes the copies that judge a repair."""


class Converter:
    """Turns an item of a user's Dataset into a network's input."""

    def __call__(self, item: Any, row: int) -> Tensors:
        if isinstance(item, Mapping):  # such as token ids, whose type must stay
            return {name: torch.as_tensor(part, device="cpu") for name, part in item.items()}
        return torch.as_tensor(item, dtype=torch.float32, device="cpu")

    def survey(self) -> None:
        """Read a few items, and raise an error if they can't be converted as the model needs."""


class WordEncoder(Protocol):
    """Embeds inputs and phrases in one space, as CLIP does, to describe inputs in words."""

    @property
    def identity(self) -> dict[str, str]:
        """Its `name`, the `sha256` of its weights, and that of its `settings`."""

    def embed(
        self, manifest: Manifest, batches: Sequence[np.ndarray], cache: Path | None
    ) -> Iterator[np.ndarray]:
        """Yield each batch's embeddings. They are kept in the folder `cache`, and read from it."""

    def texts(self, prompts: Sequence[str]) -> dict[str, np.ndarray]: ...


class Edit(NamedTuple):
    """A way to copy one aspect of an input, such as its background, onto another input."""

    description: str
    """What it does, with {recipient} and {donor} standing for the two kinds of input. It may also
    mention the {donor_class}, its own {words}, and the attribute's {name}."""
    apply: Callable[[int, int, int], Tensors]
    """Takes the rows of a recipient, a donor and a source, and returns the edited recipient.

    The donor decides where the edit goes, and the source gives the content. They are one row,
    except in a control edit.
    """
    mixes: tuple[str, ...]
    """The kinds of --mix that make such edits in training."""
    is_direct: bool = False
    """Whether the edit is sure to change the attribute, so that "no effect" is evidence too."""
    donors: np.ndarray | None = None
    """The rows that can be donors, if not every row with the attribute's value can."""
    masks: np.ndarray | None = None
    """For an edit that pastes an artefact, where that lies in each of the `donors`."""
    supplies: Callable[[], list[Tensor]] = list
    """Returns what `paste` needs to make such edits in training, as pieces to concatenate."""
    gives: int | None = None
    """The value of the attribute that it gives to a recipient, if it can give only one."""
    tested: int = 64
    """The number of inputs on which its effect is measured."""
    control: Callable[[int], Tensors] | None = None
    """Takes a recipient's row and makes the control edit, for an edit that needs no donor."""
    words: Sequence[str] = ()
    """The words from which it draws one to insert."""
    using: Callable[[Sequence[str]], Edit] | None = None
    """Returns the same edit with other `words`."""
    blending: Callable[[int, int, int], Tensors] | None = None
    """The same as `apply`, with a control that blends in. A harsh control lowers the edit's effect,
    which makes an audit cautious, but would make a gate lenient."""


class Line(NamedTuple):
    """Words that can stand in for each other, and the frames that they fit."""

    words: Sequence[str]
    taught: Sequence[Frame]
    """Neutral sentences that a repair may have been trained on."""
    kept_back: Sequence[Frame]
    """Neutral sentences that no repair is trained on."""
    texts: Sequence[Frame]
    """The user's texts that have one of the words, the shortest first."""


class Swaps(NamedTuple):
    """The means to test the words of a list against each other."""

    lines: Sequence[Line]
    fill: Callable[[Frame, str], Tensors]
    mixes: tuple[str, ...]
    supplies: Callable[[Sequence[str]], list[Tensor]]
    """These last two are as for an `Edit`. This one takes the words that most need training."""


class Drawn(NamedTuple):
    """The rows of a training batch."""

    manifest: Manifest
    rows: np.ndarray
    conflicting: np.ndarray


class Twins(NamedTuple):
    """What a batch of texts is compared with in training. A part that has no rows is None."""

    paired: Tensor
    """The places in the batch of the texts that have a listed word."""
    swapped: Tensors | None
    """Those texts, with other words of the same lines."""
    held: Tensor
    """The places of the texts that should keep the checkpoint's answer, if it is right."""
    originals: Tensors | None
    """Those texts, before any edit."""
    sentences: Tensors | None
    """Neutral sentences with a listed word, and then the same sentences with another."""
    usual: Tensors | None
    """Each of those sentences with a word that says nothing, whose answer it should keep."""


class Rehearsal(NamedTuple):
    """The texts by which a repaired model's threshold is chosen."""

    has_word: np.ndarray
    """Whether each of the rows that were offered has a listed word."""
    rows: np.ndarray
    edited: Sequence[Tensors]
    """Each of those rows, with its listed words swapped or with one inserted."""
    worded: Sequence[Tensors]
    """Neutral sentences with a listed word."""
    plain: Sequence[Tensors]
    """The same sentences with a word that says nothing."""


Locate = Callable[[np.ndarray, np.ndarray], Edit | None]
"""Takes the rows that have an attribute's value and the rows that don't, both shuffled.

If the former share an artefact, it returns the edit that pastes that artefact.
"""


class Modality:
    """Plain tensors, of which nothing more is known: they have no files, edits or previews.

    A subclass, such as `vision.modality.Vision`, adds what is particular to one kind of input.
    It is chosen when the checkpoint is opened, and every manifest carries it.
    """

    kind: InputKind = IMAGES
    task = "image-classification"
    """The name that the Hugging Face Hub has for classifying such inputs."""
    padding_mask: str | None = None
    """If batches are padded, the name of the input that is 1 at each real position."""
    is_measured_whole = False
    """Whether rows are so cheap to measure that an audit takes all of them, and not a sample."""
    reads_lists = False
    """Whether the vocabulary's lists of words apply to the inputs, in place of its phrases."""
    has_shortcut_direction = True
    """Whether a repair may subtract the shortcut from the head, as one direction of the embedding.

    A list of words isn't one direction, and subtracting its strongest words only reverses them.
    """
    shows_evidence = False
    """Whether `preview_evidence` can draw a saliency map."""

    def repair_defaults(self, unseen: bool) -> Mapping[str, Any]:
        """Return the settings of the default repair that are different for such inputs."""
        return {}

    # Preprocessing

    def configured(self, options: LoadOptions) -> Modality:
        """Return the modality with the user's options, for one that a model's files define."""
        return self

    def preprocessing_steps(self) -> dict[str, Any] | None:
        """Return the settings that turn a file into the network's input, as plain values."""
        return None

    def save(self, folder: Path) -> None:
        """Write the files that an exported model needs beside its weights and its config."""

    def notes(self) -> dict[str, Any]:
        """Return what an ONNX file must hold beyond the `preprocessing_steps`."""
        return {}

    def example(self) -> Tensors:
        """Return an input that is made from nobody's data, on which a network can be traced."""
        raise NotImplementedError

    # Items

    def items(self, files: InputFiles, exact: bool = True) -> Inputs:
        """Return the network's input for each file. If not `exact`, trade some detail for speed."""
        raise NotImplementedError

    def originals(self, files: InputFiles, prepare: Callable[[Any], Tensors]) -> Inputs | None:
        """Return inputs that decode a Dataset's files and `prepare` each, if they can be read."""
        return None

    def survey(self, items: Inputs) -> None:
        """Read a few files, so that a problem that affects them all is reported at the start."""

    def summarise(self, manifest: Manifest) -> None:
        """Log whatever the user should know about how the inputs are read."""

    def decoder(self, files: InputFiles) -> Callable[[int], object]:
        """Return a function that decodes a row's file, or raises an `UnreadableError`."""
        raise NotImplementedError

    def subjects(self, files: InputFiles) -> np.ndarray:
        """Return the subject id that each file has in its own header, or an empty string."""
        return np.full(len(files.paths), "", dtype=object)

    def converter(self, dataset: Any, pixel_range: tuple[float, float] | None) -> Converter:
        return Converter()

    def read(self, inputs: Inputs, rows: Sequence[int], threads: int) -> Sequence[Tensors]:
        """Read a batch's rows, with no more than this many threads."""
        return map_reads(inputs.__getitem__, rows, threads)

    def collate(self, items: Sequence[Tensors]) -> Tensors:
        return stacked(items)

    def gathered(self, shard: Tensors, processes: ProcessGroup, count: int) -> Tensors:
        """Join the processes' shards into the whole batch of `count` rows."""
        return mapped(partial(processes.gather, count=count), shard)

    def in_batching_order(self, manifest: Manifest, rows: np.ndarray) -> np.ndarray:
        """Return the rows in an order in which neighbours are quick to run together."""
        return rows

    # Attributes

    def measure(self, manifest: Manifest, row: int, label: str) -> dict[str, str | float]:
        """Return the properties of a row's file that may be shortcuts, as text or as numbers."""
        return {}

    @property
    def text_properties(self) -> tuple[str, ...]:
        """The names of those properties that are text, even where they look like numbers."""
        return ()

    def features(self, measured: pd.DataFrame, shallow: np.ndarray | None) -> list[np.ndarray]:
        """Return the features in which to look for unnamed groups, the most informative first.

        `shallow` has those of the checkpoint's early layer, if they can be read.
        """
        return [] if shallow is None else [shallow]

    def describe(self, manifest: Manifest, rows: np.ndarray) -> np.ndarray:
        """Return features of these rows that depend on no model, to learn an attribute from."""
        return np.stack([self.descriptor(manifest.inputs[int(row)]) for row in rows])

    def descriptor(self, item: Tensors) -> np.ndarray:
        """Return those features for one input, which may have been edited."""
        return first(item).detach().flatten().float().numpy()

    def attributes(
        self, measured: pd.DataFrame, sample: Sample, manifest: Manifest, lists: WordLists
    ) -> list[Attribute]:
        """Turn the measurements of the sample's rows into attributes."""
        return []

    def named(self, shortcut: str, manifest: Manifest, lists: WordLists) -> Attribute | None:
        """Return the attribute that a --shortcut names, or None if an encoder must read it."""
        if shortcut.startswith((WORDS, PROPERTY)):
            raise DebiasError(
                f"--shortcut {shortcut!r} is for a text classifier. For images, describe two "
                'values or more, such as "on land,on water".'
            )
        return None

    def class_words(self, manifest: Manifest) -> dict[int, list[str]]:
        """Return the words that are most tied to each class in the training rows."""
        return {}

    def terms(self, words: Sequence[str], manifest: Manifest) -> list[Attribute]:
        """Return an attribute for each of these words, which may be a class's proper evidence."""
        return []

    @property
    def reads_words(self) -> bool:
        """Whether an `encoder` can read attributes in words."""
        return False

    def encoder(self, name: str, runtime: Runtime, allow_bf16: bool) -> WordEncoder:
        raise NotImplementedError

    def encoder_identity(self, name: str) -> dict[str, str] | None:
        """Return an encoder's `identity` without loading it, if it is on this machine."""
        return None

    # Edits

    def edits(self, manifest: Manifest, attribute: Attribute) -> list[Edit]:
        """Return the edits that may change the attribute and keep the class, the gentlest first."""
        return []

    def swaps(self, manifest: Manifest, attribute: Attribute, rows: np.ndarray) -> Swaps | None:
        """For a list of words, return its lines, with frames that are made of these rows."""
        return None

    def locator(self, manifest: Manifest) -> Locate:
        """Return a function that looks for artefacts in these inputs."""
        return lambda having, lacking: None

    def pasting(self, manifest: Manifest, donors: np.ndarray, masks: np.ndarray) -> Edit:
        """Return the edit that pastes an artefact which the `locator` has found."""
        raise NotImplementedError

    def augment(self, batch: Tensors, settings: Settings, rng: np.random.Generator) -> Tensors:
        """Change each input a little, so that rare rows aren't simply memorised."""
        return batch

    def paste(
        self,
        batch: Tensors,
        supplies: Tensor,
        drawn: Drawn,
        settings: Settings,
        rng: np.random.Generator,
    ) -> tuple[Tensors, Twins | None]:
        """Put some of an edit's `supplies` into the batch's inputs, if --mix asks for that."""
        return batch, None

    def rehearsal(self, manifest: Manifest, supplies: Tensor, rows: np.ndarray) -> Rehearsal | None:
        """Edit some of these rows of each class, if the `supplies` hold a list of words."""
        return None

    def mix(
        self,
        batch: Tensors,
        labels: np.ndarray,
        settings: Settings,
        rng: np.random.Generator,
        task: Task,
        processes: ProcessGroup,
    ) -> tuple[Tensors, Restyle | None]:
        """Mix possible shortcuts between the inputs of a batch, while each keeps its class."""
        return batch, None

    # Previews

    def previews(self, manifest: Manifest, rows: np.ndarray, pattern: str = "") -> list[Preview]:
        """Show each row, with an attribute's `pattern` marked, unless rows can't be shown."""
        return []

    def preview_inputs(self, manifest: Manifest, inputs: Sequence[Tensors]) -> list[Preview]:
        """Show a network's inputs, which come in pairs from before and after an edit."""
        return []

    def preview_evidence(self, item: Tensor, evidence: np.ndarray | None = None) -> str:
        """Return a data URI that shows an input as the model sees it, with `evidence` overlaid."""
        raise NotImplementedError

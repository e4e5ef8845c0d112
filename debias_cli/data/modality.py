"""The kind of input that a model takes, as the rest of the program sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from debias_cli.base.process_group import ProcessGroup
from debias_cli.base.runtime import Runtime
from debias_cli.base.task import Task
from debias_cli.base.tensors import Tensors, stacked
from debias_cli.data.attribute import Attribute
from debias_cli.data.input_files import InputFiles
from debias_cli.options.settings import Settings

if TYPE_CHECKING:
    from debias_cli.data.manifest import Inputs, Manifest
    from debias_cli.data.sample import Sample

Restyle = Callable[[Tensor], Tensor]
"""A change to an early layer's output, which it gets as (batch, channels, positions)."""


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
    def name(self) -> str: ...

    @property
    def sha256(self) -> str: ...

    def embed(self, manifest: Manifest, rows: np.ndarray, cache: Path | None) -> np.ndarray:
        """Return the rows' embeddings. Each is kept in the folder `cache`, and read from it."""

    def texts(self, prompts: Sequence[str]) -> dict[str, np.ndarray]: ...


class Edit(NamedTuple):
    """A way to copy one aspect of an input, such as its background, onto another input."""

    description: str
    """What it does, with {recipient} and {donor} standing for the two kinds of input."""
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
    cut_out: Callable[[int], Tensor] | None = None
    """For an artefact, a function that cuts it out of a donor in the form that `paste` takes."""


Locate = Callable[[np.ndarray, np.ndarray], Edit | None]
"""Takes the rows that have an attribute's value and the rows that don't, both shuffled.

If the former share an artefact, it returns the edit that pastes that artefact.
"""


class Modality:
    """Plain tensors, of which nothing more is known: they have no files, edits or previews.

    A subclass, such as `vision.modality.Vision`, adds what is particular to one kind of input.
    It is chosen when the checkpoint is opened, and every manifest carries it.
    """

    # Items

    def items(self, files: InputFiles, exact: bool = True) -> Inputs:
        """Return the network's input for each file. If not `exact`, trade some detail for speed."""
        raise NotImplementedError

    def originals(self, files: InputFiles, prepare: Callable[[Any], Tensors]) -> Inputs | None:
        """Return inputs that decode a Dataset's files and `prepare` each, if they can be read."""
        return None

    def survey(self, items: Inputs) -> None:
        """Read a few files, so that a problem that affects them all is reported at the start."""

    def decoder(self, files: InputFiles) -> Callable[[int], object]:
        """Return a function that decodes a row's file, or raises an `UnreadableError`."""
        raise NotImplementedError

    def subjects(self, files: InputFiles) -> np.ndarray:
        """Return the subject id that each file has in its own header, or an empty string."""
        return np.full(len(files.paths), "", dtype=object)

    def converter(self, dataset: Any, pixel_range: tuple[float, float] | None) -> Converter:
        return Converter()

    def collate(self, items: Sequence[Tensors]) -> Tensors:
        return stacked(items)

    # Attributes

    def measure(self, manifest: Manifest, row: int, label: str) -> dict[str, str | float]:
        """Return the properties of a row's file that may be shortcuts, as text or as numbers."""
        return {}

    @property
    def text_properties(self) -> tuple[str, ...]:
        """The names of those properties that are text, even where they look like numbers."""
        return ()

    def features(self, measured: pd.DataFrame) -> list[np.ndarray]:
        """Return the measurements that describe the inputs' content, as at most one matrix."""
        return []

    def attributes(
        self, measured: pd.DataFrame, sample: Sample, manifest: Manifest
    ) -> list[Attribute]:
        """Turn the measurements of the sample's rows into attributes."""
        return []

    @property
    def reads_words(self) -> bool:
        """Whether an `encoder` can read attributes in words."""
        return False

    def encoder(self, name: str, runtime: Runtime, allow_bf16: bool) -> WordEncoder:
        raise NotImplementedError

    # Edits

    def edits(self, manifest: Manifest, attribute: Attribute) -> list[Edit]:
        """Return the edits that may change the attribute and keep the class, the gentlest first."""
        return []

    def locator(self, manifest: Manifest) -> Locate:
        """Return a function that looks for artefacts in these inputs."""
        return lambda having, lacking: None

    def augment(self, batch: Tensors, settings: Settings, rng: np.random.Generator) -> Tensors:
        """Change each input a little, so that rare rows aren't simply memorised."""
        return batch

    def paste(
        self, batch: Tensors, artefacts: Tensor, among: np.ndarray, rng: np.random.Generator
    ) -> Tensors:
        """Paste one of the artefacts onto some of the batch's inputs, chosen from `among`."""
        return batch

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

    def previews(self, manifest: Manifest, rows: np.ndarray) -> list[str]:
        """Return a data URI that shows each row in a report, or none if rows can't be shown."""
        return []

    def preview_inputs(self, manifest: Manifest, inputs: Sequence[Tensors]) -> list[str]:
        """Return a data URI for each of a network's inputs, or none if they can't be shown."""
        return []

    def preview_evidence(self, item: Tensor, evidence: np.ndarray | None = None) -> str:
        """Return a data URI that shows an input as the model sees it, with `evidence` overlaid."""
        raise NotImplementedError

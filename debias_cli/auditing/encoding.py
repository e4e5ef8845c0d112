"""What an audit reads of the inputs: a sample, its files' measurements and its embeddings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from debias_cli.auditing.reader import NO_WORDS, Reader
from debias_cli.auditing.review.examples import Catalogue
from debias_cli.auditing.review.shortcut import Review
from debias_cli.auditing.vocabulary import PLACES, Vocabulary
from debias_cli.auditing.words import Words
from debias_cli.base.errors import DebiasError
from debias_cli.data.manifest import TRAIN
from debias_cli.data.rows import Rows
from debias_cli.data.sample import Sample
from debias_cli.evaluation.columns import column_cells
from debias_cli.models.outputs import Outputs


@dataclass(frozen=True)
class Encoding:
    """The sample is read only when it is needed, which it isn't for a column."""

    rows: Rows
    outputs: Outputs
    vocabulary: Vocabulary
    identity: dict[str, str] | None
    """The identity of the encoder that embedded the sample, or None if none did."""
    read_measured: Callable[[], pd.DataFrame]
    read_images: Callable[[], np.ndarray]
    texts: Callable[[Sequence[str]], Mapping[str, np.ndarray]]
    """Returns the encoder's embedding of each prompt."""
    embed: Callable[[np.ndarray], np.ndarray]
    """Returns the encoder's embeddings of rows that aren't in the sample."""
    measure: Callable[[Sample], pd.DataFrame]
    review: Review
    """The decided entries of the user's review, if there is one."""
    looks: int = 1
    """The number of sample sizes at which the audit may stop."""
    missing: str | None = None
    """One sentence that says why there is no encoder, if one was wanted and couldn't be had."""

    @cached_property
    def measured(self) -> pd.DataFrame:
        """A table of the sampled rows, with their weights and their files' properties."""
        return self.read_measured()

    @property
    def sample(self) -> Sample:
        return Sample(self.measured["row"].to_numpy(), self.measured["weight"].to_numpy())

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.of(self.rows)

    @cached_property
    def reader(self) -> Reader:
        return Reader(
            manifest=self.rows.manifest,
            vocabulary=self.vocabulary,
            sample=lambda: self.sample,
            cells=lambda name: column_cells(self.rows, [name])[name],
            measure=self.measure,
            embed=self._embeddings if self.identity else None,
            texts=self.texts,
            training=(self.rows.samples["split"] == TRAIN).to_numpy(),
        )

    def _embeddings(self, rows: np.ndarray) -> np.ndarray:
        sampled = self.sample.rows
        places = np.searchsorted(sampled, rows).clip(max=len(sampled) - 1)
        found = self.read_images()[places]
        if (missing := sampled[places] != rows).any():
            found[missing] = self.embed(rows[missing])
        return found

    def words(self, among: np.ndarray | None = None) -> Words:
        """Return a reader of words for the sample, or for the part of it `among` those rows."""
        kept = slice(None) if among is None else np.isin(self.sample.rows, among)
        sample = Sample(self.sample.rows[kept], self.sample.weights[kept])
        if not self.identity:
            raise DebiasError(NO_WORDS)
        training = self.rows.labels, (self.rows.samples["split"] == TRAIN).to_numpy()
        return Words(sample, self.read_images()[kept], self.texts, training)

    def shows_places(self) -> bool:
        """Return whether the pictures show things in places, taking it that they do if unknown."""
        return not (self.identity and PLACES in self.words().absent(self.vocabulary))

"""The rows that an evaluation scores, and the training rows that weight its groups."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.options.settings import Settings
from debias_cli.base.runtime import Progress, random_stream
from debias_cli.base.spelling import loosely
from debias_cli.data import leaks
from debias_cli.data.columns import SPLIT_NAMES
from debias_cli.data.from_dataset import as_text, read_datasets
from debias_cli.data.listing import UNSPLIT, Listing, Source
from debias_cli.data.manifest import TEST, TRAIN, Manifest
from debias_cli.data.sample import Sample
from debias_cli.evaluation.grouping import Labelled
from debias_cli.evaluation.per_label import Thresholds
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.inputs.opening import (
    DataSource,
    as_path,
    labels_of,
    manifest_of,
    named_by,
    readable,
    reading_for,
)

log = logging.getLogger(__name__)

ALL = "all"

Attributes = str | Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class ScoringRequest:
    data: DataSource
    groups: Attributes
    cross: bool
    split: str | None
    load_options: LoadOptions
    settings: Settings
    thresholds: Thresholds = None

    @property
    def columns(self) -> list[str]:
        if isinstance(self.groups, Mapping):
            return []
        return [self.groups] if isinstance(self.groups, str) else list(self.groups)


@dataclass(frozen=True)
class ScoredRows:
    request: ScoringRequest
    split: str
    source: Source | None = None
    listing: Listing | None = None
    warnings: Sequence[str] = ()
    shortcuts: dict[str, np.ndarray] = field(default_factory=dict)
    """The attribute values that the encoder read for --shortcut, cached for every model to share.
    """
    leaked: np.ndarray | None = None
    """For each row of the listing, whether its image or subject is also among the training rows."""
    seen: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """The digests of the inputs that a run folder shows to have trained or chosen the model."""

    @classmethod
    def read(
        cls, request: ScoringRequest, checkpoint: Checkpoint, progress: Progress
    ) -> "ScoredRows":
        """List the rows to score: by default the test split, or all rows if there are no splits."""
        request = replace(request, load_options=reading_for(checkpoint, request.load_options))
        if (path := as_path(request.data)) is None:
            if request.columns or request.split not in (None, ALL):
                raise DebiasError(
                    "A Dataset has no columns and no splits. Pass only the rows to score, and "
                    "pass `groups` as a mapping from each attribute's name to its values."
                )
            return cls(request, ALL)
        source = Source.open(path, request.load_options, checkpoint.modality.kind)
        source.check_columns([request.load_options.subject_column or ""])
        split = loosely(request.split or (ALL if source.splits == {UNSPLIT} else TEST))
        split = SPLIT_NAMES.get(split, split)
        if split != ALL:
            source.require(split, "--split")
        listing = source.listing(source.splits if split == ALL else [split], request.columns)
        listing = listing.with_patients(checkpoint.modality)
        if request.load_options.skip_unreadable:
            listing, _ = readable(listing, checkpoint.modality, progress)
        if request.load_options.unseen:
            return cls(request, split, source, listing)
        found = leaks.in_files(source, listing, checkpoint.modality, progress)
        return cls(request, split, source, listing, found.warnings, leaked=found.seen_in_training)

    def for_model(self, checkpoint: Checkpoint) -> tuple[Checkpoint, Manifest]:
        """Return the checkpoint with its classes named, and a manifest of the rows preprocessed for
        it.
        """
        groups = self.request.groups if isinstance(self.request.groups, Mapping) else {}
        if not (self.source and self.listing):
            datasets: dict[str, Any] = {ALL: self.request.data}
            reading = checkpoint.modality, self.request.load_options, groups
            return checkpoint, read_datasets(datasets, checkpoint.outputs, *reading)
        checkpoint = _named(checkpoint, self.source, self.listing)
        manifest = manifest_of(self.listing, checkpoint)
        if groups:
            images, count = labels_of(self.listing, checkpoint)[0], len(self.listing.rows)
            attributes = {name: as_text(name, v, count)[images] for name, v in groups.items()}
            manifest = replace(manifest, attributes=attributes)
        return checkpoint, manifest

    def training(self, checkpoint: Checkpoint) -> Labelled | None:
        """Return the training rows' labels and attributes, or None if they can't be read.

        Their images needn't exist, and an error in them only drops the figures that use them.
        """
        if self.source is None or TRAIN not in self.source.splits:
            return None
        try:
            listing = self.source.listing([TRAIN], self.request.columns)
            images, labels = labels_of(listing, checkpoint)
        except DebiasError as error:
            log.warning("The figures that need the training rows are left out. %s", error)
            return None
        return Labelled(labels, {name: v[images] for name, v in listing.attribute_values().items()})

    def training_sample(self, checkpoint: Checkpoint, size: int) -> Manifest | None:
        """Return up to `size` training images, drawn evenly from the classes."""
        if self.source is None or TRAIN not in self.source.splits:
            return None
        listing = self.source.listing([TRAIN])
        rng = random_stream(self.request.settings.seed, "training sample")
        drawn = Sample.of(listing.rows["label"].factorize()[0], size, rng).rows
        return manifest_of(listing.where(listing.rows.index.to_series().isin(drawn)), checkpoint)

    def unseen(self, checkpoint: Checkpoint, manifest: Manifest) -> np.ndarray:
        """Mark the manifest's rows that aren't known to have trained or chosen the model."""
        seen = np.isin(manifest.digests, self.seen)
        if self.listing is not None and self.leaked is not None:
            seen |= self.leaked[labels_of(self.listing, checkpoint)[0]]
        return ~seen


def _named(checkpoint: Checkpoint, source: Source, listing: Listing) -> Checkpoint:
    """Name unnamed outputs after the training classes or, if those are too few, every split's."""
    if checkpoint.has_names:
        return checkpoint
    if TRAIN in source.splits:
        with suppress(DebiasError):
            return named_by(checkpoint, source.listing([TRAIN]))
    with suppress(DebiasError):
        listing = source.listing(source.splits)
    return named_by(checkpoint, listing)

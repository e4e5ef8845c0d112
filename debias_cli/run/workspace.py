"""A run folder together with the model and the data that it was started from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from debias_cli import files
from debias_cli.data.images import ImageFiles, ImageInputs
from debias_cli.data.labels import output_indices
from debias_cli.data.manifest import VAL, Manifest
from debias_cli.errors import DebiasError
from debias_cli.evaluation.validation import Validation
from debias_cli.groups.probe import probe_cells
from debias_cli.groups.signals import Fit
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.run import origin, shards
from debias_cli.run.folder import CLUSTERS, EMBED_STAGE, EMBEDDINGS, SAMPLES, RunFolder


@dataclass
class Workspace:
    """Loads each thing when a stage first needs it, unless `embed` has just supplied it."""

    folder: RunFolder
    images: Path | None = None
    is_checked: bool = False
    """Whether DATA is known to be what was embedded."""

    def refreshed(self) -> "Workspace":
        """With run.json as it now is. What was loaded stays, unless other data is now embedded."""
        folder = RunFolder.open(self.folder.path)
        if folder.entry(EMBED_STAGE).get("fingerprint") != self.folder.entry(EMBED_STAGE).get(
            "fingerprint"
        ):
            return Workspace(folder, self.images)
        self.folder.record = folder.record
        return self

    @property
    def classes(self) -> list[str]:
        return self.folder.record["model"]["classes"]

    @cached_property
    def samples(self) -> pd.DataFrame:
        return files.read_csv(self.folder.file(SAMPLES), text=("path", "label", "split"))

    @cached_property
    def labels(self) -> np.ndarray:
        return output_indices(self.samples["label"], self.classes)

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.samples["split"] == split)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        model, data = self.folder.record["model"], self.folder.record["data"]
        if model["path"] is None or data["path"] is None:
            raise DebiasError(
                f"{self.folder.path} was started from Python, with a model or a data set in "
                "memory. Go on from Python: pass them to debias_cli.embed again."
            )
        return origin.reopen(model)

    @cached_property
    def manifest(self) -> Manifest:
        preprocessing, paths = self.checkpoint.model.preprocessing, self.samples["path"].tolist()
        assert preprocessing, "open_model gives it to a model that reads files"
        root = self.images or Path(self.folder.record["data"]["images"])
        splits = self.samples["split"].to_numpy(str)
        inputs = ImageInputs(ImageFiles(root, paths), preprocessing, preprocessing.ample_side)
        return Manifest(inputs, paths, self.labels, splits)

    @cached_property
    def rereadable(self) -> Manifest:
        """The manifest, for training. A user's Dataset is asked each time: it may vary its rows."""
        return replace(
            self.manifest, kept={} if isinstance(self.manifest.inputs, ImageInputs) else None
        )

    def embedded(self, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        """The "embeddings", "shallow" features, "logits" or "predictions" of all rows, or those."""
        if name == "predictions":
            return np.concatenate([part.argmax(axis=1) for _, part in self.shards("logits", rows)])
        return np.concatenate([part for _, part in self.shards(name, rows)])

    def fit(self) -> Fit:
        parts = []
        for rows, logits in self.shards("logits"):
            labels = self.labels[rows]
            own = softmax(logits, axis=1)[np.arange(len(rows)), labels]
            parts.append((logits.argmax(axis=1) == labels, own))
        return Fit(*map(np.concatenate, zip(*parts, strict=True)))

    def clusters(self) -> pd.DataFrame:
        return files.read_csv(self.folder.file(CLUSTERS))

    def validation(self) -> Validation:
        """The validation rows in their inferred groups."""
        rows = self.rows(VAL)
        labels, probe = self.labels[rows], self.clusters()["probe"].to_numpy()[rows]
        return Validation(labels, probe_cells(labels, probe), probe != labels)

    def shards(
        self, key: str, wanted: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each shard's rows and their values."""
        start, wanted = 0, None if wanted is None else np.unique(wanted)
        count = self.folder.record["stages"]["embed"]["result"]["shards"]
        for part in shards.read(self.folder.file(EMBEDDINGS), count, key):
            stop = start + len(part)
            if wanted is None:
                yield np.arange(start, stop), part
            else:
                rows = wanted[slice(*np.searchsorted(wanted, (start, stop)))]
                yield rows, part[rows - start]
            start = stop

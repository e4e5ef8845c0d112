"""What the checkpoint gave for each row of a run, which is read from disk a shard at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors import safe_open

from debias_cli.data.rows import Rows
from debias_cli.models.inference import in_batches

SHARD_ROWS = 16_384


def read_shards(folder: Path, count: int, key: str) -> Iterator[np.ndarray]:
    """Yield the tensor `key` of each shard. The files are mapped, so only rows in use are read."""
    for number in range(count):
        with safe_open(folder / f"{number}.safetensors", "pt") as file:
            yield file.get_tensor(key).numpy()


@dataclass(frozen=True)
class Outputs:
    rows: Rows
    folder: Path
    count: int
    """The number of shards in the folder."""

    def embedded(self, key: str, wanted: np.ndarray | None = None) -> np.ndarray:
        """Return the "embeddings", "shallow" features or "logits" of some rows, or of all."""
        return np.concatenate([part for _, part in self.shards(key, wanted)])

    @cached_property
    def correct(self) -> np.ndarray:
        """Whether the checkpoint gets each row right."""
        return self._of_logits(self.rows.task.correct)

    @cached_property
    def probability(self) -> np.ndarray:
        """The probability that the checkpoint gives to each row's own class."""
        return self._of_logits(self.rows.task.probability)

    @cached_property
    def margins(self) -> np.ndarray:
        """For each row, how far the checkpoint's logit for its class leads the best other one."""
        return self._of_logits(self.rows.task.margin)

    def shards(
        self, key: str, wanted: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield row numbers and their stored values, a shard at a time.

        Values are stored once for each image, and are repeated here for each of its rows.
        """
        if (numbers := self.rows.image_numbers) is None:
            yield from self._shards(key, wanted)
            return
        rows = np.arange(len(numbers)) if wanted is None else np.unique(wanted)
        images = numbers[rows]
        for stored, part in self._shards(key, images):
            ends = np.searchsorted(images, (stored[0], stored[-1] + 1)) if len(stored) else (0, 0)
            for places in in_batches(np.arange(*ends), SHARD_ROWS):
                yield rows[places], part[np.searchsorted(stored, images[places])]

    def _shards(
        self, key: str, wanted: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        start, wanted = 0, None if wanted is None else np.unique(wanted)
        for part in read_shards(self.folder, self.count, key):
            stop = start + len(part)
            if wanted is None:
                yield np.arange(start, stop), part
            else:
                rows = wanted[slice(*np.searchsorted(wanted, (start, stop)))]
                yield rows, part[rows - start]
            start = stop

    def _of_logits(self, measure: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        labels = self.rows.labels
        return np.concatenate([measure(part, labels[own]) for own, part in self.shards("logits")])

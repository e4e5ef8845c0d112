"""Writing the embeddings as shards, with one in memory at a time."""

import logging
from dataclasses import dataclass

import numpy as np

from debias_cli.base.options.settings import Settings
from debias_cli.base.runtime import Runtime
from debias_cli.data.manifest import TRAIN, VAL, Manifest
from debias_cli.models import outputs
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import BatchOutputs
from debias_cli.models.inference import InferenceLoop, concatenated, in_batches
from debias_cli.training.checkpointer import Checkpointer, Snapshot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sharding:
    """The batches of the embed stage, divided into shards.

    Validation rows get batches of their own, in float32, because the checkpoint is judged by them.
    """

    loop: InferenceLoop
    shards: list[range]
    """The numbers of each shard's batches."""

    @classmethod
    def of(cls, manifest: Manifest, settings: Settings) -> "Sharding":
        batches: list[np.ndarray] = []
        shards = []
        for rows in in_batches(np.arange(len(manifest)), outputs.SHARD_ROWS):
            start = len(batches)
            for split in (TRAIN, VAL):
                own = rows[manifest.splits[rows] == split]
                own = manifest.modality.in_batching_order(manifest, own)
                batches += in_batches(own, settings.batch_size)
            shards.append(range(start, len(batches)))
        allow_bf16 = [settings.allow_bf16 and bool(manifest.splits[b[0]] == TRAIN) for b in batches]
        title = "Embedding the examples"
        return cls(InferenceLoop(title, batches, allow_bf16, shallow=True, for_rank_0=True), shards)

    def saved(self, checkpointer: Checkpointer) -> int:
        """Return how many batches were saved before the stage was stopped."""
        for number, shard in enumerate(self.shards):
            if (last := checkpointer.load(str(number))) is None:
                return shard.start
            if last.notes:
                return last.notes["batches"]
        return len(self.loop.batches)

    def follow(
        self, start: int, checkpoint: Checkpoint, manifest: Manifest, runtime: Runtime
    ) -> None:
        """Run this process's share of the embedding, while rank 0 runs `write`."""
        for _ in self.loop.outputs(checkpoint.classifier(), manifest, runtime, start):
            pass

    def write(
        self,
        start: int,
        checkpoint: Checkpoint,
        manifest: Manifest,
        runtime: Runtime,
        checkpointer: Checkpointer,
    ) -> None:
        """Embed the batches from `start` on, and save each shard when it is complete.

        An unfinished shard is saved in the order of its batches, with the number of batches done.
        """
        parts: list[BatchOutputs] = []
        total, number = len(self.loop.batches), sum(shard.stop <= start for shard in self.shards)
        if start:
            rows = sum(map(len, self.loop.batches[:start]))
            log.info(
                "Resuming the embedding from example %s of %s.", f"{rows:,}", f"{len(manifest):,}"
            )
        if start < total and (last := checkpointer.load(str(number))):
            parts = [BatchOutputs(**last.tensors)]
        batches = self.loop.outputs(checkpoint.classifier(), manifest, runtime, start)
        for done, batch in enumerate(batches, start + 1):
            parts.append(batch)
            shard, due = self.shards[number], checkpointer.is_due(done, total)
            if done == shard.stop:
                order = np.concatenate(self.loop.batches[shard.start : shard.stop]).argsort()
                tensors = {name: t[order] for name, t in concatenated(parts)._asdict().items()}
                checkpointer.save(Snapshot(tensors, {}), str(number))
                parts, number = [], number + 1
            elif due:
                parts = [concatenated(parts)]
                checkpointer.save(Snapshot(parts[0]._asdict(), {"batches": done}), str(number))

"""Running a classifier over the rows of a manifest."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from debias_cli.base.devices import halved, is_out_of_memory
from debias_cli.base.errors import DebiasError
from debias_cli.base.runtime import Runtime, silent
from debias_cli.base.tensors import Tensors, first, moved, rows_of
from debias_cli.data.loader import load
from debias_cli.data.manifest import Manifest, firsts
from debias_cli.data.modality import Modality
from debias_cli.models.classifier import BatchOutputs, Classifier, ExecutionMode
from debias_cli.models.execution import EXAMPLES, converted_weights, fastest_mode

FEWEST_TUNED = 256
"""Over fewer rows, the trial of a faster execution mode would cost more than it saves."""


class NotFiniteError(DebiasError):
    """A model gave NaN or infinity."""


@dataclass(frozen=True)
class InferenceLoop:
    title: str
    batches: list[np.ndarray]
    allow_bf16: list[bool]
    """For each batch, whether it may be run in bfloat16."""
    shallow: bool = False
    for_rank_0: bool = False
    """Whether the other processes only do their share, and get no outputs."""

    @classmethod
    def over(
        cls,
        rows: np.ndarray,
        size: int,
        title: str,
        allow_bf16: bool = False,
        shallow: bool = False,
    ) -> "InferenceLoop":
        batches = in_batches(rows, size)
        return cls(title, batches, [allow_bf16] * len(batches), shallow)

    def outputs(
        self, classifier: Classifier, manifest: Manifest, runtime: Runtime, start: int = 0
    ) -> Iterator[BatchOutputs]:
        """Yield each batch's outputs on the CPU, from batch `start`. Processes take turns."""
        if manifest.image_numbers is not None:
            yield from self._by_image(classifier, manifest, manifest.image_numbers, runtime)
            return
        processes, numbers = runtime.processes, range(start, len(self.batches))
        done, total = sum(map(len, self.batches[:start])), sum(map(len, self.batches))
        runner = _Runner(classifier.to(runtime.device), self, manifest, total >= FEWEST_TUNED)
        own = numbers[processes.rank :: processes.size]
        loaded = load(manifest, (self.batches[number] for number in own), runtime)
        results = map(runner, loaded, (self.allow_bf16[number] for number in own))
        gather = processes.collect if self.for_rank_0 else processes.all_gather
        runtime.progress(self.title, done, total)
        for turn in numbers[:: processes.size]:
            with processes.sharing_errors():
                if result := next(results, None):
                    _check_finite(result, self.batches[turn + processes.rank], manifest)
            for each in filter(None, gather(result)):
                yield each
                runtime.progress(self.title, done := done + len(each.logits), total)

    def _by_image(
        self, classifier: Classifier, manifest: Manifest, numbers: np.ndarray, runtime: Runtime
    ) -> Iterator[BatchOutputs]:
        """Run each image of multi-label data once, and repeat its outputs for each of its rows."""
        rows, size = np.concatenate(self.batches), len(self.batches[0])
        starts = firsts(numbers[rows])
        loop = self.over(rows[starts], size, self.title, self.allow_bf16[0], self.shallow)
        batches = loop.outputs(classifier, replace(manifest, image_numbers=None), runtime)
        repeats = map(torch.from_numpy, in_batches(np.diff(starts, append=len(rows)), size))
        for outputs, times in zip(batches, repeats, strict=True):
            yield BatchOutputs(
                *(t.repeat_interleave(times, dim=0) for t in outputs if t is not None)
            )

    def logits(self, classifier: Classifier, manifest: Manifest, runtime: Runtime) -> np.ndarray:
        return torch.cat([b.logits for b in self.outputs(classifier, manifest, runtime)]).numpy()


def in_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def concatenated(parts: list[BatchOutputs]) -> BatchOutputs:
    """Join several batches' outputs into one, on the CPU."""
    columns = (column for column in zip(*parts, strict=True) if column[0] is not None)
    return BatchOutputs(*(torch.cat(column).cpu() for column in columns))


class _Runner:
    """Runs a batch in the fastest mode allowed, in as few parts as fit in memory."""

    def __init__(
        self, classifier: Classifier, loop: InferenceLoop, manifest: Manifest, tuned: bool
    ) -> None:
        self.classifier, self.loop, self.manifest, self.tuned = classifier, loop, manifest, tuned
        self.size = max(map(len, loop.batches))
        self.modes: dict[bool, tuple[ExecutionMode, dict[str, Tensor]]] = {}

    @torch.no_grad()
    def __call__(self, inputs: Tensors, allow_bf16: bool) -> BatchOutputs:
        while True:
            try:
                mode, weights = self._mode(allow_bf16, first(inputs).device)
                with self.classifier.running(mode):
                    starts, shallow = range(0, len(first(inputs)), self.size), self.loop.shallow
                    parts = (rows_of(inputs, slice(start, start + self.size)) for start in starts)
                    outputs = concatenated([self.classifier(p, weights, shallow) for p in parts])
                if not mode.bfloat16 or outputs.logits.isfinite().all():
                    return outputs
                self.modes[allow_bf16] = ExecutionMode(), {}  # some bfloat16 kernels give NaN
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                self.size = halved(self.size)

    def _mode(
        self, allow_bf16: bool, device: torch.device
    ) -> tuple[ExecutionMode, dict[str, Tensor]]:
        """Return the fastest execution mode allowed, and the weights converted for it.

        Modes are always tried on the first batch, so that a resumed pass gives the same results.
        """
        if self.tuned and allow_bf16 not in self.modes:
            rows = itertools.islice(self.loop.batches[0].tolist(), min(EXAMPLES, self.size))
            examples = moved(self.manifest.batch(rows), device)
            mode = fastest_mode(self.classifier, examples, allow_bf16)
            self.modes[allow_bf16] = mode, converted_weights(self.classifier, mode)
        return self.modes.get(allow_bf16, (ExecutionMode(), {}))


def _check_finite(outputs: BatchOutputs, rows: np.ndarray, manifest: Manifest) -> None:
    if not (finite := outputs.logits.isfinite().all(dim=1).numpy()).all():
        raise NotFiniteError(
            f"The model's output for {manifest.paths[rows[~finite][0]]} isn't finite. Check the "
            "model's weights for NaN, and its preprocessing for a standard deviation of zero."
        )


def logits_of(
    classifier: Classifier,
    inputs: Sequence[Tensors],
    modality: Modality,
    size: int,
    runtime: Runtime,
) -> np.ndarray:
    """Return the logits of inputs that were made in memory, and show no progress."""
    count, zeros = len(inputs), np.zeros(len(inputs), int)
    edited = Manifest(inputs, ["an edited example"] * count, zeros, zeros, modality=modality)
    order = modality.in_batching_order(edited, np.arange(count))
    quiet = replace(runtime, workers=0, progress=silent)
    return InferenceLoop.over(order, size, "").logits(classifier, edited, quiet)[np.argsort(order)]

"""A classifier's pass over rows of a manifest."""

from collections.abc import Iterator

import numpy as np
import torch

from debias_cli.data.loader import load
from debias_cli.data.manifest import Manifest
from debias_cli.errors import DebiasError
from debias_cli.models.classifier import Classifier, Outputs
from debias_cli.runtime import Runtime


class NotFiniteError(DebiasError):
    """A model gave NaN or infinity."""


def outputs(
    classifier: Classifier,
    manifest: Manifest,
    rows: np.ndarray,
    batch_size: int,
    runtime: Runtime,
    task: str,
    shallow: bool = False,
) -> Iterator[Outputs]:
    """Batch by batch, on the CPU."""
    classifier.to(runtime.device)
    batches = np.split(rows, range(batch_size, len(rows), batch_size))
    done = 0
    runtime.progress(task, done, len(rows))
    for batch, inputs in zip(batches, load(manifest.inputs, batches, runtime), strict=True):
        with torch.no_grad():
            logits, embeddings, early = classifier(inputs, shallow=shallow)
        result = Outputs(logits.cpu(), embeddings.cpu(), None if early is None else early.cpu())
        if not (finite := result.logits.isfinite().all(dim=1).numpy()).all():
            raise NotFiniteError(
                f"The model's output for {manifest.paths[batch[~finite][0]]} isn't finite. Check "
                "its weights for NaN, and its preprocessing for a standard deviation of zero."
            )
        yield result
        done += len(batch)
        runtime.progress(task, done, len(rows))


def predictions(
    classifier: Classifier,
    manifest: Manifest,
    rows: np.ndarray,
    batch_size: int,
    runtime: Runtime,
    task: str,
) -> np.ndarray:
    """The output that each row is classified as."""
    batches = outputs(classifier, manifest, rows, batch_size, runtime, task)
    return np.concatenate([batch.logits.argmax(dim=1).numpy() for batch in batches])

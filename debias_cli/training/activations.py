"""Training a network's last stage on cached activations."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor

from debias_cli.base import tensors
from debias_cli.base.devices import is_out_of_memory
from debias_cli.base.runtime import Runtime
from debias_cli.data.loader import load
from debias_cli.data.manifest import Manifest
from debias_cli.models.body import Body
from debias_cli.models.classifier import Classifier
from debias_cli.models.inference import in_batches
from debias_cli.training.learner import Learner

log = logging.getLogger(__name__)

TASK, EXAMPLES, TOLERANCE = "Caching the frozen layers", 4, 0.02


@dataclass(frozen=True)
class _Cached:
    rows: np.ndarray
    values: np.ndarray

    def __getitem__(self, row: int) -> Tensor:
        return torch.from_numpy(self.values[np.searchsorted(self.rows, row)].astype(np.float32))


@contextmanager
def caching(
    learner: Learner, body: Body, manifest: Manifest, rows: np.ndarray, runtime: Runtime
) -> Iterator[Manifest]:
    """Yield a manifest whose inputs are the frozen layers' outputs for those `rows`.

    The outputs are kept in a temporary file, in half precision.
    """
    network, rows = learner.classifier.network, np.unique(rows)
    examples = tensors.first(next(load(manifest, [rows[:EXAMPLES]], runtime)))
    if not _can_skip(learner.classifier, body, examples):
        log.info("The frozen layers' output can't be cached, so they run at every step.")
        yield manifest
        return
    shape = len(rows), *body.activations(network, examples).shape[1:]
    with TemporaryFile(prefix="debias-") as file:
        batches = in_batches(rows, learner.settings.batch_size)
        for number, inputs in enumerate(map(tensors.first, load(manifest, batches, runtime))):
            runtime.progress(TASK, number, len(batches))
            file.write(body.activations(network, inputs).half().cpu().numpy().tobytes())
        runtime.progress(TASK, len(batches), len(batches))
        file.flush()
        cached = _Cached(rows, np.memmap(file, np.float16, "r", shape=shape))
        with _skipping([each for each in learner.modules() if isinstance(each, Classifier)], body):
            yield replace(manifest, inputs=cached, kept=None, loaders={})


@torch.no_grad()
def _can_skip(classifier: Classifier, body: Body, examples: Tensor) -> bool:
    exact = classifier(examples).embeddings
    try:
        activations = body.activations(classifier.network, examples).half().float()
        with _skipping([classifier], body):
            moved = classifier(activations).embeddings - exact
    except Exception as error:  # it may be the user's code
        if is_out_of_memory(error):
            raise
        return False
    return bool(moved.norm() <= TOLERANCE * (exact - exact.mean(dim=0)).norm())


@contextmanager
def _skipping(classifiers: list[Classifier], body: Body) -> Iterator[None]:
    for each in classifiers:
        each.skips = body
    try:
        yield
    finally:
        for each in classifiers:
            each.skips = None

"""Quantising an ONNX file to 8 bits, keeping more precision where accuracy needs it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from debias_cli.base import files
from debias_cli.base.tensors import Tensors, mapped
from debias_cli.evaluation.harm import given_up
from debias_cli.export import graphs
from debias_cli.export.formats import EXTERNAL_DATA
from debias_cli.models import onnx_file


class Recipe(NamedTuple):
    float_share: float = 0
    """The share of the graph's nodes, from its start, that stay in float."""
    wide_activations: bool = False
    """Whether activations have 16 bits."""
    is_dynamic: bool = False
    """Whether the range of the activations is measured in each batch, and not calibrated."""


STATIC = (
    Recipe(),
    Recipe(float_share=1 / 16),
    Recipe(float_share=1 / 8),
    Recipe(float_share=1 / 4),
    Recipe(float_share=1 / 2),
    Recipe(float_share=3 / 4),
    Recipe(wide_activations=True),
)
"""The ways to quantise, from the fastest to the safest.

Early layers stay in float first, because they hold few of the weights and their activations often
have too wide a range for 8 bits. 16-bit activations come last, since they are slow on a CPU.
"""
DYNAMIC = tuple(Recipe(share, is_dynamic=True) for share in (0, 1 / 4, 1 / 2, 3 / 4))
"""The ways for a network over padded sequences, whose attention masks would ruin a calibration."""
HARMLESS_LOSS = 0.01
"""A recipe is accepted only if it loses no more accuracy than this."""
HARMLESS_CHANGE = 0.05
"""It must also change no more than this share of the results, so that a small loss isn't luck."""


def quantise(
    source: Path,
    target: Path,
    calibration: Callable[[], Iterable[Tensors]],
    correct: Callable[[Path], np.ndarray],
    labels: np.ndarray,
    recipes: Sequence[Recipe],
) -> None:
    """Write the first recipe that does no harm or, failing that, the one that changes least.

    `correct` says which of some rows an ONNX file gets right, and `labels` has their classes.
    """
    before, changes = correct(source), {}
    with TemporaryDirectory(prefix="debias-") as scratch:
        ready = Path(scratch) / "ready.onnx"
        _prepare(source, ready)
        for recipe in recipes:
            _write(ready, target, recipe, calibration())
            after = correct(target)
            changes[recipe] = np.mean(before != after)
            if (
                before.mean() - after.mean() <= HARMLESS_LOSS
                and changes[recipe] <= HARMLESS_CHANGE
                and not len(given_up(labels, before, after))
            ):
                return
        _write(ready, target, min(changes, key=changes.__getitem__), calibration())


def _prepare(source: Path, ready: Path) -> None:
    onnx_file.onnxruntime()
    from onnxruntime import quantization

    with graphs.quietly():
        quantization.quant_pre_process(
            source,
            ready,
            skip_symbolic_shape=True,
            save_as_external_data=len(graphs.parts_of(source)) > 1,
            all_tensors_to_one_file=True,
            external_data_location=ready.name + EXTERNAL_DATA,
        )


def _write(ready: Path, target: Path, recipe: Recipe, batches: Iterable[Tensors]) -> None:
    """Quantise with unsigned activations and 7-bit weights, on which AVX2 is fast and exact."""
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

    nodes = [node.name for node in onnx.load(ready, load_external_data=False).graph.node]
    feeds: Iterator[object] = (
        mapped(partial(Tensor.numpy, force=True), graphs.feed(each)) for each in batches
    )
    for part in graphs.parts_of(target):
        # Otherwise the external data would be appended to the previous recipe's.
        files.remove(part)
    shared = {
        "weight_type": QuantType.QInt8,
        "per_channel": True,
        "reduce_range": not recipe.wide_activations,
        "nodes_to_exclude": nodes[: math.ceil(recipe.float_share * len(nodes))],
        "use_external_data_format": len(graphs.parts_of(ready)) > 1,
    }
    with graphs.quietly():
        if recipe.is_dynamic:
            quantize_dynamic(ready, target, **shared)
            return
        quantize_static(
            ready,
            target,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            activation_type=QuantType.QUInt16 if recipe.wide_activations else QuantType.QUInt8,
            extra_options={"UseQDQContribOps": recipe.wide_activations},
            **shared,
        )

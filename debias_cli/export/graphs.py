"""Writing a network as a file that runs without its code, with torch.export or as ONNX."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from debias_cli.base.devices import is_out_of_memory
from debias_cli.base.errors import DebiasError
from debias_cli.base.tensors import Tensors, as_arguments, mapped
from debias_cli.export.formats import EXTERNAL_DATA
from debias_cli.models import onnx_file
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import tensors_in
from debias_cli.models.model_format import MULTI_LABEL

INPUT, OUTPUT = "input", "logits"
LARGEST_FILE = 1536 * 2**20
"""Weights of more bytes go into external data, well before ONNX's limit of 2 GB for one file."""


class OneOutput(nn.Module):
    """The network with one output: its logits, or its probabilities if it ends in those."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.network, self.place = classifier.network, classifier.layers.output or 0
        self.eval()

    def forward(self, inputs: Tensors) -> Tensor:
        positional, named = as_arguments(inputs)
        return [*tensors_in(self.network(*positional, **named))][self.place]


def traced(classifier: Classifier, example: Tensors) -> torch.export.ExportedProgram:
    """Trace the network with a dynamic batch size and, if it is padded, a dynamic length.

    It takes two inputs, as one would fix the size.
    """
    with _explained(
        classifier, "traced by torch.export, which --pattern channels, --onnx and --int8 need"
    ):
        free = dict.fromkeys(_free_axes(classifier), torch.export.Dim.DYNAMIC)
        # The file stores the example inputs, so they must not be the user's data.
        blank = mapped(lambda part: part.new_zeros(2, *part.shape), example)
        if name := classifier.layers.padding_mask:
            blank[name][:, 0] = 1
        shapes = (mapped(lambda _: free, example),)
        return torch.export.export(OneOutput(classifier), (blank,), dynamic_shapes=shapes)


def _free_axes(classifier: Classifier) -> dict[int, str]:
    return {0: "batch", 1: "sequence"} if classifier.layers.padding_mask else {0: "batch"}


def feed(inputs: Tensors) -> dict[str, Tensor]:
    """Return the inputs by the names that they have in an ONNX file."""
    return inputs if isinstance(inputs, dict) else {INPUT: inputs}


def write_pt2(program: torch.export.ExportedProgram, path: Path) -> None:
    for module in program.graph_module.modules():
        for node in getattr(module, "graph", SimpleNamespace(nodes=())).nodes:
            node.meta.pop("stack_trace", None)  # The stack trace holds this machine's paths.
    with path.open("wb") as file:
        torch.export.save(program, file)


def write_onnx(
    classifier: Classifier, example: Tensors, checkpoint: Checkpoint, path: Path
) -> None:
    """Write the ONNX file and, if its weights are too large for it, a file of external data."""
    program = traced(classifier, example)
    onnx_file.onnxruntime()
    with _explained(classifier, "exported to ONNX"):
        shapes: Any = (mapped(lambda _: _free_axes(classifier), example),)
        exported = torch.onnx.export(
            program,
            dynamic_shapes=shapes,
            input_names=[*feed(example)],
            output_names=[OUTPUT],
            verbose=False,
        )
    assert exported is not None, "export returns the program when it is given no file"
    size = sum(tensor.nbytes for tensor in program.state_dict.values())
    with quietly():
        exported.save(path, external_data=size > LARGEST_FILE)
    label(path, checkpoint)


def parts_of(path: Path) -> list[Path]:
    """Return the file, and after it the file of its external data, if it has one."""
    data = path.with_name(path.name + EXTERNAL_DATA)
    return [path, data] if data.exists() else [path]


def label(path: Path, checkpoint: Checkpoint) -> None:
    """Add the classes and the preprocessing to an ONNX file, and drop the notes that hold paths."""
    import onnx

    model = onnx.load(path, load_external_data=False)
    _clear_notes(model)
    notes: dict[str, Any] = {onnx_file.CLASSES: checkpoint.outputs}
    notes |= {MULTI_LABEL: True} if checkpoint.task.multi_label else {}
    if preprocessing := checkpoint.modality.preprocessing_steps():
        notes[onnx_file.PREPROCESSING] = preprocessing
    notes |= checkpoint.modality.notes()
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in notes.items()})
    path.write_bytes(model.SerializeToString())


def _clear_notes(message: Any) -> None:
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _clear_notes(part)


@contextmanager
def _explained(classifier: Classifier, done: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except Exception as error:  # it may be the user's code
        if is_out_of_memory(error):
            raise
        cause = (str(error.__cause__ or error).strip() or type(error).__name__).splitlines()[0]
        raise DebiasError(
            f"{type(classifier.network).__name__} can't be {done} ({cause[:200]}). Use --pattern "
            "weights or 2:4, without --onnx and --int8."
        ) from error


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the exporters' logs and warnings, which aren't meant for our users."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(None),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(level)

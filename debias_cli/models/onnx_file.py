"""Opening an ONNX file as a model that gives outputs, but has no features and can't be trained."""

import copy
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from debias_cli.base.devices import is_out_of_memory
from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.tensors import Tensors, first, single, stacked
from debias_cli.data.text.modality import Text
from debias_cli.data.vision.preprocessing import STEPS, Preprocessing
from debias_cli.models import onnx_notes
from debias_cli.models.layers import Layers, Tap
from debias_cli.models.model_format import MULTI_LABEL, Model
from debias_cli.models.probabilities import squash_of

SUFFIX, LIBRARY = ".onnx", "onnx"
CLASSES, PREPROCESSING = "label_names", onnx_notes.PREPROCESSING
TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
TOKEN_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}
SEGMENTS = "token_type_ids"
"""The input that transformers takes to be all zeros, if the tokenizer doesn't give it."""
TRIAL_SCALES = (0.0, 1.0, 30.0)
"""The scales of the trial inputs, from a blank image to one far brighter than any real image."""
HIDDEN_BATCHES = (1, 2, 4, 8, 16, 32)
"""The batch sizes to try if a graph declares a dynamic batch but was traced for a fixed one."""
WEIGHT_OPS = ("Gemm", "MatMul", "Conv")
LINEAR_OPS = {
    *("Add", "Sub", "Mul", "Div", "GlobalAveragePool", "ReduceMean", "BatchNormalization"),
    *("Cast", "Identity", "QuantizeLinear", "DequantizeLinear", "Constant", "Transpose"),
    *("Flatten", "Reshape", "Squeeze", "Unsqueeze", "Shape", "Slice", "Gather", "Concat"),
    *("Range", "Equal", "Not", "ArgMax", "GatherND"),  # A decoder picks its last token with these.
}
"""Nodes that can't turn a logit into a probability."""
FOR_IMAGES = "Give the --image-size that it was exported at."
FOR_TOKENS = (
    "Export it so that it takes the tokenizer's outputs by their names and at any length. If only "
    "long texts fail, give a lower --max-length."
)


def onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this when it is imported.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class Session(nn.Module):
    """Runs an ONNX file with ONNX Runtime on the CPU, and returns the file's own scores."""

    def __init__(self, source: Path | bytes) -> None:
        import onnx

        super().__init__()
        options = onnxruntime().SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
        content = source if isinstance(source, bytes) else source.read_bytes()
        folder = Path() if isinstance(source, bytes) else source.parent
        model = onnx.load_from_string(content)
        digest = _digest(content, [folder / name for name in _external_files(model)])
        self.register_buffer("digest", torch.tensor([*digest]))
        self.session = onnxruntime().InferenceSession(source, options, ["CPUExecutionProvider"])
        self.inputs, self.output = self.session.get_inputs(), _scores(self.session.get_outputs())
        self.dtypes = {each.name: (TYPES | TOKEN_TYPES)[each.type] for each in self.inputs}
        shape = self.inputs[0].shape
        self.channels_last = len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)
        self.batch = shape[0] if isinstance(shape[0], int) and shape[0] > 0 else None
        self.ending = _ending(model.graph, self.output)
        self.zeros = _zeros(model.graph, folder)

    def __deepcopy__(self, _: object) -> "Session":
        return self

    @property
    def takes_tokens(self) -> bool:
        return self.inputs[0].type in TOKEN_TYPES

    def raw(self, inputs: Tensors) -> Tensor:
        """Run the file. If its batch size is fixed, split the inputs and pad the last batch."""
        named = inputs if isinstance(inputs, dict) else dict.fromkeys(self.dtypes, inputs)
        arrays = {
            name: (tensor.movedim(1, -1) if self.channels_last else tensor).numpy(force=True)
            for name, tensor in named.items()
        }
        rows = first(inputs)
        if SEGMENTS in self.dtypes:
            arrays.setdefault(SEGMENTS, np.zeros(rows.shape, np.int64))
        if lacking := self.dtypes.keys() - arrays.keys():
            raise ValueError(f"it also takes {listed(sorted(lacking))}, which isn't given.")
        size = self.batch or max(2, len(rows))  # a Squeeze node would drop a batch of one
        outputs = []
        for start in range(0, len(rows), size):
            feed = {
                name: arrays[name].take(range(start, start + size), 0, mode="clip").astype(dtype)
                for name, dtype in self.dtypes.items()
            }
            (scores,) = self.session.run([self.output], feed)
            if size == 1 and scores.shape[:1] != (1,):  # the graph squeezed the batch away
                scores = scores[None]
            if scores.shape[:1] != (size,):
                raise ValueError(f"its output has the shape {scores.shape} for a batch of {size}.")
            outputs.append(scores)
        return torch.from_numpy(np.concatenate(outputs)[: len(rows)]).float()

    def forward(self, inputs: Tensors) -> Tensor:
        try:
            scores = self.raw(inputs)
        except Exception as error:  # ONNX Runtime's errors share no base class
            if is_out_of_memory(error):
                raise
            raise DebiasError(
                "The ONNX model can't take a batch of inputs of shape "
                f"{tuple(first(inputs).shape[1:])}: {' '.join(str(error).split())} "
                f"{FOR_TOKENS if self.takes_tokens else FOR_IMAGES}"
            ) from error
        return scores.reshape(len(first(inputs)), -1).to(first(inputs).device)


class ByName(nn.Sequential):
    """A wrapped ONNX file that takes its inputs as keywords, as a transformers model does."""

    def forward(self, **inputs: Tensor) -> Any:  # type: ignore[override]
        return super().forward(inputs)


@dataclass(frozen=True)
class OnnxFormat:
    architecture = "ONNX model"
    library = LIBRARY
    loading = ""

    def write(self, *_: object) -> NoReturn:
        raise AssertionError("an ONNX file is refused before any repair")

    read_back = write


def network_of(source: Path | bytes) -> nn.Sequential:
    """Wrap an ONNX file as a network whose scores also serve as its features."""
    session = Session(source)
    return (ByName if session.takes_tokens else nn.Sequential)(session, nn.Identity())


def layers_of(network: Any, example: Tensors) -> Layers:
    """Run the file on trial inputs to find its batch size, number of outputs and kind of scores."""
    session: Session = network[0]
    trials: list[Tensors] = [example] * len(TRIAL_SCALES)
    if not session.takes_tokens:
        example, generator = single(example, "An ONNX file"), torch.Generator().manual_seed(0)
        noise = torch.randn(len(TRIAL_SCALES), *example.shape, generator=generator)
        trials = [example + scale * each for scale, each in zip(TRIAL_SCALES, noise, strict=True)]
    scores = _run_at_any_batch(session, stacked(trials))
    # A linear layer's outputs are logits, even if they are small enough to pass for probabilities.
    squash = squash_of(scores)
    if squash == "sigmoid" and {*session.ending} <= LINEAR_OPS:
        squash = None
    tap, width = Tap("1", -1), scores.shape[1]
    return Layers(tap, (), None, tap, max(2, width), squashed=False, width=width, squash=squash)


def _run_at_any_batch(session: Session, inputs: Tensors) -> Tensor:
    """Return the scores, and leave the session at the first batch size that works."""
    errors = []
    for size in [session.batch] if session.batch else [None, *HIDDEN_BATCHES]:
        session.batch = size
        try:
            return session(inputs)
        except DebiasError as error:
            errors.append(error)
    raise errors[0]


def read(path: Path) -> tuple[Model, LoadOptions]:
    """Return the model, and the classes and preprocessing that its graph and metadata record."""
    try:
        network = network_of(path)
        session: Any = network[0]
        notes = session.session.get_modelmeta().custom_metadata_map
        modality = Text.noted(notes)
        if session.inputs[1:] and not session.takes_tokens:
            raise ValueError("it takes other inputs beside an image.")
    except FileNotFoundError as error:
        raise DebiasError(
            f"{path} keeps its weights in {error.filename}, which is missing. Copy that file too."
        ) from error
    except Exception as error:
        raise DebiasError(
            f"Can't run {path} as an ONNX classifier of images or texts: "
            f"{str(error).splitlines()[0]}"
        ) from error
    shape, said = session.inputs[0].shape[1:], dict[str, Any]()
    channels, *size = (shape[-1], *shape[:-1]) if session.channels_last else shape
    if len(size) == 2 and all(isinstance(side, int) for side in size):
        said["image_size"] = size
    try:
        said |= onnx_notes.preprocessing(notes)
        recorded = LoadOptions.of({"classes": onnx_notes.class_names(notes), **said})
    except DebiasError as error:
        raise DebiasError(f"The metadata of {path} is damaged: {error}") from error
    preprocessing = Preprocessing().updated({"channels": 1 if channels == 1 else 3})
    dtypes, several = {"0.digest": torch.int64}, notes.get(MULTI_LABEL, "").lower() == "true"
    if session.takes_tokens:
        return Model(
            network, dtypes, OnnxFormat(), None, None, several, modality=modality
        ), recorded
    return Model(network, dtypes, OnnxFormat(), preprocessing, None, several, STEPS), recorded


def _scores(outputs: list[Any]) -> str:
    """Return the name of the output called "logits", or else of the first output of floats."""
    floats = [each.name for each in outputs if each.type in TYPES]
    return "logits" if "logits" in floats else floats[0]


def _ending(graph: Any, output: str) -> list[str]:
    """Return the types of the nodes between the last weight layer and that output, last first."""
    wanted, types = {output}, []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(node.input)
            types.append(node.op_type)
    return [*takewhile(lambda name: not any(op in name for op in WEIGHT_OPS), types)]


def _external_files(model: Any) -> list[str]:
    """Return the names of the files beside the model that hold some of its tensors."""
    entries = (entry for tensor in _tensors(model) for entry in tensor.external_data)
    names = sorted({entry.value for entry in entries if entry.key == "location"})
    if outside := [name for name in names if Path(name).is_absolute() or ".." in Path(name).parts]:
        raise ValueError(f"its weights are in {outside[0]}, which is outside the model's folder.")
    return names


def _tensors(message: Any) -> Iterator[Any]:
    """Yield every tensor in a part of an ONNX file, including those of constants and subgraphs."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(part)


def _digest(content: bytes, others: list[Path]) -> bytes:
    digest = hashlib.sha256(content)
    for path in others:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.digest()


def _zeros(graph: Any, folder: Path) -> tuple[int, int]:
    """Return the number of zeros in the graph's matrices and kernels, and their total size."""
    from onnx import numpy_helper

    zeros, size = 0, 0
    for tensor in (each for each in _tensors(graph) if len(each.dims) > 1):
        # The copy takes the external data, so that only one tensor is in memory at a time.
        values = numpy_helper.to_array(copy.deepcopy(tensor), str(folder))
        zeros, size = zeros + int((values == 0).sum()), size + values.size
    return zeros, max(1, size)

"""An ONNX file as a model that can be run, but not trained or seen into."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from debias_cli.errors import DebiasError
from debias_cli.models.layers import Layers, Tap
from debias_cli.models.model_format import MULTI_LABEL, Model
from debias_cli.models.preprocessing import Preprocessing
from debias_cli.options.loading import LoadOptions, OfImages

SUFFIX, LIBRARY, CLASSES, PREPROCESSING = ".onnx", "onnx", "label_names", "preprocessing"
TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


def onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # which it reads as it is imported
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class Session(nn.Module):
    """ONNX Runtime on the CPU, from a batch of inputs to logits."""

    def __init__(self, source: Path | bytes) -> None:
        import onnx

        super().__init__()
        options = onnxruntime().SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
        content = source if isinstance(source, bytes) else source.read_bytes()
        self.session = onnxruntime().InferenceSession(source, options, ["CPUExecutionProvider"])
        graph = onnx.load_from_string(content).graph
        (self.input,), self.output = self.session.get_inputs(), _scores(self.session.get_outputs())
        self.dtype, shape = TYPES[self.input.type], self.input.shape
        self.channels_last = len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)
        self.squash = next((n.op_type for n in graph.node if self.output in n.output), "")
        self.zeros = _zeros(onnx, graph)
        self.register_buffer("digest", torch.tensor([*hashlib.sha256(content).digest()]))

    def __deepcopy__(self, _: object) -> "Session":
        return self

    def raw(self, inputs: Tensor) -> Tensor:
        """A file with a fixed batch gets that many at a time, the last ones padded."""
        rows = (inputs.movedim(1, -1) if self.channels_last else inputs).numpy(force=True)
        size = fixed if isinstance(fixed := self.input.shape[0], int) else len(rows)
        parts = (
            rows.take(range(at, at + size), 0, mode="clip") for at in range(0, len(rows), size)
        )
        outputs = [
            self.session.run([self.output], {self.input.name: part.astype(self.dtype)})[0]
            for part in parts
        ]
        return torch.from_numpy(np.concatenate(outputs)[: len(rows)]).float()

    def forward(self, inputs: Tensor) -> Tensor:
        scores = self.raw(inputs)
        undone = {"Softmax": scores.clamp(min=1e-30).log(), "Sigmoid": scores.logit(1e-7)}
        return undone.get(self.squash, scores).reshape(len(inputs), -1).to(inputs.device)


@dataclass(frozen=True)
class OnnxFormat:
    architecture = "ONNX model"
    library = LIBRARY
    loading = ""

    def write(self, *_: object) -> NoReturn:
        raise AssertionError("an ONNX file is refused before any repair")

    read_back = write


def network_of(source: Path | bytes) -> nn.Sequential:
    """Its logits stand in for its features."""
    return nn.Sequential(Session(source), nn.Identity())


def layers_of(network: nn.Module, example: Tensor) -> Layers:
    try:
        width = network(torch.stack([example] * 2)).shape[1]
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise DebiasError(
            f"The ONNX model can't take an input of shape {tuple(example.shape)}: "
            f"{' '.join(str(error).split())} Give the --image-size that it was exported at."
        ) from error
    return Layers(Tap("1", -1), (), None, Tap("1", -1), max(2, width), squashed=False, width=width)


def read(path: Path) -> tuple[Model, LoadOptions]:
    """The model, and what its graph and its metadata say of its classes and its input."""
    try:
        network = network_of(path)
        session: Any = network[0]
        notes = session.session.get_modelmeta().custom_metadata_map
    except Exception as error:
        raise DebiasError(
            f"Can't run {path} as an ONNX classifier with one input of floats: "
            f"{str(error).splitlines()[0]}"
        ) from error
    shape, said = session.input.shape[1:], dict[str, Any]()
    channels, *size = (shape[-1], *shape[:-1]) if session.channels_last else shape
    if len(size) == 2 and all(isinstance(side, int) for side in size):
        said["image_size"] = size
    try:
        said |= {
            k: v
            for k, v in json.loads(notes.get(PREPROCESSING, "{}")).items()
            if k in OfImages.declared
        }
        recorded = LoadOptions.of({"classes": json.loads(notes.get(CLASSES, "null")), **said})
    except (AttributeError, ValueError, DebiasError) as error:
        raise DebiasError(f"The metadata of {path} is damaged: {error}") from error
    preprocessing = Preprocessing().updated({"channels": 1 if channels == 1 else 3})
    dtypes, several = {"0.digest": torch.int64}, notes.get(MULTI_LABEL) == "true"
    return Model(network, dtypes, OnnxFormat(), preprocessing, None, several), recorded


def _scores(outputs: list[Any]) -> str:
    """The name of the logits: so called, or else the first output of floats."""
    floats = [each.name for each in outputs if each.type in TYPES]
    return "logits" if "logits" in floats else floats[0]


def _zeros(onnx: Any, graph: Any) -> tuple[int, int]:
    """Of the matrices and kernels that the file itself holds, the zeros and the size."""
    held = [t for t in graph.initializer if len(t.dims) > 1 and not t.external_data]
    arrays = map(onnx.numpy_helper.to_array, held)
    zeros, size = np.sum([(0, 0), *(((a == 0).sum(), a.size) for a in arrays)], axis=0).tolist()
    return zeros, max(1, size)

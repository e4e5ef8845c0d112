"""Opening an ONNX file with the config and the tokenizer or image processor of its folder."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.quiet import quietly
from debias_cli.data.text import loading as text
from debias_cli.models import hub, onnx_file, transformers_format
from debias_cli.models.guesses import with_options
from debias_cli.models.model_format import CONFIG, Model
from debias_cli.models.weights_file import check_whole

SUBFOLDER = "onnx"
"""The folder in which a model on the Hugging Face Hub keeps its ONNX files."""


def graphs_in(folder: Path) -> list[Path]:
    return [*folder.glob("*.onnx"), *folder.glob(f"{SUBFOLDER}/*.onnx")]


def open_folder(folder: Path, config: dict[str, Any]) -> Model:
    """Open a folder as Optimum writes it, which has ONNX files in place of weights."""
    graphs = graphs_in(folder)
    chosen = [graph for graph in graphs if graph.stem == "model"][:1] or graphs
    if len(chosen) > 1 or "model_type" not in config:
        raise DebiasError(
            f"{folder} has no PyTorch weights, only {listed(sorted(g.name for g in graphs))}. Give "
            "the ONNX file itself as MODEL."
        )
    return open_file(chosen[0], folder)


def open_file(path: Path, folder: Path | None = None) -> Model:
    """Open a file. Unless it records how to prepare its inputs, the files around it say how."""
    check_whole(path)
    model, recorded = onnx_file.read(path)
    network: Any = model.network
    takes_tokens = network[0].takes_tokens
    if not (folder or model.modality or recorded.mean):
        homes = path.absolute().parents[: 1 + (path.absolute().parent.name == SUBFOLDER)]
        folder = next((home for home in homes if _prepares(home, takes_tokens)), None)
    if folder:
        model = _described(model, folder, takes_tokens)
    if takes_tokens and not model.modality:
        raise DebiasError(
            f"{path} takes tokens, and no tokenizer is in it or in its folder. Save the model's "
            "tokenizer and config beside it, with save_pretrained()."
        )
    return with_options(model, recorded)


def _prepares(folder: Path, takes_tokens: bool) -> bool:
    """Return whether a folder has a tokenizer or else an image model's config and processor."""
    if takes_tokens:
        return bool(hub.file_in(str(folder), *text.FILES))
    if hub.file_in(str(folder), *transformers_format.PROCESSOR_FILES):
        with suppress(DebiasError):
            return not text.classifies(transformers_format.read_config(str(folder)))
    return False


def _described(model: Model, folder: Path, takes_tokens: bool) -> Model:
    with quietly() as transformers:
        config = transformers.PretrainedConfig()
    if (folder / CONFIG).exists():
        config = transformers_format.read_config(str(folder))
    if takes_tokens:
        modality = text.opened(str(folder), None, config, _without_weights(config))
        model = replace(model, modality=modality)
    return transformers_format.described(model, config, str(folder))


def _without_weights(config: Any) -> Any:
    """Build the config's network, since only that shows how many of its positions are usable."""
    with suppress(DebiasError), quietly("the config") as transformers, torch.device("meta"):
        return transformers.AutoModel.from_config(config, trust_remote_code=False)
    return None

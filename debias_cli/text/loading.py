"""Recognising a transformers text classifier, and loading its tokenizer."""

from pathlib import Path
from typing import Any

from debias_cli.base.errors import DebiasError
from debias_cli.base.quiet import quietly
from debias_cli.text.modality import Text
from debias_cli.text.tokens import Tokenizer

FILES = ("tokenizer.json", "vocab.*", "*.model")
"""The names of the files that hold a tokenizer's vocabulary."""
LOADING = """\
from transformers import pipeline

classify = pipeline("text-classification", "path/to/this/folder", truncation=True)"""


def classifies(config: Any) -> bool:
    """Return whether a model with this config would classify texts, and not images."""
    from transformers.models.auto import modeling_auto as auto

    return (
        config.model_type in auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES
        and config.model_type not in auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
    )


def opened(source: str, revision: str | None, config: Any, network: Any = None) -> Text:
    """Load the tokenizer of a folder or a hub name. An ONNX file has a config but no `network`."""
    # Without these files, transformers would make a tokenizer that knows no word.
    if Path(source).is_dir() and not any(any(Path(source).glob(name)) for name in FILES):
        raise DebiasError(
            f"{source} holds a text classifier but no tokenizer. Save the tokenizer that it was "
            "trained with into that folder, with tokenizer.save_pretrained()."
        )
    with quietly(source) as transformers:
        original = transformers.AutoTokenizer.from_pretrained(
            source, revision=revision, trust_remote_code=False
        )
    return Text(Tokenizer.fitted(original, config, network))

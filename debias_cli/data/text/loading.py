"""Recognising a transformers text classifier, and loading its tokenizer."""

from typing import Any

from debias_cli.base.errors import DebiasError
from debias_cli.base.quiet import quietly
from debias_cli.data.text.modality import Text
from debias_cli.data.text.tokens import Tokenizer, ordinary_ids

FILES = (
    *("tokenizer_config.json", "tokenizer.json", "vocab.txt", "vocab.json"),
    *("tokenizer.model", "spiece.model", "spm.model", "sentencepiece.bpe.model"),
)
"""The files that show that a folder has a tokenizer."""
FEWEST_TOKENS = 3
"""Without its files, transformers makes a tokenizer with fewer ordinary tokens than this."""
LOADING = """\
from transformers import pipeline

classify = pipeline("text-classification", "path/to/this/folder", truncation=True)"""


def classifies(config: Any) -> bool:
    """Return whether a model with this config would classify texts, and not images."""
    from transformers.models.auto import modeling_auto as auto

    if (
        config.model_type in auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
    ):  # Perceiver does both
        return any("SequenceClassification" in name for name in config.architectures or ())
    return config.model_type in auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES


def opened(source: str, revision: str | None, config: Any, network: Any = None) -> Text:
    """Load the tokenizer of a folder or a hub name. An ONNX file has a config but no `network`."""
    return Text(Tokenizer.fitted(load_tokenizer(source, revision, config), config, network))


def load_tokenizer(source: str, revision: str | None, config: Any) -> Any:
    """Return the transformers tokenizer of a folder or a hub name, unless it knows no word."""
    try:
        with quietly() as transformers:
            original = transformers.AutoTokenizer.from_pretrained(
                source, revision=revision, config=config, trust_remote_code=False
            )
        if len(ordinary_ids(original)) < FEWEST_TOKENS:
            raise ValueError("it has no vocabulary file")
    except Exception as error:  # each tokenizer fails in its own way
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise DebiasError(
            f"{source} holds a text classifier but no tokenizer that transformers can load "
            f"({cause}). Save the tokenizer that it was trained with beside it, with "
            "tokenizer.save_pretrained()."
        ) from error
    return original

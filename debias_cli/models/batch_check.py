"""Finding a way to batch texts in which each gets the outputs that it gets alone."""

from contextlib import suppress
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from debias_cli.base.errors import DebiasError, first_line
from debias_cli.data.text.tokens import Tokenizer
from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import Layers
from debias_cli.models.padding import Batching, Rule

WAYS: tuple[tuple[Rule, Literal["left", "right"]], ...] = (
    ("padded", "right"),
    ("padded", "left"),
    ("equal lengths", "right"),
)
"""The rules for batching, each with the side that is padded, from the fastest to the slowest."""
LONGEST, SHORTEST = 30, 4
"""The bounds on a trial text's number of tokens."""
TOLERANCE = 1e-4
"""How far batching may move an output, as a share of its size."""


@torch.no_grad()
def faithful_batching(
    network: nn.Module, layers: Layers, tokenizer: Tokenizer
) -> tuple[Layers, Tokenizer]:
    """Return the layers and the tokenizer, set to the fastest batching that changes no output.

    The logits, embeddings and shallow features of a few texts in one batch are compared with those
    of each text alone. Padding is tried on each side, and then batches that need no padding.
    """
    longest = min(LONGEST, tokenizer.max_length)
    short = max(SHORTEST, longest // 3)
    # The lengths are odd and even, because some networks pool neighbouring positions.
    texts = tokenizer.made_up([short, short, short + 1, longest])

    def outputs(batching: Batching, padder: Tokenizer) -> tuple[Tensor, ...]:
        classifier = Classifier(network, replace(layers, batching=batching))
        return classifier(padder.padded(texts), shallow=True)

    alone = Batching("alone")
    try:
        wanted = outputs(alone, tokenizer)
    except Exception as error:  # each architecture fails in its own way
        raise DebiasError(
            f"The model can't classify what its tokenizer makes of a text: {first_line(error)} "
            "Check that the tokenizer is the one that the model was trained with."
        ) from error
    for rule, side in WAYS:
        batching, padder = Batching(rule, tokenizer.markers), replace(tokenizer, side=side)
        with suppress(Exception):  # A network may also refuse padding outright.
            if all(map(_agree, outputs(batching, padder), wanted)):
                return replace(layers, batching=batching), padder
    return replace(layers, batching=alone), tokenizer


def _agree(got: Tensor, wanted: Tensor) -> bool:
    return bool((got - wanted).norm() <= TOLERANCE * wanted.norm())

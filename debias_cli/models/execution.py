"""The fastest way to run a network that leaves its answers much the same."""

import torch
from torch import Tensor

from debias_cli.base.devices import has_bfloat16, is_out_of_memory
from debias_cli.base.tensors import Tensors
from debias_cli.models.classifier import Classifier, ExecutionMode

EXAMPLES = 8
FLOAT32_TOLERANCE, BFLOAT16_TOLERANCE = 0.002, 0.1
"""How far the embeddings may move in float32 and in bfloat16, as a share of their size."""


@torch.no_grad()
def fastest_mode(classifier: Classifier, inputs: Tensors, allow_bf16: bool) -> ExecutionMode:
    """By a trial on the first few inputs."""
    if not isinstance(inputs, Tensor) or inputs.dim() != 4 or inputs.device.type == "mps":
        return ExecutionMode()
    examples = inputs[:EXAMPLES]
    exact = classifier(examples).embeddings
    modes = (
        [ExecutionMode(True, True), ExecutionMode(False, True)]
        if allow_bf16 and has_bfloat16(inputs.device)
        else []
    )
    for mode in (*modes, ExecutionMode(channels_last=True)):
        try:
            with classifier.running(mode):
                moved = classifier(examples, converted_weights(classifier, mode)).embeddings - exact
        except (RuntimeError, TypeError) as error:  # the user's code may call view(), say
            if is_out_of_memory(error):
                raise
            continue
        if (
            moved.norm()
            <= (BFLOAT16_TOLERANCE if mode.bfloat16 else FLOAT32_TOLERANCE) * exact.norm()
        ):
            return mode
    return ExecutionMode()


def converted_weights(classifier: Classifier, mode: ExecutionMode) -> dict[str, Tensor]:
    """The weights as that mode reads them. Otherwise each pass would convert them anew."""
    dtype = torch.bfloat16 if mode.bfloat16 else None
    layout = torch.channels_last if mode.channels_last else torch.preserve_format
    return {
        name: weight.detach().to(
            dtype=dtype, memory_format=layout if weight.dim() == 4 else torch.preserve_format
        )
        for name, weight in classifier.prunable().items()
    }

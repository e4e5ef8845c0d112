"""The fastest way to run a network that leaves its answers much the same."""

import torch
from torch import Tensor

from debias_cli.devices import is_out_of_memory
from debias_cli.models.classifier import Classifier, Pace

EXAMPLES = 8
EXACT, ROUGH = 0.002, 0.1
"""How far the embeddings may move in float32 and in bfloat16, as a share of their size."""


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@torch.no_grad()
def fastest(classifier: Classifier, inputs: Tensor, rough: bool) -> Pace:
    """By a trial on the first few inputs. Only a `rough` pass may be in bfloat16."""
    examples = inputs[:EXAMPLES]
    if examples.dim() != 4 or examples.device.type == "mps":
        return Pace()
    exact = classifier(examples).embeddings
    paces = [Pace(True, True), Pace(False, True)] if rough and has_bfloat16(inputs.device) else []
    for pace in (*paces, Pace(channels_last=True)):
        try:
            with classifier.running(pace):
                moved = classifier(examples, laid_out(classifier, pace)).embeddings - exact
        except (
            RuntimeError,
            TypeError,
        ) as error:  # the user's code may call view(), or name a dtype
            if is_out_of_memory(error):
                raise
            continue
        if moved.norm() <= (ROUGH if pace.bfloat16 else EXACT) * exact.norm():
            return pace
    return Pace()


def laid_out(classifier: Classifier, pace: Pace) -> dict[str, Tensor]:
    """The weights as that pace reads them. Otherwise each pass would convert them anew."""
    dtype = torch.bfloat16 if pace.bfloat16 else None
    layout = torch.channels_last if pace.channels_last else torch.preserve_format
    return {
        name: weight.detach().to(
            dtype=dtype, memory_format=layout if weight.dim() == 4 else torch.preserve_format
        )
        for name, weight in classifier.prunable().items()
    }

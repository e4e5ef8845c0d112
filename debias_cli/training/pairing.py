"""Counterfactual logit pairing: two texts that differ in a listed word are trained to agree.

See Garg and colleagues, "Counterfactual Fairness in Text Classification through Robustness",
arXiv:1809.10610. Pairing alone is satisfied by a model that answers everything alike, so its other
answers are held to the checkpoint's. Only the right answers are held, as in Yan and colleagues,
"Positive-Congruent Training", arXiv:2011.09161. Any repair changes some close answers by chance,
and it would lose accuracy if the labels couldn't win others back.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from debias_cli.base.tensors import Tensors
from debias_cli.data.modality import Twins
from debias_cli.models.classifier import Classifier

PAIRING = 2.0
"""The weight of the pairing loss, beside the cross-entropy and the holding loss."""
RAMP = 0.3
"""The share of the steps over which that weight rises. At first, shrinking every logit is the
quickest way to agree."""
LOOSELY = 0.5
"""The weight that holds a neutral sentence, whose answer matters less than that of a real text."""


def terms(
    logits: Tensor,
    labels: Tensor,
    twins: Twins,
    model: Classifier,
    checkpoint: Classifier,
    elapsed: float,
) -> dict[str, Tensor]:
    """Return the losses of a batch for which the model has given these logits."""
    pairing = holding = logits.new_zeros(())
    wanted = logits
    if twins.originals is not None:
        taught = _taught(checkpoint, twins.originals)
        is_right = model.task.correct(taught, labels[twins.held])
        wanted = logits.index_copy(
            0, twins.held, torch.where(is_right[:, None], taught, logits[twins.held])
        )
        holding = _distance(logits, wanted) / len(logits)
    if twins.swapped is not None:
        pairing = _distance(model(twins.swapped).logits, wanted[twins.paired]) / len(logits)
    if twins.sentences is not None and twins.usual is not None:
        one, other = model(twins.sentences).logits.chunk(2)
        usual = _taught(checkpoint, twins.usual)
        pairing = pairing + _distance(one, other) / len(one)
        holding = holding + LOOSELY * _distance((one + other) / 2, usual) / len(one)
    return {"pairing": PAIRING * min(1, elapsed / RAMP) * pairing, "holding": holding}


@torch.no_grad()
def _taught(checkpoint: Classifier, inputs: Tensors) -> Tensor:
    return checkpoint(inputs).logits


def _distance(one: Tensor, other: Tensor) -> Tensor:
    """Sum, over the rows, Huber's loss on how far the classes have moved against each other."""
    moved = one - other
    spread = moved.amax(dim=1) - moved.amin(dim=1)
    return F.smooth_l1_loss(spread, torch.zeros_like(spread), reduction="sum")

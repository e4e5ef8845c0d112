"""The contrastive loss, and the pairs that it compares."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from debias_cli.base.task import SINGLE_LABEL, Task


class Pairs(NamedTuple):
    """For each anchor in a batch (rows), the samples that it is compared with (columns)."""

    positives: Tensor
    negatives: Tensor


def pairs(
    sampling: str,
    labels: Tensor,
    groups: Tensor,
    conflicting: Tensor,
    rows: Tensor,
    task: Task = SINGLE_LABEL,
) -> Pairs:
    """Return each anchor's positives and negatives, as PruSC, its Table 6 or DCWP chooses them.

    An anchor is never paired with a draw of its own row, or with a row of another label of a
    multi-label model.
    """
    classmates, neighbours = labels[:, None] == labels, groups[:, None] == groups
    either_hard = conflicting[:, None] | conflicting
    positives, negatives = {
        "prusc": (classmates & ~neighbours, neighbours),
        "other-class": (classmates & ~neighbours, neighbours & ~classmates),
        "supcon": (classmates, ~classmates),
        "dcwp": (classmates & either_hard, ~(classmates & either_hard)),
    }[sampling]
    others = (rows[:, None] != rows) & task.same_question(labels, labels)
    return Pairs(positives & others, negatives & others)


def contrastive_loss(embeddings: Tensor, compared: Pairs, temperature: float) -> Tensor:
    """Return PruSC's Eq. 5, which draws an anchor to its positives and away from its negatives.

    The paper sums over positives and anchors. This averages, over the anchors that have both a
    positive and a negative, so that the loss keeps its scale whatever the batch's size.
    """
    positives, negatives = compared
    unit = F.normalize(embeddings.float(), dim=1)
    similarity = unit @ unit.T / temperature
    # A finite filler: with -inf, an anchor that has neither would give a NaN gradient.
    counted = similarity.masked_fill(~(positives | negatives), torch.finfo(torch.float32).min)
    surprise = counted.logsumexp(dim=1, keepdim=True) - similarity
    per_anchor = (surprise * positives).sum(dim=1) / positives.sum(dim=1).clamp(min=1)
    return mean_where(positives.any(dim=1) & negatives.any(dim=1), per_anchor)


def mean_where(chosen: Tensor, values: Tensor) -> Tensor:
    """Return the mean of the chosen values, or 0 if none is. Indexing would make a GPU wait."""
    return (values * chosen).sum() / chosen.sum().clamp(min=1)

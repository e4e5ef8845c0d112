"""The losses that train a mask and the weights that it keeps."""

import torch
import torch.nn.functional as F
from torch import Tensor


def cross_entropy(logits: Tensor, labels: Tensor, margins: Tensor) -> Tensor:
    """Cross-entropy in which each sample's own class must lead by that sample's margin."""
    own = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    return F.cross_entropy(logits - margins[:, None] * own, labels)


def contrastive_loss(
    embeddings: Tensor, labels: Tensor, clusters: Tensor, rows: Tensor, temperature: float
) -> Tensor:
    """PruSC's Eq. 5: draws a class together across clusters, and pushes each cluster apart.

    Every sample is an anchor. Its positives share its class but not its cluster. Its negatives
    share its cluster, in any class; `rows` keeps a second draw of the anchor out of them.

    The paper sums over positives and anchors. This averages, over the anchors that have both a
    positive and a negative, so that the loss keeps its scale whatever the batch's size.
    """
    unit = F.normalize(embeddings.float(), dim=1)
    similarity = unit @ unit.T / temperature
    same_cluster = clusters[:, None] == clusters
    positives = (labels[:, None] == labels) & ~same_cluster
    negatives = same_cluster & (rows[:, None] != rows)
    # A finite filler: with -inf, an anchor that has neither would give a NaN gradient.
    compared = similarity.masked_fill(~(positives | negatives), torch.finfo(torch.float32).min)
    surprise = compared.logsumexp(dim=1, keepdim=True) - similarity
    per_anchor = (surprise * positives).sum(dim=1) / positives.sum(dim=1).clamp(min=1)
    anchors = positives.any(dim=1) & negatives.any(dim=1)
    return (per_anchor * anchors).sum() / anchors.sum().clamp(min=1)

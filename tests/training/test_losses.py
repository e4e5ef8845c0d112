from math import e, log

import pytest
import torch

from debias_cli.base.task import Task
from debias_cli.training.losses import contrastive_loss, pairs

EAST, NORTH, WEST = [1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]


def loss(embeddings, labels, clusters, rows=None, temperature=1.0):
    columns = (labels, clusters, [False] * len(labels), rows or range(len(labels)))
    compared = pairs("prusc", *map(torch.tensor, columns))
    return contrastive_loss(torch.as_tensor(embeddings), compared, temperature)


def test_one_anchor_with_one_positive_and_one_negative():
    # Only the first has both: a positive at similarity 0, and a negative at 1.
    assert loss([EAST, NORTH, EAST], [0, 0, 1], [0, 1, 0]).item() == pytest.approx(log(1 + e))


def test_temperature_divides_the_cosine_and_length_is_ignored():
    found = loss([[3.0, 0.0], NORTH, [0.2, 0.0]], [0, 0, 1], [0, 1, 0], temperature=0.5)
    assert found.item() == pytest.approx(log(1 + e**2))


def test_positives_are_averaged_outside_the_logarithm():
    # Positives at 0 and -1, and a negative at 1.
    found = loss([EAST, NORTH, WEST, EAST], [0, 0, 0, 1], [0, 1, 2, 0])
    assert found.item() == pytest.approx(log(1 + 1 / e + e) + 0.5)


def test_classmates_in_one_cluster_are_negatives_and_strangers_are_ignored():
    # The first has a negative at 0 and a positive at -1; the second has both at 0.
    found = loss([EAST, NORTH, WEST, EAST], [0, 0, 0, 1], [0, 0, 1, 2])
    assert found.item() == pytest.approx((log(1 + 1 / e) + 1 + log(2)) / 2)


def test_a_second_draw_of_the_anchor_is_no_negative():
    found = loss([EAST, EAST, NORTH, WEST], [0, 0, 0, 1], [0, 0, 1, 0], rows=[7, 7, 8, 9])
    assert found.item() == pytest.approx(log(1 + 1 / e))


@pytest.mark.parametrize("clusters", [[0, 0, 0], [0, 1, 2]])
def test_a_batch_without_anchors_gives_zero_and_a_zero_gradient(clusters):
    embeddings = torch.tensor([EAST, NORTH, WEST], requires_grad=True)
    found = loss(embeddings, [0, 0, 1], clusters)
    found.backward()
    assert found.item() == 0
    assert not embeddings.grad.any()


def test_a_margin_is_taken_from_the_samples_own_logit():
    logits, labels = torch.tensor([[2.0, 0.0], [0.0, 3.0]]), torch.tensor([0, 1])
    found = Task().losses(logits, labels, margins=torch.tensor([2.0, 0.0]))
    assert found.tolist() == pytest.approx([log(2), log(1 + e**-3)])


@pytest.mark.parametrize(
    ("sampling", "positives", "negatives"),
    [
        ("prusc", [2, 3], [1, 4]),
        ("other-class", [2, 3], [4]),
        ("supcon", [1, 2, 3], [4, 5]),
        ("dcwp", [3], [1, 2, 4, 5]),
    ],
)
def test_each_sampling_pairs_the_first_sample(sampling, positives, negatives):
    labels, clusters = torch.tensor([[0, 0, 0, 0, 1, 1], [0, 0, 1, 2, 0, 2]])
    found = pairs(sampling, labels, clusters, torch.arange(6) == 3, torch.arange(6))
    assert [side[0].nonzero().flatten().tolist() for side in found] == [positives, negatives]

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from debias_cli.training.pruning.importance import magnitudes
from debias_cli.training.pruning.masks import Mask
from debias_cli.training.pruning.patterns import Unstructured


def by_magnitude(weights):
    return Mask(magnitudes(weights), Unstructured(weights.values()))


def test_the_smallest_weights_of_each_layer_go_first_whatever_its_scale():
    weights = {"a": torch.tensor([1.0, -2, 3, 4]), "b": torch.tensor([400.0, -300, 200, 100])}
    keep = by_magnitude(weights).decide(weights, 0.5)
    assert keep["a"].tolist() == [False, False, True, True]
    assert keep["b"].tolist() == [True, True, False, False]


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.sampled_from([-1.0, 1.0, 2.0]), min_size=100, max_size=200), st.floats(0, 0.99))
def test_the_sparsity_is_exact_even_among_ties(values, sparsity):
    weights = {"a": torch.tensor(values)}
    dropped = ~by_magnitude(weights).decide(weights, sparsity)["a"]
    assert dropped.sum() == math.ceil(sparsity * len(values))


def test_weights_that_were_zero_stay_pruned():
    weights = {"a": torch.tensor([0.0, 0, 0, 1]), "dead": torch.zeros(2)}
    mask = by_magnitude(weights)
    assert all(logits.isfinite().all() for logits in mask.logits)
    assert sum(kept.sum() for kept in mask.decide(weights, 0.1).values()) == 1


def test_the_gradient_passes_straight_through_to_kept_and_dropped_logits():
    weights = {"a": torch.tensor([1.0, -2, 3, 4])}
    mask = by_magnitude(weights)
    masked = mask(weights, 0.5)["a"]
    (10 * masked).sum().backward()
    assert masked.tolist() == [0, 0, 3, 4]
    assert mask.logits[0].grad.tolist() == [10, -20, 30, 40]


def test_the_sampled_threshold_is_close_on_a_large_layer():
    weights = {"a": torch.randn(500_000, generator=torch.Generator().manual_seed(0))}
    zeros = (by_magnitude(weights)(weights, 0.7)["a"] == 0).float().mean()
    assert zeros.item() == pytest.approx(0.7, abs=0.01)

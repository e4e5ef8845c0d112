import threading

import pytest
import torch

from debias_cli.base.runtime import Runtime, silent


def with_workers(count):
    return Runtime(torch.device("cpu"), count, silent)


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_prefetching_keeps_the_order_and_reads_only_a_little_ahead(workers):
    read = []
    for item in with_workers(workers).prefetched(lambda n: read.append(n) or n, range(20)):
        assert item in read
        assert max(read) <= item + workers
    assert [*with_workers(workers).prefetched(str, range(20))] == [*map(str, range(20))]


def test_the_workers_read_at_the_same_time():
    together = threading.Barrier(3, timeout=30)
    places = with_workers(3).prefetched(lambda _: together.wait(), range(3))
    assert sorted(places) == [0, 1, 2]


def test_an_error_in_a_worker_reaches_the_caller():
    with pytest.raises(ValueError, match="invalid literal"):
        [*with_workers(2).prefetched(int, ["1", "x", "3"])]

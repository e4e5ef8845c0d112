"""Reading many inputs with threads, but only where that is faster."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

SLOW_SECONDS = 0.002
"""Use threads if an input takes longer than this to read. Faster reads just wait for the GIL."""

T = TypeVar("T")


def map_reads(read: Callable[[int], T], rows: Sequence[int], threads: int) -> list[T]:
    """Read one row or more, in order. If the first is slow, read the rest with threads."""
    start, first = time.perf_counter(), read(rows[0])
    if threads == 1 or time.perf_counter() - start < SLOW_SECONDS:
        return [first, *map(read, rows[1:])]
    with ThreadPoolExecutor(threads) as pool:
        return [first, *pool.map(read, rows[1:])]

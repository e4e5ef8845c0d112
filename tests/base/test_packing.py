"""Values of dataclasses and arrays come back from their file as they were."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from debias_cli.base.packing import packed, unpacked


class Part(NamedTuple):
    count: int
    values: np.ndarray | None


@dataclass(frozen=True)
class Whole:
    parts: list[Part]
    by_number: dict[int, tuple[float, bool]]


def test_a_value_keeps_its_types_and_its_shared_arrays():
    values = np.arange(6, dtype=np.float16).reshape(2, 3).T
    parts = [Part(np.int64(3), values), Part(4, values), Part(5, None)]
    found = unpacked(packed(Whole(parts, {7: (math.nan, np.True_)})), Whole)
    assert [each.count for each in found.parts] == [3, 4, 5]
    np.testing.assert_array_equal(found.parts[0].values, values, strict=True)
    assert found.parts[0].values is found.parts[1].values
    assert math.isnan(found.by_number[7][0])
    assert found.by_number[7][1] is True
    assert unpacked(packed(None), Whole | None) is None

"""Compaction as plain loops. Each carries the count of the cells kept so far."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def non_zero(a: NDArray[Any]) -> NDArray[Any]:
    kept = np.empty_like(a)
    count = 0
    for i in range(len(a)):
        if a[i] != 0:
            kept[count] = a[i]
            count += 1
    return kept[:count]


def masked(a: NDArray[Any], keep: NDArray[Any]) -> NDArray[Any]:
    kept = np.empty_like(a)
    count = 0
    for i in range(len(a)):
        if keep[i]:
            kept[count] = a[i]
            count += 1
    return kept[:count]


def non_zero_indices(a: NDArray[Any]) -> NDArray[np.uint32]:
    found = []
    for i in range(len(a)):
        if a[i] != 0:
            found.append(i)
    return np.array(found, np.uint32)


def rows(a: NDArray[Any], keep: NDArray[Any]) -> NDArray[Any]:
    kept = np.empty_like(a)
    count = 0
    for i in range(len(a)):
        if keep[i]:
            for column in range(a.shape[1]):
                kept[count, column] = a[i, column]
            count += 1
    return kept[:count]


def inputs(rng: np.random.Generator, size: int = 8) -> dict[str, NDArray[Any]]:
    a = rng.integers(-99, 100, size, np.int32) * (rng.random(size) < 0.6)
    return {"a": a if a.any() else a + 1}  # With nothing to keep, a check would compare nothing.


def inputs_masked(rng: np.random.Generator, size: int = 8) -> dict[str, NDArray[Any]]:
    return {"a": rng.standard_normal(size, np.float32), "keep": rng.random(size) < 0.6}


def inputs_rows(rng: np.random.Generator, size: int = 8) -> dict[str, NDArray[Any]]:
    """The mask is int64, and some of its values are zero in the low word alone."""
    return {"a": rng.standard_normal((size, 3), np.float32), "keep": rng.integers(0, 3, size) << 31}

"""Segmented scans and reductions as plain loops. The segments are independent of each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def running_sums(a: Array, starts: Array) -> Array:
    out = np.empty_like(a)
    bounds = [0, *starts, len(a)]
    for segment in range(len(bounds) - 1):
        total = 0
        for i in range(bounds[segment], bounds[segment + 1]):
            out[i] = total
            total += a[i]
    return out


def sums(a: Array, starts: Array) -> Array:
    out = np.zeros(len(starts), a.dtype)
    bounds = [*starts, len(a)]
    for segment in range(len(starts)):
        for i in range(bounds[segment], bounds[segment + 1]):
            out[segment] += a[i]
    return out


def inputs(rng: np.random.Generator, size: int = 8) -> dict[str, Array]:
    """Short and empty segments in the first half, and one long one after them."""
    starts = np.sort(rng.integers(0, size // 2 + 1, size // 4 + 1, np.uint32))
    return {"a": rng.integers(-99, 100, size, np.int32), "starts": starts}


def inputs_sums(rng: np.random.Generator, size: int = 8) -> dict[str, Array]:
    return inputs(rng, size) | {"a": rng.random(size, np.float32)}

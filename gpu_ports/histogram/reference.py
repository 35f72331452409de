"""Histograms as plain loops. Each iteration adds one to a count that its value chooses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def bincount(keys: Array, length: int) -> Array:
    counts = np.zeros(length, np.uint32)
    for i in range(len(keys)):
        if 0 <= keys[i] < length:
            counts[keys[i]] += 1
    return counts


def histogram(a: Array, bins: tuple[float, ...]) -> Array:
    counts = np.zeros(len(bins) - 1, np.uint32)
    for i in range(len(a)):
        if bins[0] <= a[i] <= bins[-1]:
            place = 0
            while place < len(counts) - 1 and a[i] >= bins[place + 1]:
                place += 1
            counts[place] += 1
    return counts


def inputs(rng: np.random.Generator, size: int = 8, length: int = 5) -> dict[str, Any]:
    """Some of the keys lie outside the bins."""
    return {"keys": rng.integers(-1, length + 1, size, np.int32), "length": length}


def inputs_histogram(rng: np.random.Generator, size: int = 8) -> dict[str, Any]:
    """Many of the values lie on an edge."""
    return {"a": rng.integers(-9, 20, size).astype(np.float32) / 4, "bins": (-2, -0.5, 0, 1, 3, 4)}

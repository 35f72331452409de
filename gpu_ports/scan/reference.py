"""Scans as plain loops. Each carries one running value from an iteration to the next."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def exclusive_sum(a: Array) -> Array:
    out = np.empty_like(a)
    total = 0
    for i in range(len(a)):
        out[i] = total
        total += a[i]
    return out


def inclusive_sum(a: Array) -> Array:
    out = np.empty_like(a)
    total = 0
    for i in range(len(a)):
        total += a[i]
        out[i] = total
    return out


def inclusive_min(a: Array) -> Array:
    out = np.empty_like(a)
    least = a[0]
    for i in range(len(a)):
        least = min(least, a[i])
        out[i] = least
    return out


def exclusive_max(a: Array) -> Array:
    out = np.empty_like(a)
    greatest = -np.inf if a.dtype.kind == "f" else np.iinfo(a.dtype).min
    for i in range(len(a)):
        out[i] = greatest
        greatest = max(greatest, a[i])
    return out


def recurrence(a: Array) -> Array:
    """Each row (m, c) is a step `y = m * y + c`. Gives the one step that does all up to each."""
    out = np.empty_like(a)
    m, c = 1.0, 0.0
    for i in range(len(a)):
        m, c = m * a[i, 0], c * a[i, 0] + a[i, 1]
        out[i, 0], out[i, 1] = m, c
    return out


def inputs(rng: np.random.Generator, size: int = 8) -> dict[str, Array]:
    """Values whose sum reaches the high bits without wrapping."""
    return {"a": rng.integers(0, 2**32 // size, size, np.uint32)}


def inputs_inclusive_sum(rng: np.random.Generator, size: int = 8) -> dict[str, Array]:
    return {"a": rng.standard_normal(size, np.float32)}


def inputs_inclusive_min(rng: np.random.Generator, size: int = 8) -> dict[str, Array]:
    """Values that drift down through zero, so that the minimum changes in every tile."""
    return {"a": (rng.integers(0, 99, size) + size // 2 - np.arange(size)).astype(np.int32)}


def inputs_exclusive_max(rng: np.random.Generator, size: int = 8) -> dict[str, Array]:
    return {"a": (rng.normal(0, 30, size) + np.arange(size) - size / 2).astype(np.float32)}


def inputs_recurrence(rng: np.random.Generator, size: int = 8) -> dict[str, Array]:
    """Factors near 1, so that the first step still shows in the last."""
    factors = np.exp(rng.normal(0, 0.01, size))
    return {"a": np.stack([factors, rng.random(size)], axis=1).astype(np.float32)}
